"""Bookings, on the timeline and in the ledger."""

import pytest
from msgspec.structs import asdict

from fleets import HOUR, MINUTE, block, fleet, since_start
from podyard.base.errors import PodyardError
from podyard.messages import api
from podyard.messages import events as ev
from virtual_yard import VirtualYard


def yard_of(machine="p5.4xlarge", **settings):
    """It is 19:00 on 15 January 2027 in Sydney."""
    yard = VirtualYard(fleet(block(machine, **settings or {"hosts": 1})))
    yard.add_org("other")
    return yard


def refusal(call, *arguments, **fields):
    with pytest.raises(PodyardError) as caught:
        call(*arguments, **fields)
    return caught.value.code, caught.value.message


def test_a_booking_is_kept_from_others_jobs_and_bookings():
    yard = yard_of()
    yard.ask(api.BOOK, gpu="h100", start="19:30", end="21:30")
    long, short = (yard.submit(m * MINUTE, "h100", "other", limit_s=m * MINUTE) for m in (60, 20))
    assert yard.job(short, "other").state == "running"
    yard.advance(20 * MINUTE)
    waiting = yard.job(long, "other")
    assert "its limit of 1h would run into a booking" in waiting.reason
    assert since_start(waiting.expected_start) == 150 * MINUTE
    yard.ask(api.STOP, "other", id=long)

    def book(start):
        return yard.ask(api.BOOK, "other", gpu="h100", start=start, for_s=HOUR)

    code, message = refusal(book, "21:29")
    assert code == "not_free"
    assert message.endswith("from 2027-01-15 21:30+11:00 to 2027-01-15 22:30+11:00.")
    assert "is in the past" in refusal(book, "yesterday 21:30")[1]
    assert book("2027-01-15 21:30+11:00").state == "booked"


def test_a_booking_does_not_break_a_promise():
    yard = yard_of()
    for _ in range(2):
        yard.submit(HOUR, "h100", "other", limit_s=HOUR)
    yard.restart_scheduler()
    assert "from 2027-01-15 21:00+11:00 to" in refusal(yard.book, "h100", HOUR, HOUR)[1]


def test_its_jobs_wait_for_its_start_end_at_its_end_and_cost_nothing():
    yard = yard_of()
    booking = yard.book("h100", HOUR, 2 * HOUR)
    assert (booking.charge, yard.ask(api.BALANCE).balance) == ("20.000000", "980.000000")
    first = yard.submit(HOUR, None, booking=booking.id)
    endless, never = (yard.submit(9 * HOUR, None, booking=booking.id) for _ in range(2))
    assert yard.job(first).reason == f"Waiting for {booking.id} to begin."
    assert since_start(yard.job(first).expected_start) == HOUR
    yard.restart_scheduler()
    yard.advance(4 * HOUR)
    jobs = [yard.job(each) for each in (first, endless, never)]
    assert [job.state for job in jobs] == ["succeeded", "timed_out", "timed_out"]
    assert [since_start(job.started_at) for job in jobs] == [HOUR, 2 * HOUR, None]
    assert since_start(jobs[1].ended_at) == 3 * HOUR
    assert yard.ask(api.BALANCE).balance == "980.000000"
    assert yard.ask(api.GET_BOOKING, id=booking.id).state == "ended"
    assert len(yard.ask(api.LIST, booking=booking.id).jobs) == 3
    assert "takes no jobs" in refusal(yard.submit, 1, None, booking=booking.id)[1]


def test_it_has_just_the_devices_that_it_names():
    yard = yard_of("p5.48xlarge", hosts=1)
    booking = yard.book("h100:2", 0, HOUR)
    assert (booking.charge, yard.ask(api.POOLS).pools[0].free) == ("20.000000", 6)
    assert yard.job(yard.submit(HOUR, "h100:6", "other"), "other").state == "running"
    inside = [yard.submit(60, "h100", booking=booking.id) for _ in range(3)]
    assert [yard.job(job).state for job in inside] == ["running", "running", "queued"]
    assert "cannot give h100:4" in refusal(yard.submit, 1, "h100:4", booking=booking.id)[1]
    assert "has 48 cores" in refusal(yard.submit, 1, "h100", booking=booking.id, cpu=64)[1]
    assert refusal(yard.submit, 1, None, "other", booking=booking.id)[0] == "not_found"


def test_small_bookings_share_a_host_and_leave_the_others_whole():
    yard = yard_of("p5.48xlarge", hosts=2)
    assert len({yard.book("h100:2", HOUR, HOUR).hosts[0] for _ in range(4)}) == 1


