import numpy as np
import pytest

from podyard import PodyardError
from podyard.config.fleet import Limits
from podyard.messages import api
from real_yard import SMALL_FLEET
from virtual_yard import VirtualYard


def product(a, b, gpu="l4"):
    a, b = ({"shape": shape, "seed": 1} for shape in (a, b))
    return {"gpu": gpu, "task": {"kind": "matmul", "a": a, "b": b}}


NAP = {"kind": "sleep", "seconds": 1}
DEEP = {"values": np.ones([1] * 33).tolist()}
REFUSALS = {
    "an unknown GPU": ({"gpu": "h10", "task": NAP}, "unknown_gpu", "Did you mean 'h100'"),
    "no GPU": ({"task": NAP}, "bad_request", "'gpu' is missing"),
    "an unknown field": ({"gpu": "l4", "task": NAP, "limit": 5}, "bad_request", "'limit'"),
    "more than the fleet has": ({"gpu": "t4:64", "task": NAP}, "never_fits", "t4"),
    "a zone without it": ({"gpu": "l4", "zone": "melbourne-a", "task": NAP}, "never_fits", "mel"),
    "shapes that do not multiply": (product([2, 3], [4, 5]), "bad_shape", "2x3"),
    "stacks that do not broadcast": (product([2, 3, 4], [5, 4, 3]), "bad_shape", "2x3x4"),
    "a stack too deep": (
        {"gpu": "l4", "task": {"kind": "matmul", "a": DEEP, "b": DEEP}},
        "bad_shape",
        "33 dimensions",
    ),
    "a stack past counting": (product([2**30] * 32, [2**30]), "too_large", "any memory"),
    "a stack past the device": (
        product([100, 4000, 4000], [100, 4000, 1], "l4-fraction"),
        "out_of_memory",
        "A stack of 100 4000x1x4000",
    ),
    "past the device": (product([40_000] * 2, [40_000, 1], "l4-fraction"), "out_of_memory", "GiB"),
    "past the worker": (product([70_000] * 2, [70_000, 1], "h100"), "out_of_memory", "real memory"),
    "past the worker, once sharded": (
        product([20_000] * 2, [20_000] * 2, "v5p-512"),
        "out_of_memory",
        "fewer devices",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_request_is_refused_and_leaves_no_trace(case):
    request, code, words = REFUSALS[case]
    yard = VirtualYard()
    before = len(yard.events)
    with pytest.raises(PodyardError) as refusal:
        yard.ask(api.SUBMIT, **request)
    assert (refusal.value.code, len(yard.events)) == (code, before)
    assert words in refusal.value.message


def test_a_key_lasts_for_ever_and_belongs_to_one_request():
    yard = VirtualYard()
    first = yard.submit(5, key="k")
    assert yard.submit(5, key="k") == first
    yard.advance(10)
    assert yard.submit(5, key="k") == first
    with pytest.raises(PodyardError, match="differs"):
        yard.submit(6, key="k")


def test_the_queue_is_bounded_for_each_org():
    yard = VirtualYard(SMALL_FLEET + "[limits]\nqueued_jobs = 3")
    yard.add_org("other")
    for _ in range(2 + 3):
        yard.submit(60)
    with pytest.raises(PodyardError, match="3 jobs queued"):
        yard.submit(60)
    assert yard.job(yard.submit(60, org="other"), "other").state == "queued"


def test_a_result_past_the_limit_of_a_file_is_refused():
    yard = VirtualYard(f"{SMALL_FLEET}[limits]\nfile_mib = 2048")
    with pytest.raises(PodyardError, match="2 GiB"):
        yard.ask(api.SUBMIT, **product([30_000, 1], [1, 30_000]))


def test_a_broadcast_operand_takes_its_memory_once():
    yard = VirtualYard()
    # A copy of b for each of the 10,000 matrices would take 640 GB.
    job = yard.ask(api.SUBMIT, **product([10_000, 1, 4000], [1, 4000, 4000], "l4-fraction"))
    assert yard.job(job.id).state == "running"


def test_the_default_limits():
    assert (Limits().request_kib, Limits().file_mib, Limits().queued_jobs) == (
        256,
        131_072,
        100_000,
    )


def test_a_list_of_gpus_is_an_order_of_preference():
    yard = VirtualYard()
    jobs = [yard.job(yard.submit(60, ["t4:8", "a10g:8"])) for _ in range(3)]
    assert [job.gpu for job in jobs] == ["t4", "t4", "a10g"]


def test_any_takes_the_cheapest_card_that_is_free():
    yard = VirtualYard()
    assert [yard.job(yard.submit(60, "any")).gpu for _ in range(17)] == ["t4"] * 16 + ["l4"]


def test_jobs_are_listed_newest_first_across_pages():
    yard = VirtualYard()
    ids = [yard.submit(n % 2 * 100, labels={"third": str(n % 3)}) for n in range(9)]
    first = yard.ask(api.LIST, limit=5)
    rest = yard.ask(api.LIST, limit=5, before=first.next)
    assert [job.id for job in first.jobs + rest.jobs] == ids[::-1]
    assert rest.next is None
    chosen = yard.ask(api.LIST, state="succeeded", labels={"third": "0"})
    assert [job.id for job in chosen.jobs] == [ids[6], ids[0]]


def test_an_unknown_state_is_refused_with_the_known_ones():
    with pytest.raises(PodyardError, match=r"'done' is not 'queued', .*'succeeded'"):
        VirtualYard().ask(api.LIST, state="done")
