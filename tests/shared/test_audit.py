import pytest
from msgspec.structs import replace

from podyard.audit import Audit
from podyard.messages import events as ev
from real_yard import SMALL_FLEET
from virtual_yard import VirtualYard

FAULTS = {
    "a second charge": (ev.JobCharged, lambda e: [e, e], "charged twice"),
    "a wrong charge": (ev.JobCharged, lambda e: [replace(e, ticks=e.ticks + 1)], "ticks, not"),
    "a device sold twice": (ev.JobPlaced, lambda e: [e, replace(e, job="x")], "had an owner"),
    "no hold": (ev.CreditHeld, lambda e: [], "no credit held"),
    "no verdict": (ev.AttemptAdmitted, lambda e: [], "without being admitted"),
    "no top-up": (ev.CreditAdded, lambda e: [], "more than its org has"),
    "a nonce used twice": (ev.ChallengeIssued, lambda e: [e, e], "nonce a second time"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_audit_finds(fault):
    kind, spoil, words = FAULTS[fault]
    yard, audit = VirtualYard(SMALL_FLEET), Audit()
    yard.run(5)
    for seq, event in enumerate(yard.events):
        for written in spoil(event) if isinstance(event, kind) else [event]:
            audit.apply(seq, written)
    assert words in "\n".join(audit.problems)
