"""However an org fills the queue or the calendar, a request costs the others little."""

import random
from itertools import count

import msgspec
import pytest

from fleets import DAY, HOUR, block, fleet, since_start
from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB
from podyard.messages import api
from podyard.messages import events as ev
from podyard_scheduler.placement.calendar import Claim
from podyard_scheduler.placement.host import PRESENT, Host
from podyard_scheduler.placement.room import Need, Room
from virtual_yard import VirtualYard
from work import Work

ONE_L4 = fleet(block("g6.xlarge", hosts=1))
BUDGET_S = 0.25
LARGEST_LABELS = {f"{n:02}" + "k" * 253: "v" * 255 for n in range(64)}

_numbers = count()


def queue(yard, requests, org="demo"):
    """Many submissions that the scheduler takes in one turn."""
    (ask,) = yard.cores[1].state.jobs.live[yard.submit(DAY, org=org)].submitted.asks
    ids = []
    for fields in requests:
        fields = {"gpu": "l4", "task": {"kind": "sleep", "seconds": 60}} | fields
        ids.append(f"job-{next(_numbers)}")
        request = convert(fields, api.SUBMIT.request)
        yard.write(ev.JobSubmitted(ids[-1], org, "admin", request, (ask,)))
    yard.tell()
    return ids


def cost_s(yard, endpoint, org="demo", **request):
    """What the scheduler spends on one request, by a stopwatch that counts its calls."""
    work = Work()
    yard.restart_scheduler(stopwatch=work.seconds)
    scheduler = yard.scheduler
    caller, asked = api.Caller(org, "admin", "admin"), convert(request, endpoint.request)
    with work.counting():
        try:
            reply = scheduler.handlers()[endpoint](caller, asked, yard.now)
            reply = next(reply) if endpoint in (api.BOOK, api.SUBMIT) else reply
        except PodyardError as refusal:
            reply = refusal
    return work.seconds(), reply


def all_pages(yard, **wanted):
    pages = [yard.ask(api.LIST, **wanted)]
    while pages[-1].next is not None:
        pages.append(yard.ask(api.LIST, **wanted, before=pages[-1].next))
    return pages


@pytest.mark.parametrize("unlike", ["priority", "memory_mib"])
def test_a_list_of_jobs_that_are_all_unlike_keeps_to_its_budget(unlike):
    yard = VirtualYard(ONE_L4)
    ids = queue(yard, [{unlike: 2000 - n} for n in range(2000)])
    took_s, page = cost_s(yard, api.LIST, limit=500)
    assert len(page.jobs) == 500
    assert took_s < BUDGET_S
    assert since_start(yard.job(ids[3]).expected_start) == 4 * HOUR


def test_a_pass_does_not_grow_with_the_priorities_of_an_org_that_cannot_pay():
    def pass_calls(jobs):
        yard = VirtualYard(fleet(block("g6.xlarge", hosts=2)), credit="4")
        queue(yard, [{"priority": n} for n in range(jobs)])
        yard.write(ev.CreditAdded("demo", 1, "more"))
        with Work().counting() as work:
            assert list(yard.cores[1].decide(yard.now)) == []
        return work.calls

    assert pass_calls(2000) < 1.5 * pass_calls(200)


def test_jobs_of_many_priorities_all_run_in_their_order():
    yard = VirtualYard(fleet(block("g6.xlarge", hosts=200)), credit="10000")
    yard.tell(ev.HostsDrained(hosts := tuple(f"lab/0/{n}" for n in range(200))))
    priorities = random.Random(0).sample(range(1, 1000), 300)
    ids = queue(yard, [{"priority": priority} for priority in priorities])
    by_priority = [job for _, job in sorted(zip(priorities, ids, strict=True), reverse=True)]

    yard.write(ev.HostsResumed(hosts))
    for event in yard.cores[1].decide(yard.now):
        yard.write(event)
    placed = [event.job for event in yard.events if isinstance(event, ev.JobPlaced)]
    assert placed == by_priority[:200]


