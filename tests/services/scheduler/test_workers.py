"""Workers that differ in what they can do, and that come and go."""

import random
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from fleets import HOUR, block, fleet, since_start
from podyard.base.errors import PodyardError
from podyard.base.units import GIB, MIB
from podyard.domain import assignment
from podyard.domain.roster import Roster
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.facts import Enrolment
from podyard.messages.reasons import ReasonCode
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.placement.stock import Stock
from podyard_scheduler.planning.dispatch import Dispatcher
from podyard_scheduler.planning.mix import Mix
from podyard_scheduler.planning.policies import FairShare
from virtual_yard import SOFTWARE, START, WORKER, SleepingWorker, VirtualYard

FLAW = "There is no bubblewrap."
COMMAND = {"kind": "command", "argv": ["true"]}
ON_EACH_HOST = {**COMMAND, "each_host": True}


def matmul(size):
    array = {"shape": [size, size], "seed": 1}
    return {"kind": "matmul", "a": array, "b": array}


KERNEL = matmul(8192)
TASKS = pytest.mark.parametrize("task", [COMMAND, KERNEL], ids=["command", "kernel"])


class IdleWorker(SleepingWorker):
    """Jobs stay where they are placed."""

    def receive(self, data):
        pass


def enrol(yard, name, *serves):
    yard.tell(ev.WorkerEnrolled(name, Enrolment(IdleWorker.signer.public_key, SOFTWARE, serves)))


def with_weak_worker(blocks, *serves):
    """The weak worker has no sandbox and little memory. An able one serves the other hosts."""
    yard = VirtualYard(fleet(blocks), "10000000", IdleWorker)
    enrol(yard, "weak", *serves)
    yard.tell(ev.WorkerJoined("weak", "1", 512 * MIB, FLAW))
    return yard


def submit(yard, task, gpu="h100:8", **fields):
    return yard.ask(api.SUBMIT, gpu=gpu, task=task, **{"limit_s": HOUR, **fields})


def plan_of(yard):
    return yard.scheduler.planning.plan


@TASKS
def test_a_job_goes_and_is_promised_only_where_it_can_run(task):
    yard = with_weak_worker(block(hosts=2), "lab/0/0")
    first, second, third = (submit(yard, task) for _ in range(3))
    assert first.hosts == ["lab/0/1"]
    assert (second.reason_code, since_start(second.expected_start)) == ("devices", HOUR)
    assert "Only some hosts have a worker with" in second.reason
    assert since_start(yard.job(third.id).expected_start) == 2 * HOUR
    assert yard.job(yard.submit(1, "h100:8", limit_s=9 * HOUR)).hosts == ["lab/0/0"]


@TASKS
def test_a_job_whose_able_workers_are_down_waits_and_says_why(task):
    yard = with_weak_worker(block(hosts=2), "lab/0/0")
    yard.tell(ev.WorkerLost(WORKER, "first"))
    job = submit(yard, task)
    assert (job.state, job.reason_code, job.expected_start) == ("queued", "no_able_worker", None)
    yard.tell(ev.WorkerJoined("weak", "2", 16 * GIB))
    assert (yard.job(job.id).hosts, yard.job(job.id).reason_code) == (["lab/0/0"], "starting")


@TASKS
def test_a_queued_job_keeps_off_a_weak_worker_that_joins_later(task):
    yard = VirtualYard(fleet(block(hosts=2)), "10000000", IdleWorker)
    enrol(yard, "weak", "lab/0/0")
    jobs = [submit(yard, task) for _ in range(3)]
    yard.tell(ev.WorkerJoined("weak", "1", 512 * MIB, FLAW))
    assert [yard.job(job.id).hosts for job in jobs] == [["lab/0/1"], [], []]


@pytest.mark.parametrize(("task", "code"), [(COMMAND, "no_sandbox"), (KERNEL, "out_of_memory")])
def test_only_the_workers_of_fitting_hosts_decide_a_refusal(task, code):
    yard = with_weak_worker(block(hosts=1) + block(name="far", zone="lab-b", hosts=1), "lab")
    booking = yard.book("h100:8", HOUR, HOUR, zone="lab-a").id
    for where in ({"zone": "lab-a"}, {"booking": booking}):
        with pytest.raises(PodyardError) as refusal:
            submit(yard, task, **where)
        assert refusal.value.code == code
    yard.tell(ev.WorkerLost("weak", "1"))
    assert submit(yard, task).hosts == ["far/0/0"]


