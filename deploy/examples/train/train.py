"""Teaches a small network to tell three spirals apart, and keeps its work if it is stopped.

podyard push deploy/examples/train train:v2
podyard run --gpu h100 --limit 60 train:v2 -- python train.py
"""

import argparse
import json
import os
import signal
import threading
from pathlib import Path

import numpy as np

HIDDEN, ARMS, RATE = 24, 3, 0.5


def spirals(random, count):
    arm, radius = random.integers(ARMS, size=count), random.uniform(0.1, 1, count)
    angle = 2 * np.pi * arm / ARMS + 4 * radius + random.normal(0, 0.15, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), arm


def forward(model, points):
    hidden = np.tanh(points @ model["w1"] + model["b1"])
    odds = np.exp(hidden @ model["w2"] + model["b2"])
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def step(model, points, arms):
    hidden, chances = forward(model, points)
    outer = (chances - np.eye(ARMS)[arms]) / len(arms)
    inner = outer @ model["w2"].T * (1 - hidden**2)
    slopes = {
        "w1": points.T @ inner,
        "b1": inner.sum(0),
        "w2": hidden.T @ outer,
        "b2": outer.sum(0),
    }
    for name, slope in slopes.items():
        model[name] -= RATE * slope
    return -np.log(chances[np.arange(len(arms)), arms]).mean()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=2000)
    steps = parser.parse_args().steps
    # A stop or the limit sends SIGTERM, and leaves 10 s to save in.
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

    random = np.random.default_rng(0)
    model = {
        "w1": random.normal(0, 2, (2, HIDDEN)),
        "b1": random.normal(0, 1, HIDDEN),
        "w2": np.zeros((HIDDEN, ARMS)),
        "b2": np.zeros(ARMS),
    }
    for number in range(steps):
        loss = step(model, *spirals(random, 128))
        if number % 500 == 0:
            print(f"step {number:,}: loss {loss:.3f}")
        if told_to_stop.is_set():
            break

    points, arms = spirals(random, 2000)
    print(f"held-out accuracy {(forward(model, points)[1].argmax(1) == arms).mean():.1%}")
    weights = {name: values.round(3).tolist() for name, values in model.items()}
    Path(os.environ["PODYARD_OUTPUT"], "model.json").write_text(json.dumps(weights) + "\n")


if __name__ == "__main__":
    main()
