"""Quotas, shares between the users of an org, and whose job is whose."""

import pytest

from fleets import DAY, HOUR, block, fleet, since_start
from podyard.base.errors import Code, PodyardError
from podyard.messages import api
from podyard.messages import events as ev
from virtual_yard import VirtualYard

WEEK = 7 * DAY


def lab(cards=8):
    yard = VirtualYard(
        fleet(block("g6.xlarge", hosts=cards), block(name="big", hosts=1)), "1000000"
    )
    yard.add_users("ada", "ben")
    return yard


def refusal(call, *arguments, **fields):
    with pytest.raises(PodyardError) as caught:
        call(*arguments, **fields)
    return caught.value


def states(yard, ids):
    return [yard.job(each).state for each in ids]


def test_a_member_cannot_take_every_card_or_jump_a_colleague():
    yard = lab(4)
    yard.ask(api.SET_USER_QUOTA, user="default", devices={"all": 3})
    flood = [yard.submit(WEEK, asker="ada", limit_s=WEEK, priority=1000) for _ in range(12)]
    assert states(yard, flood) == ["running"] * 3 + ["queued"] * 9
    waiting = yard.job(flood[3])
    assert (waiting.reason_code, waiting.expected_start) == ("quota", None)
    assert "ada may have 3 devices at once, with 3 in use" in waiting.reason
    assert yard.job(yard.submit(60, asker="ben")).state == "running"
    assert not any(isinstance(event, ev.JobPromised) for event in yard.events)


def test_users_share_fairly_and_a_priority_orders_only_ones_own_jobs():
    yard = lab(2)
    adas = [yard.submit(HOUR, asker="ada", priority=1000) for _ in range(8)]
    bens = [yard.submit(HOUR, asker="ben", priority=priority) for priority in (-5, -1)]
    yard.advance(5 * HOUR)
    assert [since_start(yard.job(each).started_at) for each in bens] == [2 * HOUR, HOUR]
    assert since_start(yard.job(adas[-1]).started_at) == 4 * HOUR


@pytest.mark.parametrize("restart", [False, True])
def test_an_orgs_quota_is_shared_by_its_users(restart):
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, devices={"L4": 2})
    adas = [yard.submit(600, asker="ada") for _ in range(6)]
    ben = yard.submit(600, asker="ben")
    assert "the org demo may have 2 l4" in yard.job(ben).reason
    assert yard.job(yard.submit(60, "h100", asker="ben")).state == "running"
    if restart:
        yard.restart_scheduler()
    yard.advance(600)
    assert states(yard, [ben, *adas[2:4]]) == ["running", "running", "queued"]


@pytest.mark.parametrize(
    ("caps", "job", "words"),
    [
        ({"devices": {"h100": 4}}, {"gpu": "h100:8"}, "may have 4 h100"),
        ({"longest_s": HOUR}, {"limit_s": DAY}, "may run for 1h"),
        ({"monthly_cents": 500}, {"limit_s": 2 * HOUR}, "may spend AUD 5.0"),
    ],
)
def test_a_job_that_could_never_fit_is_refused(caps, job, words):
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, **caps)
    error = refusal(yard.submit, 60, **job)
    assert error.code == Code.QUOTA_EXCEEDED
    assert words.replace("AUD", yard.ask(api.BALANCE).currency) in error.message


def test_a_job_takes_the_choice_that_its_quota_allows_and_a_limit_within_it():
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, devices={"h100": 0}, longest_s=600)
    job = yard.run(HOUR, ["h100", "l4"])
    assert (job.gpu, job.limit_s, job.state) == ("l4", 600, "timed_out")


def test_a_quota_below_present_use_stops_nothing_and_loses_nothing():
    yard = lab()
    running, large = yard.submit(HOUR, "h100:8"), yard.submit(60, "h100:8")
    yard.ask(api.SET_ORG_QUOTA, devices={"all": 1})
    yard.advance(2 * HOUR)
    assert (yard.job(running).state, yard.job(large).reason_code) == ("succeeded", "quota")
    yard.ask(api.SET_ORG_QUOTA, devices={"all": None})
    assert yard.job(large).state == "running"


