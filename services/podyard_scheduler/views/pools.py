"""What can be asked for: each type of device with its price, and how many are free."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from podyard.base.units import Instant
from podyard.config.fleet import Fleet
from podyard.hardware.catalogue import EIGHTH, WHOLE
from podyard.hardware.names import FRACTION, NONE, Ask
from podyard.hardware.tpu import GENERATIONS
from podyard.messages.replies import Pool
from podyard_scheduler.intake.sizing import Rules
from podyard_scheduler.placement.host import NEVER, PRESENT
from podyard_scheduler.placement.partition import Partition
from podyard_scheduler.placement.room import Room
from podyard_scheduler.planning.timeline import Timeline


class _Count(NamedTuple):
    """What one partition adds to a pool."""

    pool: str
    zone: str
    total: int
    free: int
    free_singly: int
    physical: bool


def pool_views(timeline: Timeline, org: str, now: Instant) -> list[Pool]:
    fleet = timeline.layout.fleet
    by_pool = defaultdict[str, list[_Count]](list)
    for partition in timeline.layout.partitions:
        if not partition.terms.open_to(org):
            continue
        rooms = [
            host.room_during(PRESENT, math.nextafter(now, NEVER)) if host.bookings else host.room
            for host in timeline.stocks[partition.name].hosts.values()
        ]
        for count in _counts(partition, rooms, fleet):
            by_pool[count.pool].append(count)
    return [_pool(name, counts, fleet) for name, counts in by_pool.items()]


def _pool(name: str, counts: list[_Count], fleet: Fleet) -> Pool:
    gpu = name.removesuffix(FRACTION)
    price = fleet.device_price(gpu, WHOLE if name == gpu else EIGHTH)
    return Pool(
        gpu=name,
        total=sum(count.total for count in counts),
        free=sum(count.free for count in counts),
        free_singly=sum(count.free_singly for count in counts),
        physical=sum(count.total for count in counts if count.physical),
        hourly=price.hourly,
        billed_by=price.billed_by,
        currency=fleet.currency,
        zones=sorted({count.zone for count in counts}),
    )


def _counts(partition: Partition, rooms: list[Room], fleet: Fleet) -> Iterator[_Count]:
    """A card that may be split counts both as a whole and, where eighths have a price, as eight."""
    terms, machine, hosts = partition.terms, partition.machine, len(partition.hosts)

    def count(pool: str, on_a_host: int, free: list[int], *, takes_one: bool) -> _Count:
        usable = map(min, free, (_portions(room, partition, on_a_host) for room in rooms))
        singly = sum(usable) if takes_one else 0
        return _Count(pool, terms.zone, hosts * on_a_host, sum(free), singly, terms.physical)

    if machine.gpu is None or terms.cpu_jobs:
        cores = [max(room.cpu_milli, 0) // 1000 for room in rooms]
        yield count(NONE, machine.cpus, cores, takes_one=True)
    if machine.gpu is None:
        return
    if machine.milli == WHOLE:
        cards = [room.whole.bit_count() for room in rooms]
        yield count(machine.gpu, machine.gpus, cards, takes_one=_takes_one(partition, WHOLE))
    fraction = f"{machine.gpu}{FRACTION}"
    if machine.milli == EIGHTH or (terms.shares and fraction in fleet.prices):
        on_a_host = machine.gpus * (machine.milli // EIGHTH)
        eighths = [_eighths(room) for room in rooms]
        yield count(fraction, on_a_host, eighths, takes_one=_takes_one(partition, EIGHTH))


def _eighths(room: Room) -> int:
    of_split_cards = sum(max(left, 0) // EIGHTH for left in room.split.values())
    return room.whole.bit_count() * (room.size // EIGHTH) + of_split_cards


def _portions(room: Room, partition: Partition, on_a_host: int) -> int:
    """For how many jobs the room has cores and memory, if each takes its part of a host's."""
    machine = partition.machine
    by_cores = room.cpu_milli // max(machine.cpus * 1000 // on_a_host, 1)
    by_memory = room.memory_mib // max(machine.memory_mib // on_a_host, 1)
    return max(min(by_cores, by_memory), 0)


def _takes_one(partition: Partition, milli: int) -> bool:
    gpu = partition.machine.gpu or NONE
    generation = GENERATIONS.get(gpu)
    shape = generation.default_shapes.get(1) if generation else None
    if generation and shape is None:
        return False
    rules = Rules(host_gpus=partition.machine.gpus, within=None)
    return rules.hosts_for(Ask(gpu, 1, milli, shape), partition) == 1
