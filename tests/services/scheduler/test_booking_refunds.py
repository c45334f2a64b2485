"""A booking pays for the time that it is served. An H100 costs 10.00 an hour, by the minute."""

import pytest

from fleets import HOUR, MINUTE, block, fleet
from podyard.base.errors import PodyardError
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import OPERATOR, Caller
from podyard.messages.requests import JobId
from podyard.messages.scheduling import BookingRequest
from virtual_yard import START, WORKER, VirtualYard


def yard_of(hosts=1, credit="1000"):
    return VirtualYard(fleet(block("p5.4xlarge", hosts=hosts)), credit)


def charge(yard, booking):
    """On which the booking and the ledger agree."""
    found = yard.ask(api.GET_BOOKING, id=booking.id).charge
    assert found == yard.ask(api.BALANCE).spent
    return float(found)


def book_as(yard, user, **request):
    yard.handle(api.BOOK, Caller("demo", user, "member"), BookingRequest("h100", "now", **request))
    return yard.ask(api.BOOKINGS).bookings[0]


def written(yard, kind):
    return [event for event in yard.events if isinstance(event, kind)]


def test_an_admin_stops_a_members_124_hours_a_second_later():
    yard = yard_of(credit="1250")
    booking = book_as(yard, "student", for_s=124 * HOUR)
    yard.advance(1)
    stopped = yard.ask(api.STOP_BOOKING, id=booking.id)
    assert stopped.reason == "Stopped by admin. It is refunded for 123h59m59s that was left."
    assert yard.ask(api.BALANCE).balance == "1249.833333"
    (stop,), (refund,) = written(yard, ev.BookingStopped), written(yard, ev.BookingRefunded)
    assert (stop.by, refund.user, refund.charged_at) == ("admin", "student", START)


@pytest.mark.parametrize(
    ("endpoint", "caller"),
    [
        (api.STOP_BOOKING, Caller("demo", "student", "member")),
        (api.STOP_BOOKING, Caller("demo", "head", "admin")),
        (api.STOP_ANY_BOOKING, OPERATOR),
    ],
)
def test_only_its_owner_an_admin_or_the_operator_stops_it(endpoint, caller):
    yard = yard_of()
    booking = book_as(yard, "student", for_s=HOUR)
    for other, why in (
        (Caller("demo", "colleague", "member"), "student"),
        (Caller("other", "student", "admin"), "other has no booking"),
    ):
        with pytest.raises(PodyardError, match=why):
            yard.handle(api.STOP_BOOKING, other, JobId(booking.id))
    yard.handle(endpoint, caller, JobId(booking.id))
    assert [stop.by for stop in written(yard, ev.BookingStopped)] == [caller.user]


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize(("drained_s", "paid"), [(0, 0), (HOUR + 12 * MINUTE, 2)])
def test_it_pays_nothing_from_the_drain_of_its_host(drained_s, paid, stops):
    yard = yard_of()
    booking = yard.book("h100", HOUR, HOUR)
    job = yard.submit(60, None, booking=booking.id)
    yard.advance(drained_s)
    yard.ask(api.DRAIN, patterns=booking.hosts)
    yard.advance(1.5 * HOUR - drained_s)
    yard.restart_scheduler()
    if stops:
        yard.ask(api.STOP_BOOKING, id=booking.id)
    yard.advance(HOUR)
    assert charge(yard, booking) == paid
    assert (yard.job(job).state == "succeeded") == bool(drained_s)


def test_outages_of_some_of_its_hosts_count_in_proportion():
    yard = yard_of(hosts=4)
    booking = yard.book("h100:4", 0, 3 * HOUR)
    for hosts in (booking.hosts[:1], booking.hosts[1:3]):
        yard.advance(HOUR / 2)
        yard.ask(api.DRAIN, patterns=hosts)
    yard.advance(HOUR)
    yard.ask(api.RESUME, patterns=["*"])
    yard.advance(2 * HOUR)
    assert charge(yard, booking) == pytest.approx(120 - 5 - 30 + 1 / 3)  # Its 127.5 min are 128.
    ended = yard.ask(api.GET_BOOKING, id=booking.id)
    assert ended.state == "ended"
    assert "52m30s in which its devices were out of service" in ended.reason


def test_time_without_a_worker_is_refunded():
    yard = yard_of()
    booking = yard.book("h100", 0, HOUR)
    yard.advance(6 * MINUTE)
    yard.tell(ev.WorkerLost(WORKER, "first"))
    yard.advance(18 * MINUTE)
    yard.tell(ev.WorkerJoined(WORKER, "second", 2**34))
    yard.advance(HOUR)
    assert charge(yard, booking) == 7


def test_a_reboot_within_its_window_is_refunded_once():
    yard = yard_of()
    booking = yard.book("h100", 0, HOUR)
    yard.advance(6 * MINUTE)
    off = yard.now, yard.now + 18 * MINUTE
    yard.now = off[1]
    for _ in range(2):
        yard.restart_scheduler(skipped=lambda: [off])
        yard.advance(30 * MINUTE)
    assert charge(yard, booking) == 7


@pytest.mark.parametrize(("dead_s", "paid"), [(18 * MINUTE, 7), (3 * HOUR, 2)])
def test_a_yard_that_is_killed_within_its_window_refunds_from_its_last_count(dead_s, paid):
    yard = yard_of()
    booking = yard.book("h100", 0, HOUR)
    yard.advance(12 * MINUTE)
    yard.now += dead_s
    yard.restart_scheduler()
    yard.advance(HOUR)
    assert charge(yard, booking) == pytest.approx(paid - 10 * 2 / 60)


def test_one_that_the_yard_begins_late_pays_from_then():
    yard = yard_of()
    booking = yard.book("h100", HOUR, HOUR)
    yard.now += 1.5 * HOUR
    yard.restart_scheduler()
    yard.advance(HOUR)
    assert charge(yard, booking) == 5


def test_its_refund_lets_a_job_that_waits_for_credit_run():
    yard = yard_of(hosts=2, credit="30")
    yard.submit(HOUR, "h100", limit_s=HOUR)
    booking = yard.book("h100", 2 * HOUR, 90 * MINUTE)
    job = yard.submit(60, "h100", limit_s=HOUR)
    assert yard.job(job).reason_code == "credit_held"
    yard.ask(api.STOP_BOOKING, id=booking.id)
    assert yard.job(job).state == "running"