def test_a_months_spending_waits_for_a_refund_or_the_next_month():
    yard = lab()
    yard.ask(api.SET_USER_QUOTA, user="ada", monthly_cents=900)
    jobs = [yard.submit(HOUR, asker="ada") for _ in range(4)]
    yard.advance(DAY)
    assert states(yard, jobs) == ["succeeded"] * 2 + ["queued"] * 2
    assert yard.ask(api.QUOTAS, asker="ada").user_quota.spent == "8.000000"
    yard.ask(api.REFUND, id=jobs[0], key="k")
    assert states(yard, jobs[2:]) == ["running", "queued"]
    yard.advance(31 * DAY)
    assert yard.job(jobs[3]).started_at.isoformat() == "2027-01-31T13:00:00+00:00"  # In Sydney.


def test_bookings_count():
    yard = lab()
    yard.ask(api.SET_USER_QUOTA, user="ada", devices={"all": 8}, monthly_cents=20_000)
    yard.book("h100:8", HOUR, HOUR, asker="ada")
    assert "8 in use" in refusal(yard.book, "l4", 1.5 * HOUR, HOUR, asker="ada").message
    assert "in a month" in refusal(yard.book, "h100:8", DAY, 2 * HOUR, asker="ada").message
    short, long = (yard.submit(60, asker="ada", limit_s=s) for s in (HOUR, HOUR + 1))
    assert (yard.job(short).state, yard.job(long).reason_code) == ("running", "quota")
    yard.advance(2 * HOUR)
    assert yard.job(long).state == "running"


def test_a_promised_job_is_in_the_way_only_of_bookings_before_its_end():
    yard = lab()
    yard.ask(api.SET_USER_QUOTA, user="ada", devices={"all": 8})
    yard.submit(HOUR, "h100:8", asker="ben", limit_s=HOUR)
    head = yard.submit(60, "h100:8", asker="ada", limit_s=HOUR)
    assert "8 in use" in refusal(yard.book, "l4", 1.5 * HOUR, HOUR, asker="ada").message
    yard.book("l4", WEEK, HOUR, asker="ada")
    yard.advance(HOUR + 1)
    assert yard.job(head).state == "running"


def test_a_users_other_jobs_do_not_take_the_quota_of_one_that_has_a_promise():
    yard = lab()
    yard.ask(api.SET_USER_QUOTA, user="ada", devices={"all": 8})
    yard.submit(HOUR, "h100:8", asker="ben")
    head, other = yard.submit(60, "h100:8", asker="ada"), yard.submit(DAY, asker="ada", limit_s=DAY)
    assert yard.job(other).reason_code == "quota"
    yard.advance(HOUR)
    assert yard.job(head).state == "running"


def test_small_jobs_do_not_keep_a_large_one_at_the_quota_for_ever():
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, devices={"all": 8})
    for _ in range(4):
        yard.submit(1000, asker="ada", limit_s=1000)
        yard.advance(100)
    yard.submit(1000, asker="ada", limit_s=1000, array="0-999")
    large = yard.submit(60, "h100:8", asker="ben")
    yard.advance(2 * HOUR)
    assert yard.job(large).state == "succeeded"


def test_time_at_a_quota_or_behind_another_job_does_not_count_as_waiting():
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, devices={"l4": 1})
    first = yard.submit(DAY, limit_s=DAY)
    later = [yard.submit(60), yard.submit(60, "h100", after=[first])]
    yard.advance(2 * DAY)
    assert states(yard, later) == ["succeeded"] * 2
    assert yard.scheduler.state.usage.longest_wait_s == {"l4": 0, "h100": 0}


