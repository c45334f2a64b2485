"""What an attempt has used over time, in a bounded number of points however long it runs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from podyard.base.units import MIB
from podyard.messages.facts import Instance
from podyard.messages.hardware import Hardware
from podyard.messages.metrics import CardSeries, Points, Series

MOST_POINTS = 240
_FIRST_STEP_S = 2
"""Twice the time between samples, so that no step is missed."""


class _Step(Struct, array_like=True):
    samples: int = 0
    total: float = 0.0
    peak: float = 0.0


class _Track(Struct):
    """One quantity."""

    steps: list[_Step] = []

    def add(self, index: int, value: float | None) -> None:
        self.steps += (_Step() for _ in range(len(self.steps), index + 1))
        if value is not None:
            self.steps[index] = _joined([self.steps[index], _Step(1, value, value)])

    def halve(self) -> None:
        self.steps = [_joined(self.steps[at : at + 2]) for at in range(0, len(self.steps), 2)]

    def means(self, digits: int | None = None) -> Points:
        return [round(s.total / s.samples, digits) if s.samples else None for s in self.steps]

    def peaks(self) -> Points:
        return [round(step.peak) if step.samples else None for step in self.steps]


class _Card(Struct):
    model: str = ""
    total_mib: int = 0
    utilisation: _Track = field(default_factory=_Track)
    memory: _Track = field(default_factory=_Track)


class Recording(Struct):
    step_s: int = _FIRST_STEP_S
    run_s: float = 0.0
    cpu_s: float = 0.0
    """These two are as of the last sample."""
    cores: _Track = field(default_factory=_Track)
    memory: _Track = field(default_factory=_Track)
    cards: dict[str, _Card] = {}

    @classmethod
    def load(cls, path: Path) -> "Recording":
        """What the worker's last process saved, or else an empty one."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode(path.read_bytes(), type=cls)
        return cls()

    def save(self, path: Path) -> None:
        with suppress(OSError):  # A full disk must not fail the job.
            path.write_bytes(msgspec.msgpack.encode(self))

    @property
    def is_worth_keeping(self) -> bool:
        """Something was measured in more than one step. A short job so costs nothing to store."""
        return any(sum(step.samples > 0 for step in each.steps) > 1 for each in self._tracks())

    def add(self, run_s: float, cpu_s: float, memory_bytes: int | None) -> None:
        """A `cpu_s` of 0 means that this machine does not count processor time."""
        if run_s <= self.run_s:
            return
        while run_s >= MOST_POINTS * self.step_s:
            self.step_s *= 2
            for track in self._tracks():
                track.halve()
        cores = max(cpu_s - self.cpu_s, 0) / (run_s - self.run_s) if cpu_s else None
        self.run_s, self.cpu_s = run_s, cpu_s or self.cpu_s
        self.cores.add(self._index, cores)
        self.memory.add(self._index, _mib(memory_bytes))

    def add_cards(self, uuids: Iterable[str], hardware: Hardware) -> None:
        """As of the last `add`."""
        known = {card.uuid: card for card in hardware.inventory.cards}
        for uuid in uuids:
            if (gauges := hardware.gauges.get(uuid)) and uuid in known:
                new = _Card(known[uuid].model, known[uuid].memory_bytes // MIB)
                card = self.cards.setdefault(uuid, new)
                card.utilisation.add(self._index, gauges.utilisation_percent)
                card.memory.add(self._index, _mib(gauges.memory_used_bytes))

    def series(self, instances: Sequence[Instance]) -> Series:
        cards = [
            CardSeries(
                host=instance.host,
                device=device,
                uuid=uuid,
                model=card.model,
                total_mib=card.total_mib,
                utilisation_percent=card.utilisation.means(),
                memory_mib=card.memory.peaks(),
            )
            for instance in instances
            for device, uuid in zip(instance.devices, instance.cards, strict=False)
            if (card := self.cards.get(uuid))
        ]
        return Series(
            hosts=[instance.host for instance in instances],
            step_s=self.step_s,
            cores=self.cores.means(digits=2),
            memory_mib=self.memory.peaks(),
            cards=cards,
        )

    @property
    def _index(self) -> int:
        return int(self.run_s // self.step_s)

    def _tracks(self) -> list[_Track]:
        of_cards = (
            each for card in self.cards.values() for each in (card.utilisation, card.memory)
        )
        return [self.cores, self.memory, *of_cards]


def _joined(steps: Sequence[_Step]) -> _Step:
    return _Step(
        samples=sum(step.samples for step in steps),
        total=sum(step.total for step in steps),
        peak=max(step.peak for step in steps),
    )


def _mib(size: int | None) -> float | None:
    return None if size is None else size / MIB
