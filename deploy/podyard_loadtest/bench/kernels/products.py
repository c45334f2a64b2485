"""`kernels.matmul` beside numpy and PyTorch, on two matrices or two stacks of them."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from podyard import kernels
from podyard_loadtest.bench.kernels.cases import MatmulCase
from podyard_loadtest.bench.kernels.fairness import blas
from podyard_loadtest.bench.kernels.timing import OURS, Contest, Side, gaussian


def contest(case: MatmulCase) -> Contest:
    a = _operand(case, case.m, case.k, transposed=bool(case.a_t), seed=0)
    b = _operand(case, case.k, case.n, transposed=bool(case.b_t), seed=1)
    numpy = ["numpy", *filter(None, map(blas().get, ("internal_api", "architecture")))]
    peers = [Side(" ".join(numpy), lambda: a @ b)]
    if find_spec("torch"):
        peers.append(_torch(a, b))
    matmul = kernels.matmul
    return Contest(
        kernel="matmul",
        shape=str(case),
        flops=2 * case.batch * case.m * case.n * case.k,
        exact=a.astype(np.float64) @ b,
        ours=lambda threads: Side(OURS, lambda: matmul(a, b, threads=threads)),
        peers=lambda _: peers,
    )


def _operand(case: MatmulCase, rows: int, columns: int, *, transposed: bool, seed: int) -> Any:
    stack = [case.batch] if case.is_stack else []
    if transposed:
        return gaussian(*stack, columns, rows, seed=seed).swapaxes(-1, -2)
    return gaussian(*stack, rows, columns, seed=seed)


def _torch(a: Any, b: Any) -> Side:
    import torch

    # A clone keeps the strides, and lies in PyTorch's memory, which is better aligned than numpy's.
    left, right = torch.from_numpy(a).clone(), torch.from_numpy(b).clone()
    multiply = torch.bmm if a.ndim == 3 else torch.mm
    return Side(f"torch {multiply.__name__}", lambda: multiply(left, right), torch.Tensor.numpy)
