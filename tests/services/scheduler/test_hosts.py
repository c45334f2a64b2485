"""Drains, changed fleet files, groups' hosts, and the map of it all."""

import pytest

from fleets import HOUR, block, fleet
from podyard.base.errors import PodyardError
from podyard.config.fleet_file import parse_fleet
from podyard.messages import api
from podyard.messages import events as ev
from virtual_yard import WORKER, VirtualYard


def health(yard):
    return [host.health for host in yard.ask(api.HOSTS).hosts]


def test_a_drained_host_finishes_its_jobs_and_takes_no_more():
    yard = VirtualYard(fleet(block(hosts=1)))
    running = yard.submit(600, "h100")
    assert list(yard.ask(api.DRAIN, patterns=["la*"]).hosts) == ["lab/0/0"]
    waiting = yard.submit(1, "h100")
    assert health(yard) == ["draining"]
    yard.advance(HOUR)
    assert (yard.job(running).state, health(yard)) == ("succeeded", ["drained"])
    assert "drained" in yard.job(waiting).reason
    assert yard.job(waiting).expected_start is None
    yard.ask(api.RESUME, patterns=["lab/0"])
    assert yard.job(waiting).state == "running"


def test_a_drains_reason_lasts_until_it_is_changed_or_the_host_resumes():
    yard = VirtualYard(fleet(block(hosts=2)))

    def reasons():
        mapped = [host.reason for host in yard.ask(api.HOSTS).hosts]
        assert mapped == list(yard.ask(api.LIST_HOSTS).hosts.values())
        return [reason.removeprefix("The operator drained it") for reason in mapped]

    yard.ask(api.DRAIN, patterns=["lab/0/0"], reason="new fans")
    yard.ask(api.DRAIN, patterns=["lab/0/0"], force=True)
    yard.ask(api.DRAIN, patterns=["lab"])
    assert reasons() == [": new fans.", "."]
    yard.ask(api.DRAIN, patterns=["lab"], reason="Back at noon.")
    yard.restart_scheduler()
    assert reasons() == [": Back at noon."] * 2
    assert yard.scheduler.state.roster.drained == {"lab/0/0": True, "lab/0/1": False}
    yard.ask(api.RESUME, patterns=["lab"])
    yard.ask(api.DRAIN, patterns=["lab"])
    assert reasons() == [".", "."]


def test_the_operator_sees_hosts_that_are_down_and_whose_jobs_are_on_them():
    yard = VirtualYard(fleet(block(hosts=2)))
    yard.add_org("other")
    job = yard.submit(600, "h100")
    yard.ask(api.DRAIN, patterns=["lab/0/1"])
    assert yard.ask(api.HOSTS, "other").hosts[0].uses[0].user is None
    yard.tell(ev.WorkerLost(WORKER, "first"))
    busy, drained = yard.ask(api.ALL_HOSTS, idle=False).hosts
    assert (busy.health, busy.reason) == ("down", f"Its worker, {WORKER}, is not running.")
    assert [(use.id, use.org, use.user) for use in busy.uses] == [(job, "demo", "admin")]
    assert drained.reason == f"The operator drained it. {busy.reason}"


def test_a_forced_drain_requeues_at_no_charge():
    yard = VirtualYard(fleet(block(hosts=2)))
    done, cut_off = yard.run(60, "h100"), yard.submit(600, "h100")
    yard.advance(300)
    yard.ask(api.DRAIN, patterns=done.hosts, force=True)
    yard.advance(600)
    job = yard.job(cut_off)
    assert (job.state, job.attempts, job.billed_s) == ("succeeded", 2, 600)
    assert job.hosts != done.hosts
    assert yard.job(done.id) == done


def test_a_gang_that_a_drain_makes_impossible_keeps_no_hosts_idle():
    yard = VirtualYard(fleet(block(hosts=2)))
    yard.submit(600, "h100:8")
    gang, small = yard.submit(60, "h100:16"), yard.submit(60, "h100", limit_s=2 * HOUR)
    yard.ask(api.DRAIN, patterns=["lab/0/0"])
    assert (yard.job(gang).state, yard.job(small).state) == ("queued", "running")


