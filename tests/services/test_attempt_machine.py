"""One attempt on one worker, driven by lists of events."""

import pytest
from msgspec.structs import replace

from fleets import block, fleet
from podyard.base.decoding import convert
from podyard.certificates.signing import Signer
from podyard.messages import work
from podyard.messages.facts import File, Outcome, Report
from podyard.messages.tasks import Command, GroupInstance
from podyard.messages.work import Assignment, Ending, Order
from podyard_worker.attempt.machine import (
    SUCCESS,
    Alarm,
    AttemptMachine,
    Collected,
    Failed,
    Now,
    Prepared,
    Ran,
    Step,
    WasReset,
)
from virtual_yard import START, WORKER, VirtualYard

STOPPED, BROKE = Ending(Outcome.STOPPED, "Stopped."), Ending(Outcome.FAILED, "It broke.", 3)
RESET, QUICK_RESET = WasReset((), needs_nothing=False), WasReset((), needs_nothing=True)


def machine(*, gang=False, worker=WORKER, **grant):
    """Of a job with a limit of 100 s. In a gang, the second host is the worker `peer`'s."""
    yard = VirtualYard(fleet(block(hosts=2)), "100000")
    job = yard.scheduler.state.jobs.live[yard.submit(60, "h100:16", limit_s=100)]
    first, second = job.attempts[0].grant.instances
    instances = first, replace(second, worker="peer") if gang else second
    task = {"kind": "command", "argv": ["true"], "each_host": True}
    request = replace(job.submitted.request, task=convert(task, Command))
    assignment = Assignment(
        replace(job.submitted, request=request),
        START,
        replace(job.attempts[0].grant, instances=instances, **grant),
    )
    return AttemptMachine(assignment, 1, worker, Signer(b"w" * 32))


def order(**fields):
    return Order("job", 1, nonce="n", **fields)


def started(**fields):
    return order(admitted=True, started_at=START, **fields)


def feed(attempt, *events, at_s=0.0):
    """What the last event brings: steps as they are, and words by their types."""
    for event in events:
        commands = attempt.handle(event, Now(at_s, START + at_s))
    return [each if isinstance(each, Step) else type(each) for each in commands]


def running(**how):
    attempt = machine(**how)
    assert feed(attempt, order(), RESET, order(admitted=True), Prepared(), started()) == [
        Step.RUN,
        Step.SET_ALARM,
    ]
    return attempt


def report_of(attempt):
    return next(word for word in attempt.unheard() if isinstance(word, work.Ended)).report


def test_it_fetches_nothing_until_it_is_admitted_and_runs_only_once_started():
    attempt = machine()
    assert feed(attempt, Order("job", 1)) == []
    assert feed(attempt, order()) == [Step.RESET]
    assert feed(attempt, RESET) == [work.Attested]
    assert feed(attempt, order()) == []
    assert feed(attempt, order(admitted=True)) == [Step.PREPARE]
    assert feed(attempt, Prepared()) == [work.Ready]
    assert feed(attempt, order(admitted=True)) == []
    assert feed(attempt, started(), at_s=5) == [Step.RUN, Step.SET_ALARM]
    assert attempt.unheard() == []
    assert feed(attempt, Ran(), at_s=12) == [Step.COLLECT]
    assert feed(attempt, Collected(SUCCESS), at_s=99) == [work.Ended]
    assert (report_of(attempt).run_s, report_of(attempt).ended_at) == (7, START + 12)


def test_one_that_needs_nothing_says_so_with_its_evidence_until_it_has_started():
    attempt = machine()
    assert feed(attempt, order(), QUICK_RESET, Prepared()) == [work.Attested]
    feed(attempt, order(admitted=True))
    assert [word.ready for word in attempt.unheard()] == [True]


@pytest.mark.parametrize("steps", range(5))
def test_a_stop_before_the_start_is_reported_as_never_started(steps):
    attempt = machine()
    way = [Order("job", 1), order(), RESET, order(admitted=True), Prepared()][: steps + 1]
    if feed(attempt, *way, order(halt=STOPPED)) == [Step.CANCEL]:
        assert feed(attempt, Failed()) == [Step.RELEASE, work.Ended]
    assert (report_of(attempt).outcome, report_of(attempt).run_s) == ("stopped", None)