def test_a_job_of_another_size_does_not_wait_behind_many_that_cannot_run():
    yard = VirtualYard(fleet(block(hosts=2)), credit="100000")
    yard.tell(ev.HostsDrained(("lab/0/1",)))
    for n in range(150):
        yard.submit(60, "h100:16", memory_mib=1000 + n, priority=n)
    assert yard.job(yard.submit(60, "h100")).state == "running"


def test_an_org_may_queue_only_so_many_kinds_of_job():
    yard = VirtualYard(ONE_L4)
    queue(yard, [{"memory_mib": 1 + n} for n in range(2501)])
    with pytest.raises(PodyardError, match="2,500 kinds") as refusal:
        yard.submit(60, memory_mib=9999)
    assert refusal.value.code == Code.QUEUE_FULL
    assert yard.submit(60, memory_mib=100)


def test_a_refusal_costs_little_however_many_gpus_it_names():
    yard, huge = VirtualYard(), {"shape": [2**31 - 1] * 2, "seed": 1}
    request = {"gpu": [f"any:{n},l4:0.{n}5" for n in range(1, 13)]}
    request["task"] = {"kind": "matmul", "a": huge, "b": huge}
    took_s, refusal = cost_s(yard, api.SUBMIT, **request)
    assert (refusal.code, took_s < BUDGET_S) == (Code.OUT_OF_MEMORY, True)
    request["gpu"].append("t4")
    assert "up to 24 GPUs" in cost_s(yard, api.SUBMIT, **request)[1].message


def test_the_room_in_a_window_is_the_least_of_the_room_at_each_moment():
    for seed in range(300):
        chance, host = random.Random(seed), Host(0, Room(1000, 0b1111, {}, 4000, 4000))
        seats = []
        for n in range(chance.randrange(25)):
            start, length = chance.randrange(-1, 20), chance.randint(1, 8)
            start = PRESENT if n < 3 else start
            end = length if n < 3 else start + length
            need = Need(1, chance.choice([0, 125, 500]), chance.randrange(900), 1)
            if found := list(host.room_during(start, end).seats(need)):
                seats.append((start, end, seat := chance.choice(found)))
                if n < 3:
                    host.occupants[str(n)] = end, seat
                    host.room.take(seat)
                else:
                    host.bookings.book(str(n), Claim(start, end, seat))

        start = chance.randrange(20)
        end = start + chance.randint(1, 12)
        room = host.room_during(start, end)
        moments = [
            [s for since, until, s in seats if since <= at < until] for at in range(start, end)
        ]
        assert room.cpu_milli == 4000 - max(sum(s.cpu_milli for s in taken) for taken in moments)
        for device in (1, 2, 4, 8):
            used = (sum(s.share or 1000 for s in taken if s.devices == device) for taken in moments)
            assert room.left(device) == 1000 - max(used), seed


def test_a_pass_costs_little_beside_many_bookings_at_once():
    yard = VirtualYard(fleet(block("g6.xlarge", hosts=1, shares=True)), credit="1000000")
    for n in range(300):
        yard.book("l4:0.001", HOUR + 60 * n, 10 * DAY)
    for n in range(30):
        yard.submit(60, f"l4:0.{800 + n}", limit_s=DAY)
    yard.write(ev.CreditAdded("demo", 1, "more"))
    with Work().counting() as work:
        assert list(yard.cores[1].decide(yard.now)) == []
    assert work.seconds() < BUDGET_S / 10


def test_pages_are_bounded_in_bytes_and_leave_nothing_out():
    yard = VirtualYard(ONE_L4)
    ids = queue(yard, [{"labels": LARGEST_LABELS}] * 270)
    for job in ids[::2]:
        yard.ask(api.STOP, id=job)
    pages = all_pages(yard, limit=300)
    assert [job.id for page in pages for job in page.jobs][:270] == ids[::-1]
    assert max(len(msgspec.json.encode(page)) for page in pages) < 5 * MIB

    first = yard.ask(api.GET_MANY, ids=ids[:200])
    rest = yard.ask(api.GET_MANY, ids=ids[first.next : 200])
    assert ([job.id for job in first.jobs + rest.jobs], rest.next) == (ids[:200], None)


