import re

import pytest

pytestmark = pytest.mark.heavy

CAUSES = ["JobSubmitted", "JobPlaced", "AttemptStarted", "AttemptEnded", "AttemptClosed"]


def test_it_tells_causes_before_effects(own_yard):
    said = own_yard.cli("demo").stdout
    events = re.findall(r"^ *[0-9.]+  \S+ +([A-Z]\w+)$", said, re.MULTILINE)
    assert [event for event in events if event in CAUSES] == CAUSES
    assert set(events[-2:]) == {"JobCharged", "JobCertified"}
    assert "1, NVIDIA T4 (simulated)" in said
    assert "sharded on Mesh" in said


def test_without_a_sandbox_it_leaves_the_command_out(own_yard, tmp_path):
    done = own_yard.cli("demo", env={"PODYARD_BWRAP": str(tmp_path / "missing")})
    assert "No sandbox runs here" in done.stderr
    assert "VERIFIED" in done.stdout
    assert "nvidia-smi" not in done.stdout
