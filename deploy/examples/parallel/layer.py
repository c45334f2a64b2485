"""A model-parallel feed-forward layer, trained to imitate a random function.

    podyard push deploy/examples/parallel parallel:1
    podyard run --gpu h100:8 parallel:1 -- python layer.py

The first matrix is split by columns and the second by rows, so no device ever has either whole, and
a step needs just one all-reduce.
"""

import os
from pathlib import Path

import numpy as np

from podyard import pod

STEPS, BATCH, WIDTH, HIDDEN, RATE = 40, 96, 32, 250, 0.1

rng = np.random.default_rng(0)
inputs = rng.standard_normal((BATCH, WIDTH))
targets = np.sin(inputs @ rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)))

mesh = pod.mesh(model=-1)
x, wanted = mesh.shard(inputs, dtype="float32"), mesh.shard(targets, dtype="float32")
up = mesh.shard(rng.normal(0, WIDTH**-0.5, (WIDTH, HIDDEN)), None, "model", dtype="float32")
down = mesh.shard(rng.normal(0, HIDDEN**-0.5, (HIDDEN, WIDTH)), "model", None, dtype="float32")


def descend(weight, gradient):
    return weight - RATE / BATCH * gradient


losses = []
for step in range(1, STEPS + 1):
    hidden = pod.map(np.tanh, x @ up)
    error = pod.map(np.subtract, hidden @ down, wanted)  # The product sums over the devices.
    d_hidden = pod.map(lambda d, h: d * (1 - h * h), error @ down.T, hidden)
    up, down = pod.map(descend, up, x.T @ d_hidden), pod.map(descend, down, hidden.T @ error)
    losses.append(np.mean(error.numpy() ** 2))
    if step % 10 == 0:
        print(f"step {step}: loss {losses[-1]:.4f}")

print(mesh.report())
output = Path(os.environ.get("PODYARD_OUTPUT", "."))
np.savez(output / "weights.npz", up.numpy(), down.numpy(), losses=losses)