@pytest.mark.parametrize(
    "wanted", [{"name": "Rare"}, {"labels": {"all": "", "rare": ""}}, {"state": "queued"}, {}]
)
def test_a_search_that_is_cut_short_goes_on_where_it_stopped(wanted, monkeypatch):
    monkeypatch.setattr("podyard_scheduler.views.pages._MAX_TESTS", 14)
    yard, chance = VirtualYard(ONE_L4), random.Random(0)
    yard.add_org("other")
    rare, common = (
        {"name": "a rare one", "labels": {"all": "", "rare": ""}},
        {"name": "x", "labels": {"all": ""}},
    )
    for org in ("demo", "other", "demo"):
        for job in queue(yard, chance.choices([rare, common], [1, 15], k=60), org):
            if chance.random() < 0.5:
                yard.ask(api.STOP, org, id=job)
    submitted = [e for e in reversed(yard.events) if isinstance(e, ev.JobSubmitted)]
    asked = convert(wanted, api.LIST.request)
    expected = [
        event.job
        for event in submitted
        if event.org == "demo"
        and asked.matches(yard.job(event.job).state, event.user, event.request)
    ]
    pages = all_pages(yard, **wanted)
    assert [job.id for page in pages for job in page.jobs] == expected
    assert len(pages) > 3


