"""Shows what a job was given, and checks that it computes correctly.

podyard push deploy/examples/smoke smoke:v1
podyard run --gpu l4-fraction smoke:v1 -- nvidia-smi -L
podyard run --gpu l4-fraction smoke:v1 -- python smoke.py
"""

import os

import numpy as np

from podyard import kernels

for name in ("PODYARD_GPU", "PODYARD_INSTANCE_TYPE", "PODYARD_ZONE", "PODYARD_HOSTS"):
    print(f"{name}={os.environ[name]}")

a, b = np.random.default_rng(0).standard_normal((2, 256, 256), dtype=np.float32)
error = np.abs(kernels.matmul(a, b) - a.astype(np.float64) @ b).max()
print(f"a 256x256 matmul is within {error:.1e} of float64")
raise SystemExit(int(error > 1e-3))
