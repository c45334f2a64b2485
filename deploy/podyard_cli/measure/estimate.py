"""`podyard estimate ...`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter
from msgspec.structs import asdict

from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.base.money import format_ticks
from podyard.base.units import format_size, parse_size
from podyard.config.fleet import Fleet
from podyard.config.fleet_file import builtin_fleet, load_fleet
from podyard.hardware.catalogue import GPUS
from podyard.hardware.model import Collective, Time, collective_time, format_time
from podyard.hardware.names import Ask, parse_gpus
from podyard.hardware.plans import Convolution, Product, Work, best_plan
from podyard.hardware.specs import Dtype, Spec
from podyard.hardware.topology import Topology, topology_of
from podyard_cli import output
from podyard_cli.options import Count, Json
from podyard_cli.shape_options import one_or_two, sizes

app = App(name="estimate")

Gpus = Annotated[
    list[str],
    Parameter(help="Such as `v5p-128` or `h100:8`. Repeat it, or use commas, to compare."),
]
Prices = Annotated[
    Path | None, Parameter(help="The fleet file to take prices from. By default, this home's.")
]

_MILLION = 10**6
_Estimate = dict[str, Any]


@app.command(sort_key=0)
def matmul(
    shape: str,
    /,
    *,
    gpu: Gpus,
    items: Count = 1,
    dtype: Dtype = "bf16",
    fleet: Prices = None,
    json: Json = False,
) -> None:
    """A matrix product, sharded in the fastest way that fits.

    Example: `podyard estimate matmul 65536x65536x65536 --gpu v5p-128,v5p-1024,h100:64`

    Parameters
    ----------
    shape
        MxNxK, for M x K by K x N.
    items
        For a stack by a stack, how many such products. A stack by one matrix is one tall product.
    dtype
        Of the operands. The result is float32.
    """
    m, n, k = sizes(shape, "MxNxK")
    if items >= 2**63:
        raise PodyardError(Code.BAD_SHAPE, "--items must be under 2**63.")
    work = Product(m, n, k, dtype, items)
    _compare(gpu, fleet, json, lambda topology, spec: _kernel(work, topology, spec))


@app.command(sort_key=1)
def conv2d(
    x: str,
    w: str,
    /,
    *,
    gpu: Gpus,
    stride: str = "1",
    padding: str = "0",
    dilation: str = "1",
    groups: Count = 1,
    dtype: Dtype = "bf16",
    fleet: Prices = None,
    json: Json = False,
) -> None:
    """A convolution, sharded in the fastest way that fits.

    Example: `podyard estimate conv2d 1024x56x56x256 3x3x256x256 --padding 1 --gpu v6e-8`

    Parameters
    ----------
    x
        The images, as NxHxWxC.
    w
        The filters, as HxWxIxO.
    stride
        N, or HEIGHT,WIDTH. So are `--padding` and `--dilation`.
    groups
        Each of this many shares of the filters reads only its own share of the channels.
    dtype
        Of the operands. The result is float32.
    """
    work = Convolution(
        sizes(x, "NxHxWxC"),
        sizes(w, "HxWxIxO"),
        one_or_two(stride, "--stride"),
        one_or_two(padding, "--padding"),
        one_or_two(dilation, "--dilation"),
        groups,
        dtype,
    )
    _compare(gpu, fleet, json, lambda topology, spec: _kernel(work, topology, spec))


def _add_collective(kind: Collective, buffer: str) -> None:
    def command(size: str, /, *, gpu: Gpus, fleet: Prices = None, json: Json = False) -> None:
        payload = parse_size(size)
        _compare(
            gpu, fleet, json, lambda topology, spec: _collective(kind, payload, topology, spec)
        )

    command.__doc__ = f"""One {kind} among all the devices.

    Example: `podyard estimate {kind} 1GiB --gpu v5p-128 --gpu h100:64`

    Parameters
    ----------
    size
        {buffer}, such as `512MiB`.
    """
    app.command(command, name=kind, sort_key=2)


_add_collective("all-reduce", "The array that each device has")
_add_collective("all-gather", "The whole array that each device ends with")
_add_collective("reduce-scatter", "The whole array that each device starts with")
_add_collective("all-to-all", "The buffer that each device divides among all")


@app.command(sort_key=3)
def accuracy(*, json: Json = False) -> None:
    """The model's error against published measurements.

    Example: `podyard estimate accuracy`
    """
    from podyard_loadtest.bench.model_accuracy import comparisons

    found = comparisons()
    if json:
        return output.print_json(found)
    times = ((c, format_time(c.measured_s), format_time(c.modelled_s)) for c in found)
    return output.show_table(
        ["DEVICE", "CASE", "SOURCE", "MEASURED>", "MODELLED>", "ERROR>"],
        [(c.device, c.case, c.source, *both, f"{c.error:+.1%}") for c, *both in times],
    )


def _kernel(work: Work, topology: Topology, spec: Spec) -> tuple[Time, _Estimate]:
    """Its efficiency is against one device of the type that had the memory for all of it."""
    plan = best_plan(work, topology)
    one = topology_of(Ask(topology.ask.gpu))
    alone_s, total_s = work.plan(next(work.choices(1)), one, spec).time.total_s, plan.time.total_s
    return plan.time, {
        "efficiency": alone_s / (topology.devices * total_s) if total_s else 1.0,
        "sharding": plan.mesh,
        "device_bytes": plan.device_bytes,
    }


def _collective(
    kind: Collective, size: int, topology: Topology, spec: Spec
) -> tuple[Time, _Estimate]:
    """Its efficiency is the part of its time in which the slowest links are busy."""
    if size > topology.memory_bytes:
        roomy = [name for name, gpu in GPUS.items() if gpu.memory_bytes >= size]
        raise PodyardError(
            Code.OUT_OF_MEMORY,
            f"Every device holds all {format_size(size)} of this {kind}, and one of "
            f"{topology.name} has {format_size(topology.memory_bytes)}, however large the slice. "
            f"Send it in pieces{', or choose from ' * bool(roomy)}{', '.join(roomy)}.",
        )
    time = collective_time(spec, kind, size, topology.dimensions)
    efficiency = 1 - time.latency_s / time.total_s if time.total_s else 1.0
    return time, {"efficiency": efficiency, "device_bytes": size}


def _compare(
    names: list[str],
    fleet_file: Path | None,
    json: bool,
    model: Callable[[Topology, Spec], tuple[Time, _Estimate]],
) -> None:
    """Estimate for each GPU. Among several, one that is too small is a row and not an error."""
    path = fleet_file or Home.locate().fleet
    fleet = load_fleet(path) if fleet_file or path.exists() else builtin_fleet()
    gpus = GPUS | fleet.gpus
    several = len(names) > 1 or "," in names[0]
    estimates: list[_Estimate] = []
    for ask in parse_gpus(names, gpus):
        topology = topology_of(ask, gpus=gpus)
        if topology.spec is None:
            raise PodyardError(
                Code.UNKNOWN_GPU, f"{ask.gpu!r} is the fleet's own type, whose speed is not known."
            )
        estimate: _Estimate = {"gpu": topology.name, "devices": topology.devices}
        try:
            time, details = model(topology, topology.spec)
        except PodyardError as error:
            if not several or error.code != Code.OUT_OF_MEMORY:
                raise
            estimates.append(estimate | {"modelled_s": None} | error.document())
        else:
            estimate |= {"modelled_s": time.total_s, "limit": time.limit, **asdict(time)}
            estimates.append(estimate | details | _cost(fleet, topology, time))
    if json:
        output.print_json(estimates if several else estimates[0])
    else:
        _show(estimates, fleet.currency)


def _cost(fleet: Fleet, topology: Topology, time: Time) -> _Estimate:
    """Of the modelled time alone, as one step of a longer job: not rounded up to a second."""
    ask = topology.ask
    try:
        price = fleet.device_price(ask.gpu, ask.milli).times(ask.count)
    except KeyError:
        return dict.fromkeys(("hourly", "cost", "cost_per_million", "currency"))
    ticks = price.cents_per_hour * time.total_s
    return {
        "hourly": price.hourly,
        "cost": format_ticks(round(ticks)),
        "cost_per_million": format_ticks(round(ticks * _MILLION)),
        "currency": fleet.currency,
    }


def _show(estimates: list[_Estimate], currency: str) -> None:
    def cells(each: _Estimate) -> list[output.Cell]:
        if "error" in each:
            return [None, None, None, "too little memory", None, None]
        cost, ways = each["cost_per_million"], each.get("sharding", {}).items()
        return [
            format_time(each["modelled_s"]),
            cost and f"{float(cost):,.2f}",
            f"{each['efficiency']:.0%}",
            each["limit"],
            format_size(each["device_bytes"]),
            " ".join(f"{axis}={size}" for axis, size in ways if size > 1) or None,
        ]

    headers = ["GPU", "DEVICES>", "MODELLED>", f"{currency}/MILLION>", "EFFICIENCY>", "LIMITED BY"]
    headers += ["MEMORY>", "SHARDING*"][: 1 + any("sharding" in each for each in estimates)]
    rows = [[each["gpu"], each["devices"], *cells(each)][: len(headers)] for each in estimates]
    output.show_table(headers, rows)
    for each in estimates:
        if "error" in each:
            output.tell(each["error"]["message"])
