import pytest
from msgspec.structs import replace

from compute_yard import ComputeYard
from podyard.domain.audit import Audit
from podyard.messages import api
from podyard.messages import events as ev
from real_yard import SMALL_FLEET
from virtual_yard import WORKER, VirtualYard

FAULTS = {
    "a second charge": (ev.JobCharged, lambda e: [e, e], "charged twice"),
    "a wrong charge": (ev.JobCharged, lambda e: [replace(e, ticks=e.ticks + 1)], "ticks, not"),
    "a device sold twice": (ev.JobPlaced, lambda e: [e, replace(e, job="x")], "had an owner"),
    "no hold": (ev.CreditHeld, lambda e: [], "no credit held"),
    "no verdict": (ev.AttemptAdmitted, lambda e: [], "without being admitted"),
    "no top-up": (ev.CreditAdded, lambda e: [], "more than its org has"),
    "a nonce used twice": (ev.ChallengeIssued, lambda e: [e, e], "nonce a second time"),
}
INSTANCE_FAULTS = {
    "a second charge": (ev.StretchCharged, lambda e: [e, e], "charged twice"),
    "a wrong charge": (ev.StretchCharged, lambda e: [replace(e, ticks=1)], "ticks, not"),
    "no word from the worker": (ev.InstanceStood, lambda e: [], "more than it stood"),
    "a second close": (ev.StretchClosed, lambda e: [e, e], "closed twice"),
    "no close": (ev.StretchClosed, lambda e: [], "stretch that is not closed"),
    "a forgotten stretch": (ev.AttemptClosed, lambda e: [replace(e, billed_s=0)], "billed 0 s"),
    "a stretch paid again": (ev.JobCharged, lambda e: [replace(e, ticks=2700 * 400)], "not 0"),
}
MONEY_FAULTS = {
    "a second debit": (ev.CreditDebited, lambda e: [e, e], "debit key a second time"),
    "an overdraft": (ev.CreditDebited, lambda e: [replace(e, ticks=10**12)], "than it had free"),
    "too large a refund": (ev.ChargeRefunded, lambda e: [e, e], "more than it paid"),
    "another org's refund": (ev.ChargeRefunded, lambda e: [replace(e, org="x")], "than it paid"),
    "a second refund": (ev.ChargeRefunded, lambda e: [e, replace(e, key="x")], "refunded twice"),
    "a booking's second": (ev.BookingRefunded, lambda e: [e, e], "refund a second time"),
    "an outage that never was": (ev.BookingOutage, lambda e: [], "ticks, not"),
    "no stop": (ev.BookingStopped, lambda e: [], "time that it still has"),
}


def problems(yard, kind, spoil):
    audit = Audit()
    for seq, event in enumerate(yard.events):
        for written in spoil(event) if isinstance(event, kind) else [event]:
            audit.apply(seq, written)
    return "\n".join(audit.problems)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_audit_finds(fault):
    kind, spoil, words = FAULTS[fault]
    yard = VirtualYard(SMALL_FLEET)
    yard.run(5)
    assert words in problems(yard, kind, spoil)


@pytest.mark.parametrize("fault", INSTANCE_FAULTS)
def test_in_an_instances_stretches_the_audit_finds(fault):
    kind, spoil, words = INSTANCE_FAULTS[fault]
    yard = ComputeYard()
    yard.group("a", 1, "l4")
    yard.advance(3600)
    yard.tell(ev.WorkerLost(WORKER, "first"))
    assert words in problems(yard, kind, spoil)


@pytest.mark.parametrize("fault", MONEY_FAULTS)
def test_in_corrections_the_audit_finds(fault):
    kind, spoil, words = MONEY_FAULTS[fault]
    yard = VirtualYard(SMALL_FLEET)
    yard.ask(api.REFUND, id=yard.run(5).id, key="k")
    yard.ask(api.DEBIT, cents=1, reason="r", key="k")
    booking = yard.book("l4", 5, 3600)
    yard.ask(api.DRAIN, patterns=booking.hosts)
    yard.advance(600)
    yard.ask(api.STOP_BOOKING, id=booking.id)
    assert words in problems(yard, kind, spoil)
