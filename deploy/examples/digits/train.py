"""Data-parallel SGD with gradient accumulation, on the handwritten digits that scikit-learn ships.

    podyard push deploy/examples/digits digits:1
    podyard run --gpu v5p-16 digits:1 -- python train.py

Every device has all the weights and a part of each micro-batch. It adds up its own gradients, and
the devices exchange them once a step. The digits are E. Alpaydin's, from the UCI repository.
"""

import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from podyard import pod

EPOCHS, BATCH, MICRO_BATCHES, HIDDEN, RATE = 15, 100, 2, 64, 0.7

rng = np.random.default_rng(0)
digits = load_digits()
order = rng.permutation(len(digits.target))
pixels, labels = digits.data[order] / 16 - 0.5, digits.target[order]
train, held_out = np.split(np.arange(len(labels)), [1400])

mesh = pod.mesh(data=-1)
weights = [
    mesh.shard(rng.normal(0, rows**-0.5, (rows, columns)), dtype="float32")
    for rows, columns in ((64, HIDDEN), (HIDDEN, 10))
]


def forward(rows):
    x = mesh.shard(pixels[rows], "data", dtype="float32")
    hidden = pod.map(np.tanh, x @ weights[0])
    return x, hidden, hidden @ weights[1]


def cross_entropy_slope(logits, wanted):
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    slope = odds / odds.sum(axis=1, keepdims=True)
    slope[np.arange(len(wanted)), wanted] -= 1
    return slope / BATCH


def gradients(rows):
    """Each device's own term of each gradient. Nothing crosses a link."""
    x, hidden, logits = forward(rows)
    d_logits = pod.map(cross_entropy_slope, logits, mesh.shard(labels[rows], "data"))
    d_hidden = pod.map(lambda d, h: d * (1 - h * h), d_logits @ weights[1].T, hidden)
    return pod.matmul(x.T, d_hidden, reduce=False), pod.matmul(hidden.T, d_logits, reduce=False)


for epoch in range(1, EPOCHS + 1):
    for batch in rng.permutation(train).reshape(-1, MICRO_BATCHES, BATCH // MICRO_BATCHES):
        totals = gradients(batch[0])
        for rows in batch[1:]:
            pairs = zip(totals, gradients(rows), strict=True)
            totals = [pod.map(np.add, *pair, linear=True) for pair in pairs]
        weights = [
            pod.map(lambda w, g: w - RATE * g, weight, pod.all_reduce(total, "data"))
            for weight, total in zip(weights, totals, strict=True)
        ]
    accuracy = np.mean(forward(held_out)[2].numpy().argmax(axis=1) == labels[held_out])
    print(f"epoch {epoch}: {accuracy:.1%} of {len(held_out)} held-out digits")

print(mesh.report())
output = Path(os.environ.get("PODYARD_OUTPUT", "."))
np.savez(output / "weights.npz", *(weight.numpy() for weight in weights), accuracy=accuracy)