@pytest.mark.parametrize(
    ("gpu", "for_s"),
    [
        ("h100:8", HOUR),
        pytest.param("h100:8", 300 * DAY, marks=pytest.mark.heavy),
        pytest.param("h100:16", HOUR, marks=pytest.mark.heavy),
    ],
)
def test_a_clash_with_ten_times_the_bookings_costs_at_most_ten_times_as_much(gpu, for_s):
    yard = VirtualYard(fleet(block(hosts=int(gpu[5:]) // 8)), credit="1000000")
    yard.add_org("other", "1000000")
    costs = []
    for first, last in ((1, 100), (101, 1000)):
        for hour in range(first, last + 1):
            yard.book(gpu, hour * HOUR, HOUR)
        cost_s(yard, api.BOOK, "other", gpu=gpu, start="+1h", for_s=for_s)
        took_s, refusal = cost_s(yard, api.BOOK, "other", gpu=gpu, start="+1h", for_s=for_s)
        assert "The earliest free window is from" in refusal.message
        costs.append(took_s)
    assert costs[1] <= 10 * costs[0]
    assert costs[1] < BUDGET_S


def test_the_window_that_a_clash_suggests_is_the_first_that_can_be_booked():
    for seed in range(20):
        chance, yard = random.Random(seed), VirtualYard(fleet(block(hosts=2)), credit="1000000")

        def is_free(gpu, hour, hours, yard=yard):
            try:
                yard.ask(api.STOP_BOOKING, id=yard.book(gpu, hour * HOUR, hours * HOUR).id)
            except PodyardError as refusal:
                return refusal.message
            return True

        for _ in range(25):
            wanted = (
                f"h100:{chance.choice([1, 2, 4, 8])}",
                chance.randint(1, 20),
                chance.randint(1, 4),
            )
            if is_free(*wanted) is True:
                yard.book(wanted[0], wanted[1] * HOUR, wanted[2] * HOUR)
        gpu, hours = f"h100:{chance.choice([4, 8, 16])}", chance.randint(2, 6)
        first = next(hour for hour in count(2) if is_free(gpu, hour, hours) is True)
        if first > 2:
            start = yard.book(gpu, first * HOUR, hours * HOUR)
            yard.ask(api.STOP_BOOKING, id=start.id)
            hint = is_free(gpu, 2, hours).partition("window is from ")[2].partition(" to ")[0]
            assert yard.ask(api.BOOK, gpu=gpu, start=hint, for_s=hours * HOUR).start == start.start


def test_a_map_of_booked_hosts_comes_in_pages():
    yard = VirtualYard(fleet(block("g6.xlarge", hosts=100)), credit="1000000")
    for hour in range(1, 121):
        yard.book("l4:100", hour * HOUR, HOUR)
    took_s, page = cost_s(yard, api.HOSTS)
    assert took_s < BUDGET_S
    assert (len(page.hosts), page.total) == (page.next, 100)
    assert yard.ask(api.HOSTS, offset=page.next).hosts[0].name == f"lab/0/{page.next}"


def test_one_request_stops_every_job_with_a_label_and_none_starts_meanwhile():
    yard = VirtualYard(fleet(block("g6.xlarge", hosts=3)))
    yard.add_org("other")
    sweep = [yard.submit(60, labels={"run": "a", "n": str(n)}) for n in range(30)]
    spared = yard.submit(60, labels={"run": "b"})
    theirs = yard.submit(60, org="other", labels={"run": "a"})

    assert yard.ask(api.STOP_MANY, labels={"run": "a"}).jobs == 30
    jobs = [yard.job(job) for job in sweep]
    assert {(job.state, job.reason) for job in jobs} == {("stopped", "Stopped by admin.")}
    assert sum(job.attempts for job in jobs) == 3
    assert (yard.job(spared).state, yard.job(theirs, "other").state) == ("running", "running")
    assert yard.ask(api.STOP_MANY, labels={"run": "a"}).jobs == 0


def test_an_order_to_stop_outlasts_a_restart_and_spares_later_jobs():
    yard = VirtualYard(ONE_L4)
    ids = queue(yard, [{"labels": {"run": "a"}}] * 5)
    yard.write(ev.StopOrdered("demo", {"run": "a"}, "Stopped."))
    yard.write(next(yard.cores[1].decide(yard.now)))
    yard.restart_scheduler()
    later = yard.submit(60, labels={"run": "a"})
    assert [yard.job(job).state for job in [*ids, later]] == ["stopped"] * 5 + ["queued"]


def test_a_gang_past_the_stated_size_is_refused():
    yard = VirtualYard(fleet(block("g6.xlarge", hosts=17_000)), credit="1000000")
    with pytest.raises(PodyardError, match=r"16,384 hosts.*l4:16384") as refusal:
        yard.submit(1, "l4:17000")
    assert refusal.value.code == Code.NEVER_FITS


@pytest.mark.parametrize(
    "when",
    [
        {"start": "0001-01-01 00:00", "for_s": 60},
        {"start": "+99999999999d", "for_s": 60},
        {"start": "now", "end": "+99999999999d"},
        {"start": "now", "end": "9999-12-31T23:59-12:00"},
    ],
)
def test_a_booking_at_the_edge_of_the_calendar_is_bad_input(when):
    with pytest.raises(PodyardError) as refusal:
        VirtualYard(ONE_L4).ask(api.BOOK, gpu="l4", **when)
    assert refusal.value.code == Code.BAD_REQUEST


@pytest.mark.parametrize(
    ("x", "w", "padding"),
    [((0, 1, 1, 1), (1, 1, 1, 1), 2**31 - 1), ((0, 2**31 - 1, 2**31 - 1, 1), (1, 1, 1, 1), 0)],
)
def test_an_empty_array_with_enormous_other_sizes_is_bad_input(x, w, padding):
    task = {"kind": "conv2d", "x": {"shape": x, "seed": 1}, "w": {"shape": w, "seed": 2}}
    yard = VirtualYard(ONE_L4)
    yard.tell(ev.HostsDrained(("lab/0/0",)))
    with pytest.raises(PodyardError) as refusal:
        yard.ask(api.SUBMIT, gpu="l4", task=task | {"padding": padding})
    assert refusal.value.code == Code.BAD_SHAPE
