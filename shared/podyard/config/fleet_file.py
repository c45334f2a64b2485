"""The fleet file: TOML in, a checked `Fleet` out, and every mistake named with its line."""

import math
import posixpath
import re
import zoneinfo
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from podyard.base import disk
from podyard.base.decoding import explain
from podyard.base.errors import Code, PodyardError, abridged, either, suggestion
from podyard.base.money import QUANTA_S, Price, Tax, is_abn, parse_cents
from podyard.base.names import check_volume_name
from podyard.base.units import MIB, YEAR_S, format_size
from podyard.config import handwritten, network
from podyard.config.fleet import Block, Fleet, Folder, Limits, Reservation, Sandbox, Seller, Volumes
from podyard.config.toml_places import Place, line_of
from podyard.config.toml_text import Mistake, read_tables
from podyard.hardware import catalogue
from podyard.hardware.catalogue import EIGHTH, WHOLE, Family, Gpu, Machine
from podyard.hardware.names import ANY, FRACTION, NONE
from podyard.hardware.tpu import CUBE, GENERATIONS, is_cubes

MAX_HOSTS = 200_000

_MAX_FILE_BYTES = 4 * MIB
_MAX_ENCODED_BYTES = MIB
"""A fleet is one event of the journal, and part of every service's snapshot."""
_MAX_CENTS_PER_HOUR = (2**63 - 1) // YEAR_S
"""At this rate a year, the longest that a job may run, is as many ticks as SQLite can hold."""
_BOUNDLESS_MIB = 2**40
"""More than any machine has, and still a 64-bit number of bytes."""

_T = TypeVar("_T")
_Count = Annotated[int, Meta(ge=1, le=MAX_HOSTS)]
_Amount = Annotated[float, Meta(gt=0, le=10**6)]
_Label = Annotated[str, Meta(max_length=200)]
"""A text that is copied into every job's grant."""
_Tables = dict[str, Any]


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Tax(_Table):
    name: _Label
    percent: Annotated[float, Meta(ge=0, le=100)]


class _Price(_Table):
    hourly: str | float
    preemptible_hourly: str | float | None = None
    billed_by: Literal["second", "minute"] = "second"


class _Gpu(_Table):
    memory_gb: Annotated[float, Meta(ge=0.001, le=10**6)]
    title: _Label | None = None
    family: Family = "nvidia"


class _Machine(_Table):
    cpus: _Count
    memory_gib: _Amount
    gpu: str | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] | None = None


class _Block(_Table):
    name: str
    zone: str
    machine: str
    hosts: _Count | None = None
    sub_blocks: _Count | None = None
    topology: str | None = None
    order: int = 0
    shares: bool = False
    cpu_jobs: bool = False
    job_gpus: _Count | list[_Count] | None = None
    reservation: Reservation | None = None
    physical: bool = False
    same_hosts_as: str | None = None


class _File(_Table):
    blocks: Annotated[list[_Block], Meta(min_length=1)]
    # Converted one by one, because msgspec's errors do not name a dictionary's key.
    prices: _Tables = {}
    gpus: _Tables = {}
    machines: _Tables = {}
    folders: _Tables = {}
    currency: str = "AUD"
    timezone: str = "UTC"
    tax: _Tax | None = None
    limits: Limits = Limits()
    sandbox: Sandbox = Sandbox()
    seller: Seller | None = None
    volumes: Volumes = Volumes()


def builtin_fleet() -> Fleet:
    text = files("podyard.config").joinpath("builtin.toml").read_text("utf-8")
    return parse_fleet(text, "the built-in fleet")


def load_fleet(path: Path) -> Fleet:
    return parse_fleet(read_fleet_text(path), str(path))


def read_fleet_text(path: Path) -> str:
    return disk.read_text_within(path, _MAX_FILE_BYTES, "a fleet file")


def parse_fleet(text: str, source: str) -> Fleet:
    try:
        return _resolve(_convert(read_tables(text, _File.__struct_fields__), _File, ()))
    except Mistake as mistake:
        line = line_of(text, mistake.place)
        field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in mistake.place)
        where = ", ".join(filter(None, [source, line and f"line {line}", field[1:]]))  # type: ignore[list-item]
        raise PodyardError(Code.BAD_FLEET, abridged(f"{where}: {mistake.message}")) from None


def _convert(value: object, kind: type[_T], place: Place) -> _T:
    try:
        return msgspec.convert(handwritten.conform(value, kind), kind)
    except msgspec.ValidationError as error:
        inner, message = explain(error, kind)
        if place + inner == ("sandbox", "network"):
            message = network.CHOICES
        raise Mistake(place + inner, message) from None


