import pytest

from podyard import PodyardError
from podyard.hardware.fleet_file import load_fleet, parse_fleet
from real_yard import SMALL_FLEET

MISTAKES = [
    ("hosts = 2", "host = 2", "host"),
    ("hosts = 2", "hosts = 0", "hosts"),
    ("hosts = 2", "hosts = ", "line 12"),
    ('"g6.xlarge"', '"g6.xlarg"', "Did you mean 'g6.xlarge'"),
    ('"4.55"', '"4.555"', "hourly"),
    ('"second"', '"hour"', "billed_by"),
    ("l4 = ", "t4 = ", "price"),
]


@pytest.mark.parametrize(("right", "wrong", "words"), MISTAKES)
def test_a_mistake_is_named_with_its_place(right, wrong, words):
    with pytest.raises(PodyardError, match=r"fleet\.toml.*\d") as refusal:
        parse_fleet(SMALL_FLEET.replace(right, wrong), "fleet.toml")
    assert refusal.value.code == "bad_fleet"
    assert words in refusal.value.message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "f.toml").write_text(SMALL_FLEET, encoding, newline="\r\n")
    assert load_fleet(tmp_path / "f.toml") == parse_fleet(SMALL_FLEET, "f.toml")
