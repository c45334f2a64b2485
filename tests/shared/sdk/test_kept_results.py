"""What an instance does when it has no room for a spawned call's result."""

from podyard.sdk import protocol as p
from podyard.sdk.kept_results import KeptResults
from podyard.sdk.reporting import Reporter


def test_a_fetched_result_makes_room_for_another(tmp_path, monkeypatch):
    monkeypatch.setattr(p, "LASTING_BYTES", 1500)
    monkeypatch.setattr(p, "UNFETCHED_BYTES", 1500)
    kept, endings = KeptResults(tmp_path), [p.Ended(f"fc-a-{n}", bytes(1000)) for n in range(4)]
    assert [kept.keep(each) for each in endings[:3]] == ["lasting", "until fetched", "no"]
    kept.release("fc-a-1")
    assert kept.keep(endings[3]) == "until fetched"
    assert [path.name for path in (tmp_path / "calls").iterdir()] == ["fc-a-3.msgpack"]


def test_a_result_that_cannot_be_written_is_reported_once_with_no_output_enabled(tmp_path, capsys):
    (tmp_path / p.KEPT_NAME).mkdir()
    assert KeptResults(tmp_path).keep(p.Ended("fc-a-1")) == "no"
    reporter = Reporter(enabled=False)
    for call in ("fc-a-1", "fc-a-2"):
        reporter.not_kept(call)
    (line,) = capsys.readouterr().err.splitlines()
    assert "no room to keep the result of fc-a-1" in line
