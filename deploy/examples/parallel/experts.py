"""A mixture of experts, whose tokens travel by all_to_all.

    podyard push deploy/examples/parallel parallel:1
    podyard run --gpu v5p-16 parallel:1 -- python experts.py

Each device has some of the tokens and some of the experts. A fixed router gives every token to one
expert, which learns that kind of token's function. No token is dropped.
"""

import os
from pathlib import Path

import numpy as np

from podyard import pod

STEPS, TOKENS, WIDTH, EXPERTS, RATE = 30, 501, 16, 8, 0.4

rng = np.random.default_rng(0)
router = rng.standard_normal((WIDTH, EXPERTS))
truth = rng.normal(0, WIDTH**-0.5, (EXPERTS, WIDTH, WIDTH))
inputs = rng.standard_normal((TOKENS, WIDTH))
targets = np.einsum("td,tdw->tw", inputs, truth[(inputs @ router).argmax(axis=1)])

mesh = pod.mesh(expert=-1)
x, wanted = (mesh.shard(array, "expert", dtype="float32") for array in (inputs, targets))
experts = mesh.shard(np.zeros_like(truth), "expert", dtype="float32")


def route(scores):
    """Each token's expert, its seat among this device's tokens for that expert, and the most."""
    chosen = scores.argmax(axis=1)
    taken = np.cumsum(chosen[:, None] == np.arange(EXPERTS), axis=0)
    return chosen, taken[np.arange(len(chosen)), chosen] - 1, taken.max(initial=0)


scores = x @ mesh.shard(router, dtype="float32")
chosen, seat, most = pod.map(route, scores, out=["expert", "expert", ()])
seats = int(pod.all_reduce(most, "expert", op="max").numpy())


def to_experts(tokens):
    def pack(rows, chosen, seat):
        packed = np.zeros((EXPERTS, seats, WIDTH), np.float32)
        packed[chosen, seat] = rows
        return packed

    packed = pod.map(pack, tokens, chosen, seat, out=(None, "expert"))
    return pod.all_to_all(packed, "expert", dim=0)


def from_experts(packed):
    home = pod.all_to_all(packed, "expert", dim=1)
    return pod.map(lambda rows, chosen, seat: rows[chosen, seat], home, chosen, seat, out="expert")


losses = []
for step in range(1, STEPS + 1):
    routed = to_experts(x)
    error = pod.map(np.subtract, from_experts(routed @ experts), wanted)
    gradient = pod.map(np.matrix_transpose, routed) @ to_experts(error)
    experts = pod.map(lambda w, g: w - RATE * EXPERTS / TOKENS * g, experts, gradient)
    losses.append(np.mean(error.numpy() ** 2))
    if step % 10 == 0:
        print(f"step {step}: loss {losses[-1]:.4f}")

print(mesh.report())
output = Path(os.environ.get("PODYARD_OUTPUT", "."))
np.savez(output / "weights.npz", experts.numpy(), losses=losses)
