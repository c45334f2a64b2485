"""Which problems a run times, and the sets whose means it gives."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from podyard.base.errors import Code, PodyardError
from podyard_loadtest.bench.kernels import built_in
from podyard_loadtest.bench.kernels.cases import Case, ConvCase, MatmulCase

Part = Literal["matmul", "stacks", "conv2d", "network", "sharded"]
Sets = dict[str, Sequence[Case]]
"""By name. A problem may be in several."""


def select(only: Collection[Part], gemm: Sequence[MatmulCase], conv: Sequence[ConvCase]) -> Sets:
    """The parts in `only`, where the rows of the user's files take the place of built-in shapes.

    If no part is named, it is all of them, or with a file just a short run around that file.
    """
    products = [case for case in gemm if not case.is_stack]
    stacks = [case for case in gemm if case.is_stack]
    if only:
        _refuse_unused_file("--gemm", {"matmul": products, "stacks": stacks}, only)
        _refuse_unused_file("--conv", {"conv2d": conv}, only)
    elif gemm or conv:
        return _without_empty(
            _listed_products(products if gemm else built_in.ASSORTED_PRODUCTS)
            | {"stacks": stacks}
            | _listed_layers(conv or built_in.ASSORTED_LAYERS)
        )

    parts: dict[Part, Sets] = {
        "matmul": _listed_products(products) if products else _by_kind("matmul", built_in.PRODUCTS),
        "stacks": {"stacks": stacks or built_in.STACKS},
        "conv2d": _listed_layers(conv) if conv else _built_in_layers(),
        "network": {"network": built_in.NETWORKS},
        "sharded": _by_kind("sharded", built_in.SHARDED),
    }
    sets: Sets = {}
    for part, own_sets in parts.items():
        if part in only or not only:
            sets |= own_sets
    return _without_empty(sets)


def _refuse_unused_file(
    flag: str, rows: Mapping[Part, Sequence[Case]], only: Collection[Part]
) -> None:
    parts = [part for part, cases in rows.items() if cases]
    if parts and not any(part in only for part in parts):
        raise PodyardError(
            Code.BAD_REQUEST, f"--only leaves out every row of {flag}. Add --only {parts[0]}."
        )


def _listed_products(products: Sequence[MatmulCase]) -> Sets:
    return {"matmul": products, "matmul, 1024 and 2048 cubed": built_in.CUBES}


def _listed_layers(layers: Sequence[ConvCase]) -> Sets:
    plain = [layer for layer in layers if layer.is_plain_3x3]
    return {"conv2d": layers, "conv2d, 3x3 at stride 1": plain}


def _built_in_layers() -> Sets:
    every = [layer for layers in built_in.LAYERS.values() for layer in layers]
    return _listed_layers(every) | _by_kind("conv2d", built_in.LAYERS)


def _by_kind(part: Part, kinds: Mapping[str, Sequence[Case]]) -> Sets:
    """One set of them all, and one for each kind."""
    sets: Sets = {part: [case for cases in kinds.values() for case in cases]}
    return sets | {f"{part}, {kind}": cases for kind, cases in kinds.items()}


def _without_empty(sets: Sets) -> Sets:
    return {name: cases for name, cases in sets.items() if cases}
