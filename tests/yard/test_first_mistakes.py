"""What the command line says to a first-time user's slips, and about many jobs at once."""

import asyncio
import json
import os
import pty
import zipfile

import pytest

from podyard.base.errors import PodyardError
from podyard_cli import main
from podyard_cli.jobs import run_arguments
from real_yard import PODYARD, sleep


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run --gpu l4 python:base python m.py --lr 1", "'python' follows the image. Put `--`"),
        ("run --gpu l4 python:base python -u m.py", "Put `--`"),
        ("run python:base train --time 5", "Put `--`"),
        ("run python:base ls -p", "Put `--`"),
        ("run --time 10 python:base -- true", "use --limit"),
        ("run --gres=gpu:2 python:base -- true", "use --gpu"),
        ("run --gpu l4 python:base --mem 4G -- true", "use --memory"),
        ("run --job-name x python:base -- true", "use --name"),
        ("run --cpus-per-task=4 python:base -- true", "use --cpu"),
        ("run --partition gpu python:base -- true", "--zone"),
        ("run -N 2 python:base -- true", "h100:16"),
        ("matmul a.npy b.npy --gpu l4 --time 5", "use --limit"),
        ("run --limt 5 python:base -- true", "Did you mean --limit"),
        ("logs job-1 job-2", "Too many arguments: job-2."),
    ],
)
def test_a_line_that_cannot_be_parsed_is_told_what_to_change(line, advice):
    with pytest.raises(PodyardError, match=advice):
        main._run(*run_arguments.part(line.split()))


def test_a_backup_leaves_other_files_alone(yard, tmp_path):
    (text := tmp_path / "sweep.jsonl").write_text("{}\n")
    with zipfile.ZipFile(archive := tmp_path / "other.zip", "w") as other:
        other.writestr("backup.json", '{"format": 1}')
    for path in (text, archive):
        before = path.read_bytes()
        assert "not a Podyard backup" in yard.refusal("admin", "backup", path)[1]
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("manifest", "is_ours", "flags", "cause"),
    [
        ("{}", False, (), "another yard"),
        ('{"entries": 1000000}', True, (), "is ahead of this yard"),
        ('{"secrets": true}', True, (), "--passphrase-file"),
        ('{"folders": 2}', True, ("--no-volumes",), "--no-volumes"),
    ],
)
def test_a_backup_replaces_none_that_has_more(yard, tmp_path, manifest, is_ours, flags, cause):
    key = (yard.home.keys / "operator.seed").read_text() if is_ours else "another"
    with zipfile.ZipFile(path := tmp_path / "yard.zip", "w") as old:
        old.writestr("backup.json", manifest)
        old.writestr("home/keys/operator.seed", key)
    before = path.read_bytes()
    assert cause in yard.refusal("admin", "backup", path, *flags)[1]
    assert path.read_bytes() == before


@pytest.mark.heavy
def test_a_nightly_backup_replaces_the_last_one(own_yard):
    (path := own_yard.folder / "yard.zip").touch()
    own_yard.up().cli("admin", "backup", path)
    first = path.stat().st_ino
    own_yard.cli("admin", "backup", path)
    assert path.stat().st_ino != first


async def test_a_sweep_is_counted_by_state_and_its_tables_are_short(yard):
    org = yard.new_org()
    sweep, labels = ("--label", "sweep=lr", "--org", org), {"sweep": "lr"}
    async with yard.client(org) as client:
        done = await client.wait(await client.submit(sleep(labels=labels)))
        booking = await client.book({"gpu": "l4", "start": "+9h", "for_s": 60})
        request = sleep(gpu=None, labels=labels, booking=booking.id)
        await asyncio.gather(*(client.submit(request) for _ in range(25)))

    screen, terminal = pty.openpty()
    small = yard.env | {"LINES": "10", "TERM": "xterm"}
    watching = yard.spawn(PODYARD, "status", "-w", *sweep, stdout=terminal, env=small)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as drawn:
        frame = b""
        while b"\x1b[J" not in frame:
            frame += drawn.read(4096)
        watching.kill()
    assert b"26 jobs: 25 queued, 1 succeeded." in frame
    assert b"... 20 more lines do not fit." in frame

    stopped = yard.cli("stop", *sweep)
    assert (len(stopped.stdout.splitlines()), done.id in stopped.stdout) == (21, False)
    assert "and 5 more" in stopped.stderr
    assert "25 jobs: 25 stopped." in stopped.stderr
    assert "Already ended, and not listed: 1 job: 1 succeeded." in stopped.stderr
    assert len(yard.json("stop", booking.id, *sweep)) == 1 + 26

    typo = ("--label", "sweep=LR", "--org", org)
    assert yard.json("wait", *typo, status=1) == []
    assert "No job matches sweep=LR" in yard.cli("wait", done.id, *typo, status=1).stderr


@pytest.mark.heavy
async def test_a_booking_says_that_it_cuts_a_limit_and_shows_one_zone(yard):
    org, tokyo = yard.new_org(), {"TZ": "JST-9"}
    async with yard.client(org) as client:
        booking = await client.book({"gpu": "l4", "start": "+11h", "for_s": 600})

    def run(limit):
        options = ("--booking", booking.id, "--limit", limit, "--detach", "--org", org)
        return yard.cli("run", *options, "python:base", "--", "true", env=tokyo)

    assert "note:" not in run("10m").stderr
    cut = run("2h")
    assert "has only 10m left, so a limit of 2h is cut short" in cut.stderr
    assert " JST by admin" in cut.stdout
    request = json.dumps(sleep(gpu=None, booking=booking.id, limit_s=601))
    assert "cut short" in yard.cli("submit", "-", "--org", org, input=request).stderr
    shown = yard.cli("status", booking.id, "--org", org, env=tokyo).stdout
    assert (" AE" in shown, "JST" in shown) == (True, False)
    yard.cli("stop", booking.id, "--org", org)