def test_a_stop_that_comes_with_the_start_runs_nothing_and_reports_a_start():
    attempt = machine()
    assert feed(attempt, order(), QUICK_RESET, Prepared(), started(halt=STOPPED)) == [Step.COLLECT]
    feed(attempt, Collected(attempt.ending))
    assert (report_of(attempt).outcome, report_of(attempt).run_s) == ("stopped", 0)


@pytest.mark.parametrize(("cut_short", "outcome"), [(False, "timed_out"), (True, "out_of_credit")])
def test_it_enforces_its_limit_with_no_word_from_the_yard(cut_short, outcome):
    attempt = running(cut_short=cut_short)
    assert feed(attempt, Alarm(), at_s=99) == [Step.SET_ALARM]
    assert feed(attempt, Alarm(), at_s=100) == [Step.CANCEL]
    assert feed(attempt, started(halt=STOPPED), Failed(), at_s=101) == [Step.COLLECT]
    assert attempt.ending.outcome == outcome


def test_a_commands_longer_limit_goes_to_its_keeper_once():
    attempt = running()
    assert feed(attempt, started(limit_s=200), at_s=40) == [Step.EXTEND]
    assert feed(attempt, started(limit_s=200), Alarm(), at_s=150) == [Step.SET_ALARM]
    assert feed(attempt, Alarm(), at_s=200) == [Step.CANCEL]


def test_an_instances_longer_limit_is_answered_once_and_repeated_until_heard():
    attempt = running()
    request = replace(attempt.job.request, task=GroupInstance("group", ("lab",)))
    attempt.job = replace(attempt.job, request=request)
    assert feed(attempt, started(limit_s=200), at_s=40) == [work.Stood]
    assert feed(attempt, started(limit_s=200), at_s=50) == []
    assert attempt.unheard() == [work.Stood(*attempt.id, 40)]
    assert feed(attempt, started(limit_s=200, stood_s=40), Alarm(), at_s=150) == [Step.SET_ALARM]
    assert attempt.unheard() == []


def test_a_worker_that_wakes_past_a_bookings_end_first_sees_whether_the_job_had_ended():
    attempt = running(ends_by=START + 10)
    assert attempt.handle(Alarm(), Now(1, START + 60)) == [Step.SET_ALARM]
    assert attempt.handle(Alarm(), Now(1.2, START + 60.2)) == [Step.CANCEL]


def test_a_lead_pays_until_its_peers_report_and_takes_their_failure():
    attempt = running(gang=True)
    assert feed(attempt, Ran(), at_s=5) == []
    reports = {"peer": Report(Outcome.FAILED, START, 8, "It broke.", 3)}
    assert feed(attempt, started(reports=reports), at_s=9) == [Step.COLLECT]
    feed(attempt, Collected(SUCCESS))
    assert (report_of(attempt).run_s, report_of(attempt).exit_code) == (9, 3)


def test_a_lead_reports_its_peers_series_after_its_own():
    attempt, own, theirs = running(gang=True), File("sha256:1", 9), File("sha256:2", 9)
    reports = {"peer": Report(Outcome.SUCCEEDED, START, 8, series=(theirs,))}
    feed(attempt, Ran(), started(reports=reports), Collected(SUCCESS, series=(own,)))
    assert report_of(attempt).series == (own, theirs)


def test_a_lead_that_fails_halts_its_peers_and_pays_no_longer():
    attempt = running(gang=True)
    assert feed(attempt, Failed(BROKE), at_s=5) == [work.Halted]
    reports = {"peer": Report(Outcome.FAILED, START, 20)}
    assert feed(attempt, started(halt=BROKE, reports=reports), at_s=20) == [Step.COLLECT]
    assert feed(attempt, Collected(BROKE)) == [work.Ended]
    assert report_of(attempt).run_s == 5


def test_a_peer_signs_no_certificate_and_repeats_its_report_until_heard():
    attempt = running(gang=True, worker="peer")
    assert feed(attempt, Ran(), Collected(SUCCESS)) == [work.Ended]
    assert [word.certificate for word in attempt.unheard()] == [None]
    feed(attempt, started(reported=True))
    assert attempt.unheard() == []


@pytest.mark.parametrize(
    ("ending", "reason"), [(SUCCESS, "Not saved."), (BROKE, "It broke. Not saved.")]
)
def test_what_could_not_be_kept_joins_the_reason_and_leaves_the_outcome(ending, reason):
    attempt = running()
    feed(attempt, Ran(), Collected(ending, losses=("Not saved.",)))
    assert (report_of(attempt).outcome, report_of(attempt).reason) == (ending.outcome, reason)