def test_a_users_own_caps_override_the_default():
    yard = lab()

    def caps(**changes):
        quota = yard.ask(api.SET_USER_QUOTA, user="ada", **changes).user_quota
        return quota.devices, quota.longest_s

    yard.ask(api.SET_USER_QUOTA, user="default", devices={"all": 2}, longest_s=HOUR)
    assert caps(devices={"h100": 1}) == ({"all": 2, "h100": 1}, HOUR)
    assert caps(devices={"all": None}, longest_s=DAY) == ({"h100": 1}, DAY)
    assert caps(devices={"all": "default"}, longest_s="default") == ({"all": 2, "h100": 1}, HOUR)
    assert "'ada'" in refusal(yard.ask, api.SET_USER_QUOTA, user="adaa").message
    assert refusal(caps, devices={"t4": 1}).code == Code.UNKNOWN_GPU
    assert refusal(yard.ask, api.SET_ORG_QUOTA, "nobody").code == Code.NOT_FOUND


def test_only_its_owner_or_an_admin_stops_keeps_or_extends_a_job():
    yard = lab(1)
    adas = [yard.submit(HOUR, asker="ada", labels={"a": "b"}) for _ in range(2)]
    bens = yard.submit(HOUR, asker="ben", labels={"a": "b"})
    for endpoint, more in [(api.STOP, {}), (api.KEEP, {}), (api.EXTEND, {"by_s": 1})]:
        assert refusal(yard.ask, endpoint, asker="ben", id=adas[0], **more).code == Code.FORBIDDEN
    assert yard.ask(api.STOP_MANY, asker="ben", labels={"a": "b"}).jobs == 1
    assert states(yard, [*adas, bens]) == ["running", "queued", "stopped"]
    yard.ask(api.STOP, id=adas[1])
    yard.ask(api.STOP_ANY_JOB, id=adas[0])
    stops = [e for e in yard.events if isinstance(e, ev.JobWithdrawn | ev.StopRequested)]
    assert [event.user for event in stops] == ["ben", "admin", "operator"]
    assert [job.id for job in yard.ask(api.LIST, user="ben").jobs] == [bens]


@pytest.mark.parametrize("restart", [False, True])
def test_the_operator_puts_a_job_before_another_orgs_promise(restart):
    yard = lab(1)
    yard.add_org("other")
    yard.submit(HOUR)
    head, urgent = yard.submit(HOUR, org="other"), yard.submit(HOUR)
    assert since_start(yard.ask(api.BUMP, id=urgent).expected_start) == HOUR
    if restart:
        yard.restart_scheduler()
    yard.advance(HOUR)
    assert (yard.job(urgent).state, yard.job(head, "other").state) == ("running", "queued")
    assert "not queued" in refusal(yard.ask, api.BUMP, id=urgent).message


def test_a_job_that_a_lowered_quota_rules_out_is_in_nobodys_way():
    yard = lab(1)
    yard.submit(60)
    long, plain = yard.submit(60, limit_s=HOUR), yard.submit(60)
    yard.ask(api.SET_ORG_QUOTA, longest_s=600)
    yard.advance(60)
    assert (yard.job(long).reason_code, yard.job(plain).limit_s) == ("quota", 600)
    yard.ask(api.SET_ORG_QUOTA, longest_s=None)
    yard.advance(60)
    assert yard.job(long).state == "running"


def test_no_devices_are_saved_for_a_job_that_another_cap_keeps_out():
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, devices={"h100": 4})
    yard.submit(2 * HOUR, "h100", limit_s=2 * HOUR)
    yard.submit(60, "h100:4", asker="ada")
    yard.advance(1.5 * HOUR)
    yard.ask(api.SET_ORG_QUOTA, devices={"all": 2})
    assert yard.job(yard.submit(60, "h100", asker="ben")).state == "running"


def test_a_job_at_its_users_cap_on_one_type_gets_another_when_the_org_has_room():
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, devices={"l4": 1})
    yard.ask(api.SET_USER_QUOTA, user="ada", devices={"h100": 0})
    yard.submit(60, asker="ben")
    job = yard.submit(60, ["h100", "l4"], asker="ada")
    yard.advance(60)
    assert yard.job(job).state == "running"
