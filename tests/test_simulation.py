"""PODYARD_SEED=N runs that seed alone."""

import os
import re
from collections import Counter

import pytest

from simulator.scenario import simulate


def test_the_promises_hold_through_storms():
    if seed := os.environ.get("PODYARD_SEED"):
        simulate(int(seed))
        return
    written = sum(map(simulate, range(30)), Counter())
    outcomes = "succeeded", "stopped", "timed_out", "lost", "preempted"
    turns = "JobReleased", "JobExtended", "JobBumped", "ArrayCut", "QuotaSet"
    money = "StretchCharged", "CreditDebited", "ChargeRefunded", "BookingOutage", "BookingRefunded"
    for kind in ("fenced", "WorkerLost", *money, *turns, *outcomes):
        assert written[kind], f"the storms never led to {kind}"


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", range(100, 300, 100))
def test_hundreds_more(first):
    for seed in range(first, first + 100):
        simulate(seed)


def test_a_seed_repeats_itself():
    assert simulate(7) == simulate(7) != simulate(8)


@pytest.mark.parametrize(
    ("writer", "finding"),
    [("billing", "JobCharged.* (twice|is settled)"), ("scheduler", "JobPlaced.* (owner|queued)")],
    ids=["a double charge", "a double placement"],
)
@pytest.mark.heavy
def test_a_planted_bug_is_found(writer, finding):
    """The bug: a stale leader's entry is not refused. It does no harm until there are faults."""
    simulate(0, faults=False, unfenced=[writer])

    def failure(seed):
        try:
            simulate(seed, unfenced=[writer])
        except Exception as error:
            return error

    found = (error for error in map(failure, range(300)) if re.search(finding, str(error)))
    assert "PODYARD_SEED=" in next(found).__notes__[0]