def _resolve(file: _File) -> Fleet:
    file.currency = file.currency.strip().upper()
    if not re.fullmatch(r"[A-Z]{3}", file.currency):
        raise Mistake(("currency",), f"{file.currency!r} is not a currency code, such as 'AUD'.")
    try:
        zoneinfo.ZoneInfo(file.timezone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError, TypeError, RecursionError):
        # The last two are from importing the name as a part of the tzdata package.
        zones = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
        file.timezone = zones[_look_up(file.timezone, zones, {}, "time zone", ("timezone",))]
    if file.seller and file.seller.abn is not None and not is_abn(file.seller.abn):
        raise Mistake(("seller", "abn"), f"{file.seller.abn!r} is not an ABN: check its 11 digits.")
    network.check(file.sandbox)

    for section, tables in (("gpus", file.gpus), ("machines", file.machines)):
        _refuse_twins(section, tables)
    gpus = catalogue.GPUS | dict(_gpu(*item) for item in file.gpus.items())
    machines = catalogue.MACHINES | dict(_machine(*item, gpus) for item in file.machines.items())
    prices: dict[str, Price] = {}
    preemptible_prices: dict[str, Price] = {}
    priceable = gpus | {NONE: None}
    for name, table in file.prices.items():
        pool, price, lower = _price(name, table, priceable)
        if prices.setdefault(pool, price) is not price:
            raise Mistake(("prices", name), f"{pool!r} has a price already.")
        if lower:
            preemptible_prices[pool] = lower

    blocks: dict[str, Block] = {}
    hosts = cents_per_hour = 0
    for index, entry in enumerate(file.blocks):
        place = ("blocks", index)
        block = _block(entry, machines, place)
        if blocks.setdefault(block.name, block) is not block:
            raise Mistake((*place, "name"), f"Another block is named {block.name!r}.")
        _check_a_real_block(block, blocks, machines, gpus, place)
        hosts += block.hosts * block.sub_blocks
        if hosts > MAX_HOSTS:
            raise Mistake((*place, "hosts"), f"A fleet may have at most {MAX_HOSTS:,} hosts.")
        _require_price(machines[block.machine], prices, place)
        if block.cpu_jobs:
            _require_price(Machine(cpus=1, memory_mib=1), prices, place)
        cents_per_hour += _most_cents_per_hour(block, machines[block.machine], prices)
        if cents_per_hour > _MAX_CENTS_PER_HOUR:
            raise Mistake(
                place,
                f"With this block, all of the fleet costs {cents_per_hour // 100:,} an hour. The "
                f"ledger can count up to {_MAX_CENTS_PER_HOUR // 100:,}: check the prices.",
            )

    used = {block.machine: machines[block.machine] for block in blocks.values()}
    fleet = Fleet(
        currency=file.currency,
        timezone=file.timezone,
        tax=Tax(file.tax.name, Decimal(f"{file.tax.percent:g}")) if file.tax else None,
        prices=prices,
        preemptible_prices=preemptible_prices,
        gpus={machine.gpu: gpus[machine.gpu] for machine in used.values() if machine.gpu},
        machines=used,
        blocks=tuple(blocks.values()),
        limits=_bounded(file.limits),
        sandbox=file.sandbox,
        seller=file.seller,
        volumes=Volumes(file.volumes.root and _whole_path(file.volumes.root, ("volumes", "root"))),
        folders={name: _folder(name, table) for name, table in file.folders.items()},
    )
    size = max(len(msgspec.json.encode(fleet)), len(msgspec.msgpack.encode(fleet)))
    if size >= _MAX_ENCODED_BYTES:
        raise Mistake(
            (),
            f"The fleet takes {format_size(size)} in the journal, and must take less than "
            f"{format_size(_MAX_ENCODED_BYTES)}. Give like hosts one block, with `hosts` and "
            "`sub_blocks`.",
        )
    return fleet


def _folder(name: str, table: object) -> Folder:
    place = ("folders", name)
    folder = _convert(table, Folder, place)
    try:
        check_volume_name(name)
    except PodyardError as refusal:
        raise Mistake(place, refusal.message) from None
    return msgspec.structs.replace(folder, path=_whole_path(folder.path, (*place, "path")))


def _whole_path(path: str, place: Place) -> str:
    """Other machines must find it too, from whatever folder and as whatever user they run."""
    if not path.startswith("/") or "\0" in path or posixpath.normpath(path) in ("/", "//"):
        raise Mistake(place, f"{path!r} is not a folder's whole path, such as '/mnt/data'.")
    return posixpath.normpath(path)


