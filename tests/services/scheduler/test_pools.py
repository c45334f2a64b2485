"""How many devices are free, and how many of those jobs of one could get."""

import pytest

from fleets import block, fleet
from podyard.messages import api
from virtual_yard import VirtualYard


def free(yard, gpu):
    (pool,) = (pool for pool in yard.ask(api.POOLS).pools if pool.gpu == gpu)
    return pool.free, pool.free_singly


@pytest.mark.parametrize(
    ("pool", "gpu", "at_first", "in_the_end"),
    [("l4", "l4", (34, 18), (16, 0)), ("l4-fraction", "l4:0.125", (64, 64), (0, 0))],
)
def test_as_many_jobs_of_one_start_as_are_free_singly(pool, gpu, at_first, in_the_end):
    yard = VirtualYard()
    assert free(yard, pool) == at_first
    jobs = [yard.submit(60, gpu) for _ in range(at_first[1] + 1)]
    assert [yard.job(job).state for job in jobs] == ["running"] * at_first[1] + ["queued"]
    assert free(yard, pool) == in_the_end


@pytest.mark.parametrize("greed", [{"cpu": 150}, {"memory_mib": 1_700_000}])
def test_cards_whose_host_is_short_of_cores_or_memory_are_not_free_singly(greed):
    yard = VirtualYard(fleet(block(hosts=1)))
    yard.submit(60, "h100", **greed)
    assert free(yard, "h100") == (7, 1)
    assert [yard.job(yard.submit(60, "h100")).state for _ in range(2)] == ["running", "queued"]


def test_only_some_tpus_come_as_one_chip():
    yard = VirtualYard()
    assert (free(yard, "v5p"), free(yard, "v6e")) == ((8960, 0), (256, 256))
    assert yard.job(yard.submit(60, "v6e-1")).state == "running"
