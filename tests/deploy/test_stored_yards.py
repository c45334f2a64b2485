"""Every yard that an earlier version stored opens whole, and goes on working."""

import json
import shutil

import pytest

from podyard import __version__
from programs import run, shell
from real_yard import matmul
from stored_yard import PASSPHRASE, SECRET, STORED, facts, only_what_was_known

VERSIONS = sorted(path.parent for path in STORED.glob("*/expected.json"))


def test_this_version_has_a_stored_yard():
    assert STORED / __version__ in VERSIONS


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
async def test_a_stored_yard_opens_whole(stored, own_yard, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    backup = shutil.make_archive(tmp_path / "yard", "zip", stored / "backup")
    has_secrets = (stored / PASSPHRASE).exists()
    unlock = ("--passphrase-file", stored / PASSPHRASE) if has_secrets else ()
    own_yard.cli("admin", "restore", backup, *unlock)
    told = await facts(own_yard.up(), tmp_path / "pulled", expected["months"])
    assert only_what_was_known(told, expected) == expected
    for org, known in expected["orgs"].items():
        assert told["orgs"][org]["users"] == known["users"]
        assert told["orgs"][org]["files"] == known["files"]

    async with own_yard.client() as client:
        assert (await client.wait(await client.submit(matmul()))).certified
        assert "23034MiB" in (await run(client, shell("nvidia-smi"))).text
    if has_secrets:  # A job finds its checkpoint, its variable, its secret and its volume.
        said = own_yard.cli("rerun", "saver", "--resume").stdout
        assert said == f"7\n7 {len(SECRET)}\nprint('hello')\n"
    own_yard.assert_audit_is_clean()
