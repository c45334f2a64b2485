"""How the cost of a scheduling decision grows with the fleet, the queue, users and preemption.

A full fleet is kept in a steady state: as jobs end, others start, and new ones keep the queue at
its length. A decision is one job's way through the core: its arrival, its placing and its end. A
job that is preempted makes another when it is placed again.
"""

import random
import time
from collections import Counter
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from podyard.config.fleet_file import parse_fleet
from podyard_replay.driver import VirtualYard
from podyard_replay.traces.trace import Trace, TraceJob

_FACTOR = 10
_HOSTS_IN_A_SUB_BLOCK = 16
_ORGS = [f"org-{number}" for number in range(8)]
_MIX = {"h100:0.25": 6, "h100:0.5": 6, "h100": 48, "h100:2": 14, "h100:4": 12, "h100:8": 10}
_MIX |= {"h100:16": 3, "h100:32": 1}
_CARDS = {"h100:2": 5, "h100:4": 4, "h100:8": 1}
_TENTHS = {"h100:0.2": 5, "h100:0.4": 4, "h100:0.8": 1}
_ORDINARY_JOBS_A_HOST = 1.5
"""They then hold about a third of the base fleet, and preemptible jobs have the rest."""
_HOSTS_FACTOR = 7
"""That has room for ten times the preemptible jobs, beside the same ordinary ones."""
_FLEET = """
prices.h100.hourly = "9.95"
[[blocks]]
name = "hall"
zone = "zone-a"
machine = "p5.48xlarge"
hosts = {hosts}
sub_blocks = {sub_blocks}
shares = true
"""


class Preemption(NamedTuple):
    """The queue is of preemptible jobs. Ordinary ones come as others end, and preempt them."""

    ordinary: int
    in_tenths: bool = False
    times_as_long: int = 1


class Load(NamedTuple):
    hosts: int
    queue: int
    users: int
    """In each org."""
    preemption: Preemption | None = None


class Case(Struct):
    name: str
    hosts: int
    queue: int
    users: int
    preemptible: int
    """How many such jobs were running, on average."""
    preemptions: int
    decision_us: float
    ratio: float
    """To its base case: the median of the rounds' own ratios."""


class _SteadyState:
    def __init__(self, load: Load, policy: str, warm_up: int) -> None:
        self._load = load
        sub_blocks = load.hosts // _HOSTS_IN_A_SUB_BLOCK
        text = _FLEET.format(hosts=_HOSTS_IN_A_SUB_BLOCK, sub_blocks=sub_blocks)
        orgs = Trace("", [TraceJob("", 0, 1, org=org) for org in _ORGS])
        self._yard = VirtualYard(orgs, parse_fleet(text, "the benchmark's fleet"), policy)
        # Users are drawn apart, so that their number does not change the jobs.
        self._random, self._random_users = random.Random(0), random.Random(1)
        self._now = 0.0
        self._queued, self._running = Counter[bool](), Counter[bool]()
        """By whether they are preemptible."""
        self.preemptions = 0
        while self._pass():
            pass
        self.seconds_per_decision(2 * load.hosts + warm_up)
        self.preemptions = 0

    @property
    def preemptible(self) -> int:
        return self._running[True]

    def seconds_per_decision(self, decisions: int) -> float:
        made, began = 0, time.process_time()
        while made < decisions:
            self._now = min(self._yard.next_end(), self._yard.deadline(self._now))
            for run in self._yard.release(self._now):
                self._running[run.job.preemptible] -= 1
                self._queued[True] += run.preempted
                self.preemptions += run.preempted
            made += self._pass()
        return (time.process_time() - began) / made

    def _pass(self) -> int:
        preemption = self._load.preemption
        self._fill_queue(self._load.queue, preemptible=preemption is not None)
        if preemption is None:
            return self._decide()
        # An ordinary job arrives once the room that the last one left has been taken.
        started = self._decide() if self._now else 0
        self._fill_queue(preemption.ordinary - self._running[False], preemptible=False)
        return started + self._decide()

    def _decide(self) -> int:
        started = self._yard.decide(self._now)
        for run in started:
            self._queued[run.job.preemptible] -= 1
            self._running[run.job.preemptible] += 1
        return len(started)

    def _fill_queue(self, length: int, *, preemptible: bool) -> None:
        while self._queued[preemptible] < length:
            self._yard.submit(self._job(preemptible), self._now)
            self._queued[preemptible] += 1

    def _job(self, preemptible: bool) -> TraceJob:
        draw = self._random
        seconds = min(86400, 10 + draw.lognormvariate(7, 1.2))
        mix = _MIX
        if preemptible and (preemption := self._load.preemption):
            mix = _TENTHS if preemption.in_tenths else _CARDS
            seconds *= preemption.times_as_long
        gpu = draw.choices(list(mix), list(mix.values()))[0]
        return TraceJob(
            id="",
            submit=self._now,
            duration=seconds,
            limit_s=round(seconds * draw.uniform(1.1, 4)),
            org=draw.choice(_ORGS),
            gpu=gpu,
            user=f"user-{self._random_users.randrange(self._load.users)}",
            preemptible=preemptible,
        )


def measure(
    policy: str, base: Load, rounds: int, decisions: int, progress: Callable[[int, int], None]
) -> list[Case]:
    """Two base cases, and those that have ten times as much of one thing, timed in turn."""
    hosts = -(-max(base.hosts, 1) // _HOSTS_IN_A_SUB_BLOCK) * _HOSTS_IN_A_SUB_BLOCK
    loads_and_bases = _loads_and_bases(base._replace(hosts=hosts))
    warm_up = 3 * base.queue  # By then a short queue has few jobs left of the kinds that fit gaps.
    states = {load: _SteadyState(load, policy, warm_up) for load, _ in loads_and_bases.values()}
    times, running = [], Counter[Load]()
    for done in range(rounds):
        progress(done, rounds)
        times.append({load: each.seconds_per_decision(decisions) for load, each in states.items()})
        running.update({load: each.preemptible for load, each in states.items()})
    return [
        Case(
            name=name,
            hosts=load.hosts,
            queue=load.queue,
            users=load.users * len(_ORGS),
            preemptible=round(running[load] / rounds),
            preemptions=states[load].preemptions,
            decision_us=round(median(each[load] for each in times) * 1e6, 1),
            ratio=round(median(each[load] / each[its_base] for each in times), 2),
        )
        for name, (load, its_base) in loads_and_bases.items()
    ]


def _loads_and_bases(base: Load) -> dict[str, tuple[Load, Load]]:
    hosts, long_queue = base.hosts, base.queue * _FACTOR
    preemption = Preemption(ordinary=round(hosts * _ORDINARY_JOBS_A_HOST))
    spare = base._replace(preemption=preemption)
    # They run ten times as long, so jobs end, and are preempted, as often as before.
    more = spare._replace(
        hosts=hosts * _HOSTS_FACTOR,
        queue=long_queue,
        preemption=preemption._replace(times_as_long=_FACTOR),
    )
    smaller = spare._replace(queue=long_queue, preemption=preemption._replace(in_tenths=True))
    return {
        "base": (base, base),
        "hosts x10": (base._replace(hosts=hosts * _FACTOR), base),
        "queue x10": (base._replace(queue=long_queue), base),
        "users x10": (base._replace(users=base.users * _FACTOR), base),
        "preemptible": (spare, spare),
        "preemptible x10": (more, spare),
        "in tenths": (smaller, spare),
    }
