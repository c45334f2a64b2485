"""`podyard bench ...`."""

from pathlib import Path

from cyclopts import App

from podyard_cli import output
from podyard_cli.options import Count, Json
from podyard_loadtest import shape_lists
from podyard_loadtest.shape_lists import ConvCase, MatmulCase, read_cases

app = App(name="bench")
app.command(
    "podyard_cli.bench_calls:calls",
    name="calls",
    help="Time the Python API's calls beside a bare NATS request.",
)
app.command(
    "podyard_cli.bench_scheduler:scheduler",
    name="scheduler",
    help="Time a scheduling decision as the fleet and the queue grow.",
)


@app.command
def kernels(
    *,
    gemm: Path | None = None,
    conv: Path | None = None,
    threads: Count = 1,
    rounds: Count = 9,
    json: Json = False,
) -> None:
    """Time the numba core beside numpy and, if it is installed, PyTorch.

    Example: `podyard bench kernels --threads 2`

    Parameters
    ----------
    gemm
        A CSV of products with the columns `m,n,k`, and optionally `a_t,b_t`.
    conv
        A CSV of layers with DeepBench's columns: `w,h,c,n,k,filter_w,filter_h`, and optionally
        `pad_w,pad_h,stride_w,stride_h`.
    threads
        For Podyard and its peers alike.
    rounds
        How many times each is timed, in turn with its peer.
    """
    matmuls = read_cases(gemm, MatmulCase) if gemm else shape_lists.MATMULS
    convs = read_cases(conv, ConvCase) if conv else shape_lists.CONVS
    from podyard_loadtest import kernel_bench

    rows = []
    with output.bars("items") as progress:
        for row in kernel_bench.measure(matmuls, convs, threads, rounds):
            rows.append(row)
            progress("shapes", len(rows), len(matmuls) + len(convs))
    results = kernel_bench.summarise(rows, threads)
    if json:
        output.print_json(results)
        return
    output.show_table(
        ["KERNEL", "SHAPE", "GFLOP/S>", "PEER*", "GFLOP/S>", "RATIO>"],
        [
            (
                r.kernel,
                r.shape,
                f"{r.gflops:.1f}",
                r.peer,
                _places(r.peer_gflops, 1),
                _places(r.ratio, 2),
            )
            for r in rows
        ],
    )
    means = ", ".join(f"{kernel} {mean:.2f}" for kernel, mean in results.geometric_means.items())
    output.show(f"Geometric mean of the peer's time over ours: {means}.")
    output.show(f"{results.vector_unit}, {threads} thread{'s' * (threads > 1)}.")
    if "conv2d" not in results.geometric_means:
        output.tell("Install PyTorch to give conv2d a peer.")


def _places(value: float | None, places: int) -> str | None:
    return None if value is None else f"{value:.{places}f}"