@TASKS
@pytest.mark.parametrize(
    ("blocks", "gpu", "weak", "lead"),
    [
        (block(hosts=2, sub_blocks=2), "h100:16", ["lab/0", "lab/1/0"], "lab/1/1"),
        (block(hosts=3), "h100:16", ["lab/0/[01]"], "lab/0/2"),
        (block("v5e", topology="8x8"), "v5litepod-16", ["lab/0/[0-6]"], "lab/0/7"),
        (block("v5p", topology="4x4x8"), "v5p-128", ["lab/0", "lab/1/0"], "lab/1/1"),
    ],
    ids=["another sub-block", "another host", "a box", "a cube"],
)
def test_a_gang_is_led_by_an_able_worker(task, blocks, gpu, weak, lead):
    hosts = submit(with_weak_worker(blocks, *weak), task, gpu).hosts
    assert hosts[0] == lead
    assert len(set(hosts)) == len(hosts) > 1


def test_a_command_on_each_host_needs_every_worker():
    yard = with_weak_worker(block(hosts=3), "lab/0/0")
    assert submit(yard, ON_EACH_HOST, "h100:16").hosts == ["lab/0/1", "lab/0/2"]
    with pytest.raises(PodyardError, match=f"lab/0/0.*weak.*{FLAW}"):
        submit(yard, ON_EACH_HOST, "h100:24")


@TASKS
def test_a_booking_s_jobs_keep_to_its_able_hosts(task):
    yard = with_weak_worker(block(hosts=2), "lab/0/0")
    booking = yard.book("h100:16", 0, 2 * HOUR).id
    assert [submit(yard, task, booking=booking).hosts for _ in range(2)] == [["lab/0/1"], []]


@TASKS
def test_a_group_s_jobs_keep_to_its_able_hosts(task):
    yard = VirtualYard(fleet(block(hosts=2)), "10000000")
    yard.cores[0].apply = lambda event, at: None  # This test speaks for capacity.
    yard.tell(ev.GroupDeclared("demo", "g", "p5.48xlarge", 2))
    for number in range(2):
        yard.tell(ev.InstanceRequested(f"job-{number}", "demo", "admin", "g", "g-x", ("lab",)))
    yard.cores.pop()  # Its worker runs nothing but sleeps.
    enrol(yard, "weak", "lab/0/0")
    yard.tell(ev.WorkerJoined("weak", "1", 512 * MIB, FLAW))
    jobs = [submit(yard, task, group="g") for _ in range(2)]
    assert [job.hosts for job in jobs] == [["lab/0/1"], []]
    assert yard.job(yard.submit(1, "h100:8", group="g")).hosts == ["lab/0/0"]


def test_jobs_that_the_same_workers_can_run_share_a_line():
    yard = with_weak_worker(block(hosts=2), "lab/0/0")
    yard.ask(api.DRAIN, patterns=["lab"])
    for size in (8, 9, 8192, 8193):
        submit(yard, matmul(size))
    yard.submit(1, "h100:8")
    assert len(plan_of(yard).planner.queue.lines) == 2
    yard.tell(ev.WorkerRemoved("weak"))
    assert len(plan_of(yard).planner.queue.lines) == 1


def test_a_worker_that_joins_touches_its_own_hosts_alone(monkeypatch):
    yard, added = VirtualYard(fleet(block(hosts=50))), []
    for number in range(50):
        enrol(yard, f"rack-{number}", f"lab/0/{number}")
    add = Stock.add
    monkeypatch.setattr(
        Stock, "add", lambda self, host, **how: added.append(host.index) or add(self, host, **how)
    )
    yard.tell(ev.WorkerJoined("rack-7", "1", GIB))
    assert added == [7]


def test_a_glob_is_tried_once_and_only_on_hosts_that_begin_like_it(monkeypatch):
    yard, tried = VirtualYard(fleet(block(hosts=2, sub_blocks=30))), []
    roster, matching = Roster(yard.cores[1].state.roster.fleet), assignment.matching_hosts
    monkeypatch.setattr(
        assignment,
        "matching_hosts",
        lambda hosts, glob: tried.extend(hosts) or matching(hosts, glob),
    )
    for number in range(30):
        roster.apply(ev.WorkerEnrolled(f"w{number}", Enrolment("", "", (f"lab/{number}/*",))))
        assert len(roster.assignment()) == 2 * (number + 1)
    assert len(tried) == 60


