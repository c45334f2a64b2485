"""A sharded JAX program on a TPU slice. Each chip is one of XLA's CPU devices.

podyard push deploy/examples/jax jax:v1
podyard run --gpu v5p-16 jax:v1 -- python sharded.py
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

print(f"{jax.device_count()} devices on {os.environ['PODYARD_GPU']}")
mesh = Mesh(np.array(jax.devices()).reshape(-1, 2), ("data", "model"))


def shard(array, *axes):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))


def loss(w1, w2, x):
    return jnp.mean((jnp.tanh(x @ w1) @ w2 - x) ** 2)


random = np.random.default_rng(0)
x, w1, w2 = (
    random.standard_normal(shape, dtype=np.float32) / 8
    for shape in ((256, 64), (64, 128), (128, 64))
)
sharded = shard(w1, None, "model"), shard(w2, "model", None), shard(x, "data", None)
gradient = jax.jit(jax.grad(loss))
together, alone = gradient(*sharded), gradient(w1, w2, x)

np.testing.assert_allclose(together, alone, atol=1e-6)
print(f"the gradient lies on {len(together.sharding.device_set)} devices, and matches one device's")
if "all-reduce" in gradient.lower(*sharded).compile().as_text():
    print("XLA joined the shards with all-reduce")