@pytest.mark.parametrize(
    ("after_s", "charge"),
    [
        (HOUR - 1, "0.000000"),
        (HOUR, "0.000000"),
        (HOUR + 0.2, "0.166667"),
        (1.5 * HOUR, "5.000000"),
        (2 * HOUR - 1, "10.000000"),
    ],
)
def test_a_stop_refunds_the_whole_minutes_that_are_left(after_s, charge):
    yard = yard_of()
    booking = yard.book("h100", HOUR, HOUR)
    job = yard.submit(HOUR, None, booking=booking.id)
    yard.advance(after_s)
    for _ in range(2):
        stopped = yard.ask(api.STOP_BOOKING, id=booking.id)
    assert (stopped.state, stopped.charge) == ("stopped", charge)
    assert yard.ask(api.BALANCE).spent == charge
    assert yard.job(job).state == "stopped"
    assert yard.job(yard.submit(1, "h100", "other"), "other").state == "running"
    lines = yard.ask(api.STATEMENT).lines
    assert [line.kind for line in lines if line.id == booking.id] == (
        ["booking"] if charge == "10.000000" else ["booking", "refund"]
    )


def test_a_quote_is_the_booking_that_would_be_made_and_books_nothing():
    yard = yard_of()
    request, written = {"gpu": "h100", "start": "22:00", "for_s": 90}, len(yard.events)
    quote = yard.ask(api.QUOTE, **request)
    assert (quote.charge, len(yard.events)) == ("0.333333", written)
    assert asdict(quote).items() <= asdict(yard.ask(api.BOOK, key="k", **request)).items()
    assert yard.ask(api.QUOTE, key="k", **request) == quote
    assert refusal(yard.ask, api.QUOTE, **request)[0] == "not_free"


def test_a_booking_that_is_held_to_its_quote_takes_no_dearer_fallback():
    yard = VirtualYard(fleet(block("g6.xlarge", hosts=1, name="a"), block("p5.4xlarge", hosts=1)))
    request = {"gpu": ["l4", "h100"], "start": "22:00", "for_s": HOUR}
    quote = yard.ask(api.QUOTE, **request)
    request["max_hourly_cents"] = quote.hourly_cents
    first = yard.ask(api.BOOK, key="k", **request)
    assert refusal(yard.ask, api.BOOK, **request)[0] == "not_free"
    assert refusal(yard.ask, api.BOOK, **request | {"gpu": "h100"})[0] == "stale"
    del request["max_hourly_cents"]
    assert yard.ask(api.BOOK, key="k", **request) == first
    assert yard.ask(api.BOOK, **request).gpu == "h100"


def test_a_key_gives_the_same_booking_for_ever():
    yard = yard_of()
    first = yard.book("h100", HOUR, HOUR, key="k")
    for wait_s in (0, 3 * HOUR):
        yard.advance(wait_s)
        assert yard.book("h100", HOUR, HOUR, key="k").id == first.id
        assert refusal(yard.book, "h100", HOUR, 60, key="k")[0] == "key_conflict"
    assert yard.ask(api.BALANCE).spent == "10.000000"


def test_held_credit_cannot_be_spent_on_a_booking():
    yard = yard_of(hosts=2)
    yard.submit(HOUR, "h100", limit_s=95 * HOUR)
    code, message = refusal(yard.book, "h100", HOUR, 6 * HOUR)
    assert (code, "short by 10.000000" in message) == ("insufficient_credit", True)


def test_it_moves_off_a_drained_host():
    yard = yard_of(hosts=2)
    booking = yard.book("h100", HOUR, HOUR)
    job = yard.submit(60, None, booking=booking.id)
    yard.ask(api.DRAIN, patterns=booking.hosts)
    yard.advance(2 * HOUR)
    assert yard.job(job).hosts == yard.ask(api.GET_BOOKING, id=booking.id).hosts != booking.hosts
    assert sum(isinstance(event, ev.BookingMoved) for event in yard.events) == 1


def test_bookings_are_listed_in_pages_to_their_org_and_the_operator():
    yard = yard_of()
    made = [yard.book("h100", hour * HOUR, HOUR).id for hour in range(3)]
    theirs = yard.book("h100", 3 * HOUR, HOUR, "other").id
    yard.advance(HOUR)
    page = yard.ask(api.BOOKINGS, limit=2)
    rest = yard.ask(api.BOOKINGS, before=page.next)
    assert [each.id for each in page.bookings + rest.bookings] == made[::-1]
    assert [each.state for each in page.bookings + rest.bookings] == ["booked", "active", "ended"]
    assert yard.ask(api.ALL_BOOKINGS).bookings[0].id == theirs


def test_it_moves_once_another_booking_makes_room():
    yard = yard_of(hosts=2)
    stuck, other = (yard.book("h100", HOUR, HOUR) for _ in range(2))
    yard.ask(api.DRAIN, patterns=stuck.hosts)
    yard.ask(api.STOP_BOOKING, id=other.id)
    assert yard.ask(api.GET_BOOKING, id=stuck.id).hosts == other.hosts
