"""What a job needs of one host, and what a host has free."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from podyard_scheduler.placement.masks import lowest


class Need(NamedTuple):
    """What a job takes of one host."""

    devices: int
    """How many."""
    share: int
    """Thousandths of its one device, or zero for whole devices."""
    cpu_milli: int
    memory_mib: int
    aligned: bool = False
    """Its devices must be a run that starts at a multiple of their count, as a TPU's box is."""


class Seat(NamedTuple):
    """A need that has been met."""

    devices: int
    """Which."""
    share: int
    cpu_milli: int
    memory_mib: int


class Load(NamedTuple):
    """What some seats take between them."""

    whole: int = 0
    shares: Mapping[int, int] = {}
    """By each device's bit."""
    cpu_milli: int = 0
    memory_mib: int = 0

    def changed(self, seat: Seat, sign: int) -> "Load":
        """With a seat added, or with a `sign` of -1, removed."""
        whole, shares = self.whole, dict(self.shares)
        if not seat.share:
            whole = whole | seat.devices if sign > 0 else whole & ~seat.devices
        elif share := shares.pop(seat.devices, 0) + sign * seat.share:
            shares[seat.devices] = share
        cpu_milli, memory_mib = sign * seat.cpu_milli, sign * seat.memory_mib
        return Load(whole, shares, self.cpu_milli + cpu_milli, self.memory_mib + memory_mib)

    def peak(self, other: "Load") -> "Load":
        """The more of each thing."""
        shares = dict(self.shares)
        for device, share in other.shares.items():
            shares[device] = max(share, shares.get(device, 0))
        return Load(
            whole=self.whole | other.whole,
            shares=shares,
            cpu_milli=max(self.cpu_milli, other.cpu_milli),
            memory_mib=max(self.memory_mib, other.memory_mib),
        )


@dataclass(slots=True)
class Room:
    """What is free on a host."""

    size: int
    """Of each device, in thousandths."""
    whole: int
    """The devices of which nothing is taken."""
    split: dict[int, int]
    """What is left of each device that is partly taken, by its bit."""
    cpu_milli: int
    memory_mib: int

    def copy(self) -> "Room":
        return Room(self.size, self.whole, self.split.copy(), self.cpu_milli, self.memory_mib)

    def left(self, device: int) -> int:
        return self.size if self.whole & device else self.split.get(device, 0)

    def take(self, seat: Seat) -> None:
        if seat.share:
            self.split[seat.devices] = self.left(seat.devices) - seat.share
        self.whole &= ~seat.devices
        self.cpu_milli -= seat.cpu_milli
        self.memory_mib -= seat.memory_mib

    def bear(self, load: Load) -> None:
        for device, share in load.shares.items():
            self.take(Seat(device, share, 0, 0))
        self.take(Seat(load.whole, 0, load.cpu_milli, load.memory_mib))
        for device in self.split:
            if device & load.whole:
                self.split[device] = 0

    def give(self, seat: Seat) -> None:
        left = self.split.pop(seat.devices) + seat.share if seat.share else self.size
        if left == self.size:
            self.whole |= seat.devices
        else:
            self.split[seat.devices] = left
        self.cpu_milli += seat.cpu_milli
        self.memory_mib += seat.memory_mib

    def narrow(self, other: "Room") -> None:
        """Keep only what is free in both."""
        split = self.split.keys() | other.split.keys()
        self.split = {device: min(self.left(device), other.left(device)) for device in split}
        self.whole &= other.whole
        self.cpu_milli = min(self.cpu_milli, other.cpu_milli)
        self.memory_mib = min(self.memory_mib, other.memory_mib)

    def has(self, seat: Seat) -> bool:
        """Whether that very seat is free."""
        if self.cpu_milli < seat.cpu_milli or self.memory_mib < seat.memory_mib:
            return False
        if seat.share:
            return self.left(seat.devices) >= seat.share
        return self.whole & seat.devices == seat.devices

    def holds(self, need: Need) -> bool:
        if self.cpu_milli < need.cpu_milli or self.memory_mib < need.memory_mib:
            return False
        if need.share:
            return bool(self.whole) or any(left >= need.share for left in self.split.values())
        if need.aligned:
            return bool(_runs(self.whole, need.devices))
        return self.whole.bit_count() >= need.devices

    def seats(self, need: Need, spare: int = 0) -> Iterator[Seat]:
        """The ways to meet a need that differ, leaving the devices in `spare` for last."""
        if not self.holds(need):
            return
        if need.aligned:
            choices = _runs(self.whole, need.devices)
        else:
            devices = lowest(self.whole & ~spare, need.devices)
            devices |= lowest(self.whole & spare, need.devices - devices.bit_count())
            choices = [devices] if devices or not need.devices else []
        if need.share:
            choices += [device for device, left in self.split.items() if left >= need.share]
        for devices in choices:
            yield Seat(devices, need.share, need.cpu_milli, need.memory_mib)


def _runs(free: int, length: int) -> list[int]:
    """The aligned runs of free devices, first those in the fuller group of four."""
    run = (1 << length) - 1
    starts = [at for at in range(0, free.bit_length(), length) if free >> at & run == run]
    starts.sort(key=lambda at: (free >> at // 4 * 4 & 0b1111).bit_count())
    return [run << at for at in starts]
