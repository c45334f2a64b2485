"""`pod.matmul` of operands that are sharded already, beside the core alone on the whole of them."""

import numpy as np

from podyard import kernels, pod
from podyard_loadtest.bench.kernels.cases import ShardedCase
from podyard_loadtest.bench.kernels.timing import OURS, Contest, Side, gaussian


def contest(case: ShardedCase) -> Contest:
    a, b = gaussian(case.size, case.size), gaussian(case.size, case.size, seed=1)
    mesh = pod.mesh(x=case.x, y=case.y, gpu=case.gpu)
    left, right = mesh.shard(a, *case.sharding.a), mesh.shard(b, *case.sharding.b)

    def ours(threads: int) -> Side:
        mesh.threads = threads
        return Side(OURS, lambda: pod.matmul(left, right), pod.Sharded.numpy)

    def peers(threads: int) -> list[Side]:
        return [Side("the core alone", lambda: kernels.matmul(a, b, threads=threads))]

    return Contest(
        kernel="pod.matmul",
        shape=str(case),
        flops=2 * case.size**3,
        exact=a.astype(np.float64) @ b,
        ours=ours,
        peers=peers,
    )
