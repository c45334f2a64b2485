"""Draws what a network from `train.py` has learned: this image's own, or an earlier job's.

podyard push deploy/examples/model model:v1
podyard run --gpu trn2 model:v1 -- python infer.py
podyard run --gpu trn2 --input trained=JOB model:v1 -- python infer.py
"""

import json
import os
from pathlib import Path

import numpy as np

given = Path(os.environ["PODYARD_INPUT"], "trained", "model.json")
source = given if given.exists() else Path("model.json")
model = {name: np.array(values) for name, values in json.loads(source.read_text()).items()}
print(f"{source} on {os.environ['PODYARD_GPU']}")

points = np.stack(np.meshgrid(np.linspace(-1, 1, 44), np.linspace(1, -1, 21)), axis=-1)
arms = (np.tanh(points @ model["w1"] + model["b1"]) @ model["w2"] + model["b2"]).argmax(-1)
np.save(Path(os.environ["PODYARD_OUTPUT"], "arms.npy"), arms)
for row in np.where(np.linalg.norm(points, axis=-1) <= 1, np.array([*"#+."])[arms], " "):
    print("".join(row).rstrip())
