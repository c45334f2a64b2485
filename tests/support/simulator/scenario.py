"""What tenants and the operator do during a storm, and what must hold once it has passed."""

from collections import Counter

from podyard.base.errors import PodyardError
from podyard.base.money import TICKS_PER_CENT
from podyard.base.units import to_datetime
from podyard.messages import api
from podyard.messages import events as ev
from simulator.world import World
from simulator.yard import Yard

_CREDIT_CENTS = {"rich": 100_000, "poor": 12, "lean": 5}
_TOP_UPS = 8
"""Of a cent each, to `lean`. Its instance never has much time left, so each renews it at once."""
_GPUS = ["l4", "l4", "l4:0.5", "h100:4", "h100:8", ["h100:8", "l4"], "h100:16", "v5litepod-8"]
_JOBS = 14
_STORM_S = 50
_CALM_S = 3600


def simulate(seed, *, faults=True, unfenced=()):
    """Run one seed, and return a count of what was written. A failure names the seed."""
    world = World(seed, unfenced)
    try:
        _Scenario(world).play(faults)
    except Exception as failure:
        failure.add_note(f"To repeat it: PODYARD_SEED={seed} pytest tests/test_simulation.py")
        raise
    return world.written


class _Scenario:
    def __init__(self, world):
        self._world, self._yard, self._chance = world, Yard(world), world.chance
        self._jobs, self._arrays = [], []
        self._busy = 0
        self._last_refusal = None

    def play(self, faults):
        world = self._world
        world.stormy = faults
        world.start(self._yard.storm())
        for org in _CREDIT_CENTS:
            self._begin(self._tenant(org))
        self._begin(self._drain())
        world.run(_STORM_S)
        world.stormy = False
        done = world.run(_CALM_S, lambda: not self._busy)
        assert done, f"work is left after the faults stopped: {self._last_refusal}"
        world.run(20)
        self._begin(self._take_stock())
        assert world.run(60, lambda: not self._busy), "the yard does not answer"
        self._yard.check_reloads()

    def _begin(self, actor):
        def counted():
            yield from actor
            self._busy -= 1

        self._busy += 1
        self._world.start(counted())

    def _until_granted(self, endpoint, org=None, **fields):
        """A stale leader may refuse what the true one would not."""
        while isinstance(reply := (yield from self._yard.ask(endpoint, org, **fields)), Exception):
            self._last_refusal = reply
            yield 1
        return reply

    def _tenant(self, org):
        yield from self._until_granted(api.ADD_ORG, org, user="admin", role="admin", public_key=org)
        yield from self._until_granted(api.ADD_CREDIT, org, cents=_CREDIT_CENTS[org], key="first")
        if org == "lean":
            self._begin(self._group(org, self._top_ups(org)))
            return
        for number in range(_JOBS // 2):
            self._begin(self._job(org, f"job-{number}", _STORM_S * 0.8))
        self._begin(self._debits(org))
        if org == "rich":
            self._begin(self._booking(org))
            self._begin(self._sweep_and_chain(org))
            self._begin(self._quota(org))
            self._begin(self._group(org, self._grouped_job(org)))

    def _pause(self, most_s=_STORM_S / 2):
        return self._chance.uniform(0, most_s)

    def _drain(self):
        yield self._pause()
        hosts, force = (
            [self._chance.choice(["small/0/0", "large/0/1"])],
            self._chance.random() < 0.7,
        )
        yield from self._until_granted(api.DRAIN, patterns=hosts, force=force)
        yield self._pause()
        yield from self._until_granted(api.RESUME, patterns=hosts)
        yield 2 * _STORM_S  # A delayed copy of the drain may land after that.
        yield from self._yard.ask(api.RESUME, patterns=hosts)

    def _booking(self, org):
        yield self._pause()
        start = to_datetime(round(self._world.now + 10 + self._pause())).isoformat()
        gpu = self._chance.choice(["l4", "h100:8"])
        booking = yield from self._yard.ask(api.BOOK, org, gpu=gpu, start=start, for_s=60, key="b")
        if isinstance(booking, PodyardError):
            return
        self._begin(self._job(org, "booked", 10, gpu=gpu, booking=booking.id))
        if self._chance.random() < 0.4:
            yield self._pause(80)  # Before its start, or while it runs.
            yield from self._until_granted(api.STOP_BOOKING, org, id=booking.id)
        yield from self._refunds(booking.id)
        yield 120

    def _quota(self, org):
        yield self._pause()
        most = self._chance.choice([8, 17, 30])
        yield from self._until_granted(api.SET_ORG_QUOTA, org, devices={"all": most})
        yield self._pause()
        yield from self._until_granted(api.SET_ORG_QUOTA, org, devices={"all": None})
        yield 2 * _STORM_S  # A delayed copy of the first may land after that.
        yield from self._yard.ask(api.SET_ORG_QUOTA, org, devices={"all": None})

    def _sweep_and_chain(self, org):
        """The sweep fills the fleet, so the other jobs and the booking preempt it."""
        chance = self._chance
        yield self._pause(5)
        request = {
            "gpu": chance.choice(["l4", "h100:8"]),
            "array": chance.choice(["0-3", "0-4%2"]),
            "preemptible": chance.random() < 0.8,
            "task": {"kind": "sleep", "seconds": chance.choice([1, 12])},
        }
        array = yield from self._yard.ask(api.SUBMIT, org, key="sweep", **request)
        if isinstance(array, PodyardError):
            return
        awaited = chance.choice([array.id, f"{array.id}_3"])
        self._begin(self._job(org, "next", 5, **{chance.choice(["after", "after_any"]): [awaited]}))
        if chance.random() < 0.3:
            yield self._pause()
            yield from self._until_granted(api.STOP, org, id=chance.choice([array.id, awaited]))
        while not array.settled:
            yield 3
            array = yield from self._until_granted(api.GET, org, id=array.id)
        self._arrays.append(array)

    def _debits(self, org):
        """They race with placements, and some are more than `poor` has free."""
        for number in range(3):
            yield self._pause(15)
            cents = self._chance.randint(1, 4)
            yield from self._yard.ask(api.DEBIT, org, cents=cents, reason="r", key=str(number))

    def _refunds(self, some_id):
        for key in range(self._chance.choice([0, 0, 1, 2])):
            yield from self._yard.ask(api.REFUND, id=some_id, key=str(key))

    def _group(self, org, meanwhile):
        def call(method, path, **body):
            request = {"method": method, "path": path, "body": body, "key": method + path}
            return self._until_granted(api.COMPUTE, org, **request)

        groups = "zones/lab-a/instanceGroupManagers"
        machine = {"machineType": "g6.xlarge"}
        yield from call("POST", "global/instanceTemplates", name="t", properties=machine)
        template = "global/instanceTemplates/t"
        yield from call("POST", groups, name="g", instanceTemplate=template, targetSize=1)
        yield from meanwhile
        yield from call("DELETE", f"{groups}/g")
        yield 30

    def _grouped_job(self, org):
        self._begin(self._job(org, "grouped", 10, gpu="l4", group="g"))
        yield 15 + self._pause()

    def _top_ups(self, org):
        for number in range(_TOP_UPS):
            yield self._pause(10)
            yield from self._until_granted(api.ADD_CREDIT, org, cents=1, key=f"more-{number}")

    def _job(self, org, key, within_s, **fields):
        chance = self._chance
        yield self._pause(within_s)
        run_s = chance.choice([0, 1, 5, 20])
        request = {
            "gpu": chance.choice(_GPUS) if org == "rich" else "l4",
            "limit_s": chance.choice([None, 4, 30]),
            "task": {"kind": "sleep", "seconds": run_s},
            "preemptible": chance.random() < 0.2,
        }
        job = yield from self._yard.ask(api.SUBMIT, org, key=key, **request | fields)
        if isinstance(job, PodyardError):
            return
        if chance.random() < 0.3:  # About when it ends, so that the two race.
            yield max(0, chance.gauss(run_s, 0.5))
            yield from self._until_granted(api.STOP, org, id=job.id)
        elif chance.random() < 0.4:  # This races with its limit.
            yield self._pause(5)
            yield from self._yard.ask(api.EXTEND, org, id=job.id, by_s=10, key="more")
        elif chance.random() < 0.2:
            yield from self._yard.ask(api.BUMP, id=job.id)
        while not job.settled:
            yield 3
            job = yield from self._until_granted(api.GET, org, id=job.id)
        self._jobs.append(job)
        yield from self._refunds(job.id)

    def _take_stock(self):
        events = [event for entry in self._world.entries for event in entry.events]
        assert not self._world.audit.unsettled()
        for job in self._jobs:
            assert job == (yield from self._yard.ask(api.GET, job.org, id=job.id))
            about = [event for event in events if getattr(event, "job", None) == job.id]
            assert job.charge_ticks == sum(e.ticks for e in about if isinstance(e, ev.JobCharged))
            assert job.certified == any(isinstance(e, ev.AttemptClosed) and e.ran for e in about)
        for array in self._arrays:
            jobs = (yield from self._yard.ask(api.LIST, array.org, array=array.id)).jobs
            assert array.states == Counter(job.state for job in jobs)
            assert array.charge_ticks == sum(job.charge_ticks for job in jobs)
        for org, cents in _CREDIT_CENTS.items():
            balance = yield from self._yard.ask(api.BALANCE, org)
            assert balance.held_ticks == 0
            assert balance.balance_ticks == self._world.audit.balance_ticks(org) >= 0
            given = (cents + _TOP_UPS * (org == "lean")) * TICKS_PER_CENT
            given -= sum(e.ticks for e in events if type(e) is ev.CreditDebited and e.org == org)
            assert balance.balance_ticks + balance.spent_ticks == given
        instances = (yield from self._yard.ask(api.LIST, "lean", instances=True)).jobs
        spent = (yield from self._yard.ask(api.BALANCE, "lean")).spent_ticks
        assert sum(job.charge_ticks for job in instances) == spent
        for pool in (yield from self._yard.ask(api.POOLS, "rich")).pools:
            assert pool.free == pool.total, f"{pool.gpu} is not whole again"
