"""`podyard bench calls`."""

from typing import Annotated

from cyclopts import Parameter, validators

from podyard_cli import output
from podyard_cli.options import Count, Json, Whole
from podyard_loadtest.bench import call_bench


async def calls(
    *,
    calls: Count = 2000,
    inputs: Annotated[Whole, Parameter(validator=validators.Number(gte=10))] = 10_000,
    json: Json = False,
) -> int:
    """Time `.remote()` and `.map` on a warm instance of a throwaway yard.

    The peer is a bare NATS request on the same bus. Example: `podyard bench calls`

    Parameters
    ----------
    calls
        How many calls are timed, one at a time.
    inputs
        The size of the map. A tenth of it and ten times it run too, to show how memory grows.
    """
    results = await call_bench.measure(calls, inputs, output.tell)
    if json:
        output.print_json(results)
    else:
        output.show(
            f".remote() takes {results.remote_us:,} µs (p99 {results.remote_p99_us:,}) and a bare "
            f"NATS request {results.bare_us:,} µs: {results.round_trips} round trips."
        )
        output.show_table(
            ["INPUTS>", "IN ORDER", "CALLS/S>", "PROGRAM MIB>", "WORKER MIB>", "INSTANCE MIB>"],
            [
                (
                    f"{each.inputs:,}",
                    "yes" if each.in_order else "NO",
                    f"{each.per_s:,}",
                    *map(str, each.peak_mib.values()),
                )
                for each in results.maps
            ],
        )
    return int(not all(each.in_order for each in results.maps))
