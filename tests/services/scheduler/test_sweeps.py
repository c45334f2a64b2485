"""Arrays, chains, retries and extensions."""

import pytest

from fleets import DAY, HOUR, block, fleet, since_start
from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import MAX_SIZE, parse_indexes
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.facts import Outcome
from podyard.messages.work import Ending
from virtual_worker import Failed, SleepingWorker, Step
from virtual_yard import VirtualYard


class Unlucky(SleepingWorker):
    """A job named `fails-N` fails its first N attempts."""

    def perform(self, attempt, step):
        failures = (attempt.job.request.name or "").removeprefix("fails-")
        if step is Step.RUN and failures.isdigit() and attempt.number <= int(failures):
            self._ended_steps.append((attempt, Failed(Ending(Outcome.FAILED, "It broke.", 1))))
        else:
            super().perform(attempt, step)


def lab(cards=4, credit="100000"):
    return VirtualYard(fleet(block("g6.xlarge", hosts=cards)), credit, Unlucky)


def refusal(call, *arguments, **fields):
    with pytest.raises(PodyardError) as caught:
        call(*arguments, **fields)
    return caught.value


def jobs_of(yard, array, **wanted):
    pages = [yard.ask(api.LIST, array=array, **wanted)]
    while pages[-1].next is not None:
        pages.append(yard.ask(api.LIST, array=array, before=pages[-1].next, **wanted))
    return [job for page in pages for job in page.jobs]


# Arrays


@pytest.mark.parametrize(
    ("text", "indexes", "at_once"),
    [
        ("0-3", [0, 1, 2, 3], None),
        ("7, 1,3", [1, 3, 7], None),
        ("[0-20:10,25]%2", [0, 10, 20, 25], 2),
        (" 1 \N{EN DASH} 2 % 5", [1, 2], 5),
    ],
)
def test_indexes_are_written_as_in_slurm(text, indexes, at_once):
    read = parse_indexes(text)
    assert (list(read), read.at_once) == (indexes, at_once)
    assert [read[place] for place in range(len(read))] == indexes
    assert [index for index in range(30) if index in read] == indexes


@pytest.mark.parametrize(
    "text", ["", "a", "3-1", "1,1", "0-5,3", "0-9%0", "0-9%", "-1", "0-9:0", "1,", f"0-{MAX_SIZE}"]
)
def test_other_indexes_are_refused(text):
    assert refusal(lab().submit, 1, array=text).code in (Code.BAD_REQUEST, Code.TOO_LARGE)


@pytest.mark.parametrize("restart", [False, True])
def test_an_array_runs_a_job_for_each_index_and_so_many_at_once(restart):
    yard = lab()
    array = yard.submit(900, array="1-9:2%2", name="sweep")
    assert yard.job(array).states == {"queued": 3, "running": 2}
    assert yard.job(f"{array}_9").reason_code == "array_turn"
    assert yard.ask(api.FIND, name="sweep_9").id == f"{array}_9"
    yard.advance(1000)
    if restart:
        yard.restart_scheduler()
    yard.advance(HOUR)
    whole, jobs = yard.job(array), jobs_of(yard, array, limit=2)
    assert (whole.state, whole.size, whole.charge, whole.settled) == (
        "succeeded",
        5,
        "5.000000",
        True,
    )
    assert [(j.index, since_start(j.started_at)) for j in jobs] == [
        (1, 0), (3, 0), (5, 900), (7, 900), (9, 1800)
    ]  # fmt: skip
    assert [job.id for job in yard.ask(api.LIST).jobs] == [array]
    assert refusal(yard.job, f"{array}_2").code == Code.NOT_FOUND
    yard.add_org("other")
    assert refusal(yard.job, f"{array}_1", "other").code == Code.NOT_FOUND


def test_a_large_array_is_a_few_records_and_is_stopped_in_a_few_events():
    yard = lab()
    array = yard.submit(HOUR, array="0-999999")
    assert len(yard.scheduler.state.jobs.live) < 100
    assert yard.ask(api.STOP, id=f"{array}_500000").state == "stopped"
    assert yard.job(array).states == {"queued": 999_995, "running": 4, "stopped": 1}
    yard.ask(api.STOP, id=array)
    whole = yard.job(array)
    assert (whole.state, whole.states, whole.settled) == ("stopped", {"stopped": 10**6}, True)
    assert yard.job(f"{array}_999999").state == "stopped"
    assert len(yard.events) < 300