def _refuse_twins(section: str, tables: _Tables) -> None:
    spellings: dict[str, str] = {}
    for name in tables:
        if (first := spellings.setdefault(name.strip().lower(), name)) != name:
            raise Mistake((section, name), f"{name!r} and {first!r} are the same name.")


def _bounded(limits: Limits) -> Limits:
    """A row of nines is how people write "no limit", and it keeps that meaning."""
    boundless = {
        name: _BOUNDLESS_MIB
        for name, value in msgspec.structs.asdict(limits).items()
        if name.endswith("_mib") and value and value > _BOUNDLESS_MIB
    }
    return msgspec.structs.replace(limits, **boundless)


def _most_cents_per_hour(block: Block, machine: Machine, prices: dict[str, Price]) -> int:
    """With all of it sold, whole or in shares, whichever is dearer."""

    def cents(pool: str) -> int:
        return prices[pool].cents_per_hour if pool in prices else 0

    host = machine.cpus * cents(NONE) if block.cpu_jobs or not machine.gpu else 0
    if machine.gpu:
        in_shares = cents(machine.gpu + FRACTION) * (WHOLE // EIGHTH)
        host += machine.gpus * max(cents(machine.gpu), in_shares)
    return block.hosts * block.sub_blocks * host


def _name(text: str, place: Place) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", text.strip()):
        raise Mistake(place, f"{text!r} is not a name: use letters, digits, '.', '_' and '-'.")
    return text.strip()


def _look_up(text: str, known: _Tables, aliases: dict[str, str], what: str, place: Place) -> str:
    name = text.strip().lower()
    name = name if name in known else aliases.get(name, name)
    if name not in known:
        raise Mistake(place, f"There is no {what} named {text!r}.{suggestion(name, known)}")
    return name


def _gpu(name: str, table: object) -> tuple[str, Gpu]:
    place = ("gpus", name)
    entry, key = _convert(table, _Gpu, place), _name(name, place).lower()
    if key in (*catalogue.GPUS, *catalogue.ALIASES, ANY, NONE) or key.endswith(FRACTION):
        raise Mistake(place, f"The name {name!r} is taken. Choose another.")
    if entry.family == "tpu":
        raise Mistake((*place, "family"), "A new type's family is 'nvidia' or 'trainium'.")
    return key, Gpu(entry.title or name, entry.family, round(entry.memory_gb * 10**9))


def _machine(name: str, table: object, gpus: dict[str, Gpu]) -> tuple[str, Machine]:
    place = ("machines", name)
    entry = _convert(table, _Machine, place)
    gpu = None
    if entry.gpu and entry.gpu.strip().lower() != NONE:
        gpu = _look_up(entry.gpu, gpus, catalogue.ALIASES, "GPU", (*place, "gpu"))
    count = int(gpu is not None) if entry.gpus is None else entry.gpus
    if bool(gpu) != bool(count):
        raise Mistake((*place, "gpus"), "Give a `gpu` and 1 or more `gpus`, or neither.")
    memory_mib = math.ceil(entry.memory_gib * 1024)
    return _name(name, place).lower(), Machine(entry.cpus, memory_mib, gpu, count)


def _price(name: str, table: object, priceable: _Tables) -> tuple[str, Price, Price | None]:
    """The pool, its price, and any that is given for preemptible jobs."""
    place = ("prices", name)
    entry = _convert(table, _Price, place)
    base, suffix, rest = name.lower().partition(FRACTION)
    gpu = _look_up(base + rest, priceable, catalogue.ALIASES, "GPU", place)
    quantum_s = QUANTA_S[entry.billed_by]
    price = Price(_cents(entry.hourly, (*place, "hourly")), quantum_s)
    if entry.preemptible_hourly is None:
        return gpu + suffix, price, None
    place_of_lower = (*place, "preemptible_hourly")
    lower = Price(_cents(entry.preemptible_hourly, place_of_lower), quantum_s)
    if lower.cents_per_hour > price.cents_per_hour:
        raise Mistake(place_of_lower, "A preemptible job may not cost more than `hourly`.")
    return gpu + suffix, price, lower


def _cents(amount: str | float, place: Place) -> int:
    try:
        return parse_cents(handwritten.plain_number(str(amount)))
    except PodyardError as error:
        raise Mistake(place, error.message) from None


def _require_price(machine: Machine, prices: dict[str, Price], place: Place) -> None:
    pool = machine.gpu or NONE
    if pool not in prices and not (machine.milli == EIGHTH and pool + FRACTION in prices):
        pool += "" if machine.milli == WHOLE else FRACTION
        raise Mistake(
            (*place, "machine"),
            f'This block has no price. Add `{pool} = {{ hourly = "1.00" }}` under [prices].',
        )


def _block(entry: _Block, machines: dict[str, Machine], place: Place) -> Block:
    kind = _look_up(
        entry.machine, machines, catalogue.MACHINE_ALIASES, "machine", (*place, "machine")
    )
    machine = machines[kind]
    topology = None
    if machine.gpu in GENERATIONS:
        topology, hosts, sub_blocks = _pod(entry, machine, place)
    elif entry.topology is not None:
        raise Mistake((*place, "topology"), f"{kind} is not a TPU. Give `hosts` instead.")
    elif entry.hosts is None:
        raise Mistake(place, "The block needs `hosts`: how many are in each sub-block.")
    else:
        hosts, sub_blocks = entry.hosts, entry.sub_blocks or 1
    if entry.shares and (topology or not machine.gpu):
        raise Mistake((*place, "shares"), f"{kind} has no cards that could be split.")
    counts = [entry.job_gpus] if isinstance(entry.job_gpus, int) else entry.job_gpus
    return Block(
        name=_name(entry.name, (*place, "name")),
        zone=_name(entry.zone, (*place, "zone")).lower(),
        machine=kind,
        hosts=hosts,
        sub_blocks=sub_blocks,
        topology=topology,
        order=entry.order,
        shares=entry.shares,
        cpu_jobs=entry.cpu_jobs,
        job_gpus=None if counts is None else tuple(counts),
        reservation=entry.reservation,
        physical=entry.physical,
        same_hosts_as=entry.same_hosts_as and entry.same_hosts_as.strip(),
    )


def _check_a_real_block(
    block: Block,
    earlier: dict[str, Block],
    machines: dict[str, Machine],
    gpus: dict[str, Gpu],
    place: Place,
) -> None:
    machine = machines[block.machine]
    if block.physical and machine.gpu and gpus[machine.gpu].family != "nvidia":
        raise Mistake((*place, "physical"), "A real host has NVIDIA cards, or none.")
    if block.physical and (block.shares or machine.milli != WHOLE):
        raise Mistake(
            (*place, "shares" if block.shares else "machine"),
            "Nothing holds a job to a share of a real card. Split it with MIG, and "
            "`podyard discover` will list its slices.",
        )
    if (name := block.same_hosts_as) is None:
        return
    place, first = (*place, "same_hosts_as"), earlier.get(name)
    if first is None or first is block or first.same_hosts_as:
        raise Mistake(place, f"{name!r} must be an earlier block, with hosts of its own.")
    if not (block.physical and first.physical):
        raise Mistake(place, "Both blocks need `physical = true`.")
    if (block.hosts, block.sub_blocks) != (first.hosts, first.sub_blocks):
        raise Mistake(place, f"This block needs the same `hosts` and `sub_blocks` as {name!r}.")
    kin = [each for each in earlier.values() if name in (each.name, each.same_hosts_as)]
    if sum(machines[each.machine].gpu == machine.gpu for each in kin) > 1:
        raise Mistake(place, "A machine's cards of one type go in one block.")


def _pod(entry: _Block, machine: Machine, place: Place) -> tuple[tuple[int, ...], int, int]:
    """A TPU pod's shape, its hosts in each sub-block, and its sub-blocks: its cubes, if any."""
    assert machine.gpu
    generation = GENERATIONS[machine.gpu]
    example = "x".join("8" * generation.dimensions)
    if entry.topology is None or entry.hosts or entry.sub_blocks:
        raise Mistake(place, f'A TPU pod has `topology = "{example}"` in place of its hosts.')
    edges = re.split(r"\s*x\s*", entry.topology.strip().lower())
    shape = tuple(int(edge) for edge in edges if re.fullmatch(r"[1-9][0-9]{0,3}", edge))
    chips = math.prod(shape)
    cubes = is_cubes(shape)
    legal = len(edges) == len(shape) == generation.dimensions and (
        cubes or shape in generation.small
    )
    if machine.gpus not in map(math.prod, generation.small):
        sizes = either(math.prod(each) for each in generation.small[:3])
        raise Mistake((*place, "machine"), f"A {machine.gpu} host has {sizes} chips.")
    if not legal or chips % machine.gpus:
        raise Mistake(
            (*place, "topology"),
            f"{entry.topology!r} is not a {machine.gpu} pod of whole hosts, such as {example!r}.",
        )
    sub_blocks = chips // CUBE**3 if cubes else 1
    return shape, chips // machine.gpus // sub_blocks, sub_blocks
