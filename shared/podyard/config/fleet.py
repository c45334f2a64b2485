"""A fleet as the journal records it: checked, and with all that it took from the catalogue."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Literal

from msgspec import Meta, Struct

from podyard.base.money import Price, Tax
from podyard.base.names import region_of
from podyard.base.shapes import Shape
from podyard.hardware.catalogue import EIGHTH, WHOLE, Gpu, Machine
from podyard.hardware.names import FRACTION

_Positive = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """Sizes and quotas, which `[limits]` in a fleet file changes."""

    request_kib: Annotated[int, Meta(ge=1, le=512)] = 256
    """A request is copied into a journal entry, so it must stay well below an entry's size."""
    file_mib: _Positive = 128 * 1024
    """An upload, an image or a kernel's result."""
    queued_jobs: _Positive = 100_000
    """For each org."""
    queued_mib: _Positive = 256
    """For each org: its queued requests as the journal has them, without their payloads."""
    requests_per_s: _Positive = 10_000
    """For each org, at each service."""
    disk_reserve_mib: Annotated[int, Meta(ge=0)] = 256
    """With less than this free on the journal's disk, new jobs and uploads are refused."""
    worker_memory_mib: _Positive | None = None
    """The real memory that a worker gives to operands. By default, half of its machine's."""
    job_memory_mib: _Positive | None = None
    """The real memory of one sandbox, if less than its instance's. By default, the worker's."""
    job_disk_mib: _Positive = 512 * 1024
    job_processes: _Positive = 4096
    """Threads count too."""
    log_mib: _Positive = 64
    storage_mib: _Positive = 1024 * 1024
    """For each org: its images, uploads, volumes, and all that its jobs have left."""
    keep_days: Annotated[float, Meta(gt=0, le=36500)] = 30
    """How long uploads, outputs and logs last."""
    worker_cache_mib: _Positive = 64 * 1024
    """Unpacked images, inputs and packages that no job is using."""
    stop_grace_s: Annotated[int, Meta(ge=0, le=3600)] = 10
    """Between the SIGTERM that asks a command to end, and SIGKILL."""
    worker_grace_s: Annotated[int, Meta(ge=0, le=10**9)] = 300
    """How long a worker may be silent before the jobs that it runs are given up."""
    card_patience_s: Annotated[int, Meta(ge=1, le=3600)] = 60
    """How long a real card may take to fall empty after a job, and its driver to answer."""


class Sandbox(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    seccomp: bool = True
    network: bool | Literal["outbound"] = False
    """True is the worker's own network."""
    network_allow: tuple[str, ...] = ()
    network_block: tuple[str, ...] = ()
    """These two are ranges of IPv4 addresses, for an outbound network."""
    index: str | None = None
    """Where images' packages come from. By default, where the worker's machine gets its own."""
    allowed_indexes: tuple[str, ...] = ()
    """Other indexes that an image may name, as with `--extra-index-url`."""


class Volumes(Struct, frozen=True, forbid_unknown_fields=True):
    root: str | None = None
    """A folder that every machine has at this path. By default, one in the home."""


class Folder(Struct, frozen=True, forbid_unknown_fields=True):
    """One of the operator's own, which some orgs may use as a volume."""

    path: str
    orgs: tuple[str, ...]
    writable: bool = False


class Seller(Struct, frozen=True, forbid_unknown_fields=True):
    """Who issues the invoices."""

    name: Annotated[str, Meta(min_length=1)]
    abn: str | None = None
    """An Australian Business Number, without which no invoice is a tax invoice."""
    address: str | None = None


class Reservation(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    org: str
    shared_with: tuple[str, ...] = ()


class Block(Struct, frozen=True, omit_defaults=True):
    """Hosts of one machine type in one zone."""

    name: str
    zone: str
    machine: str
    hosts: int
    """In each sub-block."""
    sub_blocks: int = 1
    topology: Shape | None = None
    order: int = 0
    shares: bool = False
    cpu_jobs: bool = False
    """Jobs without an accelerator may use its cores too."""
    job_gpus: tuple[int, ...] | None = None
    reservation: Reservation | None = None
    physical: bool = False
    """Its hosts are real machines."""
    same_hosts_as: str | None = None
    """Its hosts are that block's machines. It has their cards of another type."""

    @property
    def region(self) -> str:
        return region_of(self.zone)

    def host_names(self) -> Iterator[str]:
        for sub_block in range(self.sub_blocks):
            for host in range(self.hosts):
                yield f"{self.name}/{sub_block}/{host}"

    def open_to(self, org: str) -> bool:
        reserved = self.reservation
        return reserved is None or org == reserved.org or org in reserved.shared_with


class Fleet(Struct, frozen=True):
    currency: str
    timezone: str
    tax: Tax | None
    prices: dict[str, Price]
    gpus: dict[str, Gpu]
    machines: dict[str, Machine]
    blocks: tuple[Block, ...]
    limits: Limits = Limits()
    sandbox: Sandbox = Sandbox()
    seller: Seller | None = None
    volumes: Volumes = Volumes()
    folders: dict[str, Folder] = {}
    preemptible_prices: dict[str, Price] = {}
    """Those that are not simply half."""

    def host_names(self) -> Iterator[str]:
        for block in self.blocks:
            yield from block.host_names()

    def price(self, pool: str, *, preemptible: bool = False) -> Price:
        if not preemptible:
            return self.prices[pool]
        return self.preemptible_prices.get(pool) or self.prices[pool].times(Fraction(1, 2))

    def device_price(self, gpu: str, milli: int = WHOLE, *, preemptible: bool = False) -> Price:
        """The price of one device, or of a share: pro rata, and never more than the whole."""
        whole, eighth = (
            self.price(pool, preemptible=preemptible) if pool in self.prices else None
            for pool in (gpu, gpu + FRACTION)
        )
        if milli == WHOLE or eighth is None:
            return self.price(gpu, preemptible=preemptible).times(Fraction(milli, WHOLE))
        share = eighth.times(Fraction(milli, EIGHTH))
        return whole if whole and whole.cents_per_hour < share.cents_per_hour else share
