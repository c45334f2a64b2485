import pytest

from podyard import PodyardError
from podyard.hardware.names import Ask, parse_gpu, parse_gpus


@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("L4", Ask("l4")),
        (" a100-80GB ", Ask("a100-80gb")),
        ("A100", Ask("a100-40gb")),
        ("H100!", Ask("h100")),
        ("a10", Ask("a10g")),
        ("T4:4", Ask("t4", 4)),
        ("any:2", Ask("any", 2)),
        ("l4-fraction", Ask("l4", milli=125)),
        ("l4:3/8", Ask("l4", milli=375)),
        ("l4:0.25", Ask("l4", milli=250)),
        ("none", Ask("none", 0)),
        ("v5p-8", Ask("v5p", 4, shape=(2, 2, 1))),
        ("v5litepod-8", Ask("v5e", 8, shape=(2, 4))),
    ],
)
def test_a_name_means_one_thing_and_reads_back(name, ask):
    assert parse_gpu(name) == ask == parse_gpu(str(ask))


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("L40", "'l40s'"),
        ("A100-8:8", "'a100-80gb'"),
        ("T4:0", "t4:2"),
        ("T4:", "t4:2"),
        ("l4:1.5", "l4:0.25"),
        ("v5p", "v5p-8"),
        ("", "--pools"),
    ],
)
def test_a_near_miss_is_refused_with_a_suggestion(name, hint):
    with pytest.raises(PodyardError) as refusal:
        parse_gpu(name)
    assert refusal.value.code == "unknown_gpu"
    assert hint in refusal.value.message


def test_lists_and_commas_mix():
    assert parse_gpus(["h100, l4", "L4", "t4"]) == (Ask("h100"), Ask("l4"), Ask("t4"))


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("v6e-20", "v6e-16 (4x4) or v6e-32 (4x8)"),
        ("v5p-4x4x5", "v5p-128 (4x4x4) or v5p-256 (4x4x8)"),
        ("v5litepod-8x2", "v5litepod-16 (4x4)"),
        ("v4-2", "v4-8 (2x2x1)"),
        ("v6e-512", "v6e-256 (16x16)"),
    ],
)
def test_a_slice_that_no_pod_has_gets_the_sizes_on_either_side(name, nearest):
    with pytest.raises(PodyardError) as refusal:
        parse_gpu(name)
    assert refusal.value.message.endswith(f"Did you mean {nearest}?")
