"""`podyard bench kernels`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from podyard.base.errors import Code, PodyardError
from podyard_cli import output
from podyard_cli.options import WHOLE, Count, Json
from podyard_loadtest.bench.kernels.cases import ConvCase, MatmulCase, read_cases
from podyard_loadtest.bench.kernels.selection import Part, select

if TYPE_CHECKING:
    from podyard_loadtest.bench.kernels.run import Results


def kernels(
    *,
    only: list[Part] | None = None,
    gemm: Path | None = None,
    conv: Path | None = None,
    threads: Annotated[list[int] | None, WHOLE] = None,
    rounds: Count = 7,
    json: Json = False,
) -> None:
    """Time the numba core beside numpy and, if they are installed, PyTorch and ONNX Runtime.

    Example: `podyard bench kernels --only matmul --only network`

    Example: `podyard bench kernels --gemm products.csv --threads 2`

    Parameters
    ----------
    only
        A part to run. May be repeated. By default all of them, or with `--gemm` or `--conv` a
        short run of products and layers.
    gemm
        A CSV of products with the columns `m,n,k`, and optionally `a_t,b_t,batch`.
    conv
        A CSV of layers with DeepBench's columns: `w,h,c,n,k,filter_w,filter_h`, and optionally
        `pad_w,pad_h,stride_w,stride_h,dilation_w,dilation_h,groups`.
    threads
        For Podyard and its peers alike. May be repeated; by default 1 and 2.
    rounds
        How many times each is timed, in turn with its peers.
    """
    sets = select(
        only or [],
        gemm=read_cases(gemm, MatmulCase) if gemm else [],
        conv=read_cases(conv, ConvCase) if conv else [],
    )
    counts = sorted(set(threads or (1, 2)))
    if counts[0] < 1:
        raise PodyardError(Code.BAD_REQUEST, f"--threads must be 1 or more, not {counts[0]}.")
    from podyard_loadtest.bench.kernels.run import measure

    with output.bars("items") as progress:
        results = measure(sets, counts, rounds, partial(progress, "shapes"))
    for warning in results.warnings:
        output.tell(warning)
    if json:
        output.print_json(results)
        return
    _show_rows(results)
    if results.geometric_means:
        _show_sets(results, counts)


def _show_rows(results: "Results") -> None:
    output.show_table(
        ["KERNEL", "SHAPE", "THREADS>", "GFLOP/S>", "PEER*", "GFLOP/S>", "RATIO>"],
        [
            (
                row.kernel,
                row.shape,
                row.threads,
                _places(row.gflops, 1),
                row.peer,
                _places(row.peer_gflops, 1),
                _places(row.ratio, 2),
            )
            for row in results.rows
        ],
    )


def _show_sets(results: "Results", counts: list[int]) -> None:
    columns = [f"{count} THREAD{'S' * (count > 1)}" for count in counts]
    output.show()
    output.show("The worst shape of each set:")
    output.show_table(
        ["SHAPES", *(f"{column}*" for column in columns)],
        [
            (name, *(f"{score.ratio:.2f} {score.shape}" for score in worst.values()))
            for name, worst in results.worst.items()
        ],
    )
    output.show()
    output.show(f"Geometric means of the peer's time over ours, with {results.vector_unit}:")
    output.show_table(
        ["SHAPES", *(f"{column}>" for column in columns)],
        [
            (name, *(_places(mean, 2) for mean in means.values()))
            for name, means in results.geometric_means.items()
        ],
    )


def _places(value: float | None, places: int) -> str | None:
    return None if value is None else f"{value:.{places}f}"