def test_a_drain_of_nothing_drains_nothing():
    yard = VirtualYard(fleet(block(hosts=1)))
    with pytest.raises(PodyardError, match=r"No host matches 'labs'.* Did you mean 'lab'"):
        yard.ask(api.DRAIN, patterns=["lab", "labs"])
    assert health(yard) == ["up"]


@pytest.mark.parametrize(
    "changed",
    [block(name="new", hosts=1), block("p5.4xlarge", hosts=1), block(hosts=1, order=3)],
    ids=["its block is gone", "its host has shrunk", "its block is smaller"],
)
def test_a_changed_fleet_harms_no_running_job(changed):
    yard = VirtualYard(fleet(block(hosts=2)))
    running = [yard.submit(600, "h100:8") for _ in range(2)]
    too_big, small = yard.submit(1, "h100:16"), yard.submit(60, "h100")
    dearer = fleet(changed).replace('"10.00"', '"60.00"')
    yard.tell(ev.FleetDeclared(parse_fleet(dearer, "fleet.toml")))
    assert yard.job(too_big).state == "failed"
    assert "more than this fleet can give" in yard.job(too_big).reason
    yard.advance(HOUR)
    assert [yard.job(job).charge for job in running] == ["13.333333"] * 2
    assert yard.job(small).charge == "1.000000"
    assert all(pool.free == pool.total for pool in yard.ask(api.POOLS).pools)


def group_of_two():
    yard = VirtualYard(fleet(block(hosts=2, sub_blocks=2)))
    yard.cores[0].apply = lambda event, at: None  # These tests speak for capacity.
    yard.tell(ev.GroupDeclared("demo", "g", "p5.48xlarge", 2))
    for number in range(2):
        yard.tell(ev.InstanceRequested(f"job-{number}", "demo", "admin", "g", "g-x", ("lab/1",)))
    return yard


def test_a_groups_hosts_are_for_its_own_jobs_alone():
    yard = group_of_two()
    yard.restart_scheduler()
    inside, outside = yard.submit(60, None, group="g"), yard.submit(60, "h100:24")
    assert yard.job(inside).hosts == ["lab/1/0", "lab/1/1"]
    yard.advance(60)
    assert (yard.job(inside).charge, yard.job(outside).state) == ("0.000000", "queued")
    assert yard.job(yard.submit(60, "h100:16")).state == "running"


def test_a_groups_job_runs_again_when_an_instance_is_replaced_and_stops_with_the_group():
    yard = group_of_two()
    job = yard.submit(600, None, group="g")
    yard.tell(ev.InstanceDismissed("job-0", "demo", "Replaced."))
    assert "Waiting for enough instances of the group g" in yard.job(job).reason
    yard.tell(ev.InstanceRequested("job-2", "demo", "admin", "g", "g-y", ("lab",)))
    assert (yard.job(job).state, yard.job(job).attempts) == ("running", 2)
    yard.tell(ev.GroupRemoved("demo", "g"))
    assert yard.job(job).state == "stopped"


def test_the_map_shows_others_use_but_not_whose_it_is():
    yard = VirtualYard(credit="10000")
    yard.add_org("other")
    job = yard.submit(60, "v5p-16")
    mine, theirs = (yard.ask(api.HOSTS, org, hosts="usc-v5p", limit=3) for org in ("demo", "other"))
    assert (mine.total, mine.next) == (2240, 3)
    assert [host.origin for host in mine.hosts] == [(0, 0, 0), (0, 0, 1), (0, 0, 2)]
    assert [[use.id for use in host.uses] for host in mine.hosts] == [[job], [job], []]
    (use,) = theirs.hosts[0].uses
    assert (use.id, use.org, use.slice.shape) == (None, None, "2x2x2")
    assert yard.ask(api.HOSTS, "other", hosts="usc-a4x").total == 0