def test_an_array_fills_a_fleet_that_is_larger_than_its_part_of_the_queue():
    yard = lab(150)
    assert yard.job(yard.submit(HOUR, array="1-200")).states == {"queued": 50, "running": 150}


def test_an_array_fails_if_any_job_does_and_its_failures_can_be_listed():
    yard = lab(1)
    array = yard.submit(60, array="0-2")
    yard.ask(api.STOP, id=f"{array}_1")
    yard.advance(HOUR)
    assert (yard.job(array).state, yard.job(array).reason) == (
        "failed",
        "1 of its 3 jobs did not succeed.",
    )
    assert [job.index for job in jobs_of(yard, array, state="stopped")] == [1]


def test_an_array_whose_credit_runs_out_ends_at_once():
    yard = lab(1, credit="9")
    array = yard.submit(HOUR, array="0-99999", limit_s=HOUR)
    yard.advance(DAY)
    assert yard.job(array).states == {"succeeded": 2, "out_of_credit": 99_998}


def test_an_array_that_would_flood_the_journal_runs_nothing():
    yard, labels = lab(), {str(n): "x" * 255 for n in range(64)}
    array = yard.job(yard.submit(60, array="1-1000000", labels=labels))
    assert (array.states, array.charge_ticks) == ({"failed": 10**6}, 0)
    assert "to describe" in array.reason


def test_the_same_key_gives_the_same_array():
    yard = lab()
    array = yard.submit(60, array="0-9", key="k")
    assert yard.submit(60, array="0-9", key="k") == array
    yard.advance(HOUR)
    assert yard.submit(60, array="0-9", key="k") == array


# Chains


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_waits_for_another_and_takes_no_promise_meanwhile(restart):
    yard = lab()
    first, array = yard.submit(600, name="first"), yard.submit(900, array="0-1")
    second = yard.submit(60, after=["first", array[:9]])
    assert yard.job(second).reason == f"Waiting for {first} and {array} to succeed."
    yard.advance(700)
    if restart:
        yard.restart_scheduler()
    assert yard.job(second).reason == f"Waiting for {array} to succeed."
    yard.advance(HOUR)
    assert since_start(yard.job(second).started_at) == 900
    assert not any(isinstance(event, ev.JobPromised) for event in yard.events)


def test_a_failure_runs_down_a_chain_at_no_charge_but_not_past_after_any():
    yard = lab()
    first = yard.submit(HOUR)
    second = yard.submit(60, after=[first], array="0-9")
    third = yard.submit(60, after=[f"{second}_7"])
    tidy = yard.submit(60, after_any=[third])
    yard.ask(api.STOP, id=first)
    for job in (yard.job(second), yard.job(third), yard.job(yard.submit(60, after=[first]))):
        assert (job.state, job.reason_code, job.charge_ticks) == ("failed", "dependency_failed", 0)
    assert f"after {first} had succeeded, but that ended as stopped" in yard.job(second).reason
    assert yard.job(tidy).state == "running"


def test_a_job_fails_as_soon_as_the_array_before_it_cannot_succeed():
    yard = lab()
    array = yard.submit(HOUR, array="0-99")
    job = yard.submit(60, after=[array])
    yard.ask(api.STOP, id=f"{array}_50")
    assert (yard.job(job).state, yard.job(array).state) == ("failed", "running")


def test_an_unknown_dependency_and_another_orgs_get_the_same_answer():
    yard = lab()
    yard.add_org("other")
    theirs = yard.submit(60, org="other")
    errors = [refusal(yard.submit, 60, after=[each]) for each in (theirs, "job-0000000000")]
    assert errors[0].message.replace(theirs, "job-0000000000") == errors[1].message
    assert errors[0].code == Code.NOT_FOUND


# Retries


@pytest.mark.parametrize(("failures", "state"), [(2, "succeeded"), (3, "failed")])
def test_a_failed_job_runs_again_and_pays_for_each_attempt(failures, state):
    yard = lab()
    job = yard.run(1, name=f"fails-{failures}", retries=2)
    assert (job.state, job.attempts, job.billed_s) == (state, 3, 3)