@pytest.mark.parametrize("glob", ["lab", "la", "lab/1", "lab/1/1", "lab/1*", "*/1", "l?b/[12]", ""])
def test_the_index_finds_what_a_glob_matches(glob):
    yard = VirtualYard(fleet(block(hosts=12, sub_blocks=12), block(name="lab-2", hosts=2)))
    hosts = yard.cores[1].state.roster.hosts
    assert list(hosts.matching(glob)) == [
        h for h in hosts.names if assignment.host_matches(h, glob)
    ]


def picture(plan):
    def of_hosts(hosts):
        return {i: (h.room, h.occupants, h.bookings, h.abilities) for i, h in hosts.items()}

    stocks = {
        place: (of_hosts(s.hosts), of_hosts(s.withheld), s.vacant, set(s.workforce.abilities))
        for place, s in plan.timeline.stocks.items()
        if s.hosts or s.withheld
    }
    choices = {job: ticket.choices for job, ticket in plan.tickets.items()}
    return stocks, choices, plan.timeline._workers


def rebuilt(yard):
    scheduler = yard.cores[1]
    state = msgspec.json.decode(msgspec.json.encode(scheduler.state), type=scheduler.state_type)
    offers = plan_of(yard).offers
    return Dispatcher(state, offers, Mix(offers.layout), Quotas(state), FairShare, lambda: 0)


@pytest.mark.parametrize("seed", range(8))
def test_a_plan_that_follows_the_roster_equals_one_built_anew(seed):
    yard = VirtualYard(fleet(block(hosts=3, sub_blocks=2, shares=True)), "10000000", IdleWorker)
    draw, roster, jobs, bookings = random.Random(seed), yard.cores[1].state.roster, [], [None]
    for step in range(150):
        name, host = f"rack-{draw.randrange(3)}", draw.choice(roster.hosts.names)
        gpu = draw.choice(["h100:0.5", "h100:4", "h100:8", "h100:16"])
        worker, action, before = roster.workers.get(name), draw.randrange(12), len(yard.events)
        with suppress(PodyardError):
            if action < 3 and not worker:
                enrol(yard, name, *draw.choice([[], [host], [host[:-2]]]))
            elif action < 2:
                memory, flaw = draw.choice([512 * MIB, GIB, 16 * GIB]), draw.choice([None, FLAW])
                yard.tell(ev.WorkerJoined(name, str(step), memory, flaw))
            elif action == 2:
                gone = draw.choice([ev.WorkerLost, ev.WorkerLeaving])(
                    name, worker.incarnation or ""
                )
                yard.tell(draw.choice([gone, gone, ev.WorkerRemoved(name)]))
            elif action == 3:
                yard.ask(api.DRAIN, patterns=[host])
            elif action == 4:
                yard.ask(api.RESUME, patterns=[host[:-2]])
            elif action == 5:
                bookings.append(yard.book(gpu, yard.now - START + draw.choice([0, 600]), 900).id)
            elif action < 9 and jobs:
                yard.ask(api.STOP, id=jobs.pop(0))
            else:
                task = draw.choice([COMMAND, ON_EACH_HOST, KERNEL])
                booking = draw.choice([None, bookings[-1]])
                jobs.append(submit(yard, task, gpu, limit_s=300, booking=booking).id)
        for event in yard.events[before:]:
            if isinstance(event, ev.JobPlaced):
                task = yard.cores[1].state.jobs.live[event.job].submitted.request.task
                ranks = event.grant.instances[: None if getattr(task, "each_host", False) else 1]
                for able in (roster.abilities_of(rank.worker) for rank in ranks):
                    assert able.sandbox if task.kind == "command" else able.memory_bytes >= GIB
        yard.advance(draw.choice([0, 60]))
        assert picture(plan_of(yard)) == picture(rebuilt(yard)), step


def test_a_waiting_job_has_a_code():
    yard = VirtualYard(fleet(block(hosts=1)))
    booking = yard.book("h100:8", 2 * HOUR, HOUR).id
    jobs = {
        None: yard.submit(600, "h100:4", limit_s=HOUR),
        "devices": yard.submit(60, "h100:8", limit_s=60),
        "ahead": yard.submit(60, "h100", limit_s=HOUR + 600),
        "booking_not_begun": yard.submit(60, None, booking=booking),
    }
    assert [yard.job(job).reason_code for job in jobs.values()] == list(jobs)
    yard.ask(api.DRAIN, patterns=["lab"])
    assert yard.job(jobs["devices"]).reason_code == "hosts_down"


def test_every_code_is_in_the_manual():
    pages = (Path(__file__).parents[3] / "docs").glob("*.md")
    manual = "".join(page.read_text() for page in pages)
    assert [code for code in ReasonCode if f"| `{code}` |" not in manual] == []