def test_a_job_that_reaches_its_limit_is_not_retried():
    assert lab().run(100, limit_s=10, retries=2).attempts == 1


# Extensions


def extend(yard, job, by_s, **more):
    return yard.ask(api.EXTEND, id=job, by_s=by_s, **more)


@pytest.mark.parametrize("restart", [False, True])
def test_an_extended_job_runs_on_and_pays(restart):
    yard = lab()
    job = yard.submit(1.5 * HOUR, limit_s=HOUR)
    assert [extend(yard, job, HOUR, key="k").limit_s for _ in range(2)] == [2 * HOUR] * 2
    assert yard.ask(api.BALANCE).held == "8.000000"
    if restart:
        yard.restart_scheduler()
    yard.advance(DAY)
    assert (yard.job(job).state, yard.job(job).charge) == ("succeeded", "6.000000")
    assert "has ended" in refusal(extend, yard, job, 60).message


def test_an_extension_that_cannot_be_paid_for_is_refused_and_the_job_runs_on():
    yard = lab(credit="5")
    job = yard.submit(HOUR, limit_s=HOUR)
    error = refusal(extend, yard, job, HOUR)
    assert error.code == Code.INSUFFICIENT_CREDIT
    assert "short by 3.000000" in error.message
    assert "up to 15m more" in error.message
    assert (yard.job(job).state, yard.job(job).limit_s) == ("running", HOUR)


def test_an_extension_breaks_no_booking():
    yard = lab(1)
    job = yard.submit(DAY, limit_s=HOUR)
    yard.book("l4", 1.5 * HOUR, HOUR)
    assert "up to 30m more" in refusal(extend, yard, job, HOUR).message
    assert extend(yard, job, 1800).limit_s == 1.5 * HOUR


def test_an_extension_breaks_no_promise_that_cannot_be_kept_elsewhere():
    yard = lab(2)
    jobs = [yard.submit(DAY, limit_s=HOUR) for _ in range(2)]
    head = yard.submit(60)
    extend(yard, jobs[0], HOUR)
    assert "could have no more" in refusal(extend, yard, jobs[1], 60).message
    yard.advance(DAY)
    assert since_start(yard.job(head).started_at) == HOUR


def test_an_extension_stays_within_the_quota():
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, longest_s=2 * HOUR)
    for job in (running := yard.submit(DAY), yard.submit(60, after=[running])):
        assert "up to 1h more" in refusal(extend, yard, job, DAY).message


def test_all_of_an_arrays_jobs_are_extended_wherever_they_are():
    yard = lab(2)
    array = yard.submit(90, array="0-69%2", limit_s=60)
    extend(yard, array, 60)
    yard.advance(DAY)
    assert yard.job(array).states == {"succeeded": 70}


# Refunds


def test_a_refund_takes_one_job_of_an_array_or_all_that_are_left():
    yard = lab()
    array = yard.submit(900, array="1,10-12%1")
    yard.ask(api.STOP, id=f"{array}_1")
    yard.advance(1000)
    assert refusal(yard.ask, api.REFUND, id=array, key="a").code == Code.IN_USE
    yard.advance(HOUR)
    assert yard.ask(api.REFUND, id=f"{array[:9]}_11", key="b").amount == "1.000000"
    assert refusal(yard.ask, api.REFUND, id=f"{array}_2", key="c").code == Code.NOT_FOUND
    for _ in range(2):
        whole = yard.ask(api.REFUND, id=array[4:9], key="d")
        assert (whole.id, whole.balance) == (array, "100000.000000")
    assert refusal(yard.ask, api.REFUND, id=array, key="e").code == Code.ALREADY_EXISTS


def test_a_job_that_was_extended_by_itself_counts_for_itself_in_its_array():
    yard = lab(1, credit="10")
    yard.ask(api.SET_ORG_QUOTA, longest_s=9000)
    array = yard.submit(60, array="0-99", limit_s=60)
    extend(yard, f"{array}_9", 8000)
    yard.ask(api.SET_ORG_QUOTA, longest_s=8100)
    assert refusal(extend, yard, array, 60).code == Code.QUOTA_EXCEEDED
    yard.ask(api.DEBIT, cents=200, reason="r", key="k")
    yard.advance(DAY)
    assert yard.job(array).states == {"succeeded": 99, "out_of_credit": 1}
