"""Volumes, and the operator's own folders."""

import asyncio
import os
import random
import shutil
import zipfile

import pytest

from podyard import PodyardError
from podyard.base.units import MIB
from podyard.messages.volumes import BLOCK_BYTES
from podyard_launcher.admin import operate
from programs import folder_of, run, shell, started
from real_yard import SMALL_FLEET, new_mark


@pytest.fixture(scope="module")
def org(yard):
    return yard.new_org()


@pytest.fixture
async def client(yard, org):
    """With an empty volume, `data`."""
    async with yard.client(org) as client:
        await client.create_volume("data")
        yield client
        await client.remove_volume("data")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


async def read(client, path):
    return b"".join([data async for data in client.read_from_volume("data", path)])


def test_a_folder_goes_in_and_what_a_job_wrote_comes_out(yard, tmp_path):
    corpus = folder_of(tmp_path / "corpus", {"a": "1", "é f/b": "2", ".gitignore": "a"})
    yard.cli("volume", "create", "corpus")
    assert yard.json("volume", "put", "corpus", corpus) == {"files": 3, "sent_bytes": 3}
    script = "cd /volumes/corpus; mkdir out; cat a */b > out/both"
    yard.cli("run", "--gpu", "l4", "--volume", "corpus", "python:base", "--", "sh", "-c", script)
    yard.cli("volume", "rm", "corpus", "é f")
    yard.cli("volume", "get", "corpus", "/", tmp_path / "back")
    assert contents(tmp_path / "back") == {"a": b"1", ".gitignore": b"a", "out/both": b"12"}


async def test_only_what_differs_is_sent(client, tmp_path):
    files = {"large": random.Random(0).randbytes(3 * BLOCK_BYTES), "a": "1", "b": "2"}
    source = folder_of(tmp_path / "source", files)
    assert (await client.put_in_volume("data", source)).sent_bytes == 3 * BLOCK_BYTES + 2
    assert (await client.put_in_volume("data", source)).sent_bytes == 0
    with (source / "large").open("r+b") as large:
        os.pwrite(large.fileno(), b"changed", BLOCK_BYTES + 5)
    (source / "a").write_text("3")
    assert (await client.put_in_volume("data", source)).sent_bytes == BLOCK_BYTES + 1

    await run(client, shell("printf 4 > /volumes/data/b", volumes=["data"]))
    assert (await client.put_in_volume("data", source)).sent_bytes == 1
    await client.get_from_volume("data", "", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(source)


async def test_an_interrupted_put_leaves_the_old_file_whole(client, tmp_path):
    (file := tmp_path / "model").write_bytes(old := b"o" * 8 * MIB)
    await client.put_in_volume("data", file)
    file.write_bytes(new := b"n" * 8 * MIB)

    def interrupt(doing, done, total):
        if doing.startswith("sending") and done > total / 4:
            putting.cancel()

    putting = asyncio.create_task(client.put_in_volume("data", file, progress=interrupt))
    with pytest.raises(asyncio.CancelledError):
        await putting
    assert [entry.path async for entry in client.list_volume("data")] == ["model"]
    assert await read(client, "model") == old
    await client.put_in_volume("data", file)
    assert await read(client, "model") == new


async def test_links_and_paths_lead_nobody_out_of_a_volume(yard, client, tmp_path):
    outside = folder_of(tmp_path / "outside", {"key": (mark := new_mark())})
    script = f"cd /volumes/data; ln -s {outside} away; ln -s {outside}/key key; ln -s ../.. up"
    assert (await run(client, shell(script, volumes=["data"]))).text == ""
    (mine := tmp_path / "mine").write_text("mine")

    for path in ("away/key", "up/key", "../key", "a/../../key"):
        for attempt in (
            read(client, path),
            client.get_from_volume("data", path, tmp_path / "got"),
            client.put_in_volume("data", mine, path),
            client.remove_from_volume("data", path),
        ):
            with pytest.raises(PodyardError):
                await attempt
    with pytest.raises(PodyardError):
        await read(client, "key")
    await client.get_from_volume("data", "", tmp_path / "all")
    assert mark.encode() not in contents(tmp_path / "all").values()
    await client.put_in_volume("data", mine, "key")
    await client.remove_from_volume("data", "away")
    assert contents(outside) == {"key": mark.encode()}


@pytest.mark.parametrize(
    ("volumes", "words"),
    [
        (["dta"], "no volume 'dta'. Did you mean 'data'"),
        (["data:/usr/lib"], "system needs that folder"),
        (["data:/a/../etc"], "system needs that folder"),
        (["data:/"], "system needs that folder"),
        (["data:here"], "with a whole path"),
        (["data:/a", "data:/a/b"], "overlap"),
    ],
)
async def test_a_bad_mount_is_refused_at_submission(client, volumes, words):
    with pytest.raises(PodyardError, match=words):
        await client.submit(shell("true", volumes=volumes))


async def test_colleagues_read_a_volume_and_write_only_in_a_shared_one(yard, org, client, tmp_path):
    await client.put_in_volume("data", source := folder_of(tmp_path, {"a": "1"}))
    await client.create_volume("common", shared=True)
    async with yard.new_user(org, "colleague") as colleague, yard.client() as stranger:
        ran = await run(colleague, shell("cat /d/a; touch /d/b || true", volumes=["data:/d:ro"]))
        assert (ran.text, b"Read-only" in ran.stderr) == ("1", True)
        await colleague.put_in_volume("common", source)
        for attempt in (
            colleague.submit(shell("true", volumes=["data"])),
            colleague.put_in_volume("data", source),
            colleague.remove_from_volume("data", "a"),
            colleague.remove_volume("data"),
        ):
            with pytest.raises(PodyardError, match="Only admin"):
                await attempt
        with pytest.raises(PodyardError, match="has no volume"):
            await read(stranger, "a")


async def test_a_volume_is_removed_only_when_idle_and_is_then_erased(yard, client, tmp_path):
    await client.create_volume("doomed")
    await client.put_in_volume("doomed", folder_of(tmp_path, {"a": (mark := new_mark())}))
    job = await started(client, shell("echo ready; sleep 100", volumes=["doomed:ro"]))
    with pytest.raises(PodyardError, match=f"{job.id} uses 'doomed'"):
        await client.remove_volume("doomed")
    await client.wait(await client.stop(job.id))
    assert yard.files_with(mark)
    await client.remove_volume("doomed")
    async with operate(yard.home) as operator:
        await operator.sweep()
    assert yard.files_with(mark) == []


async def test_a_job_that_digs_too_deep_to_be_measured_is_stopped(client):
    script = "cd /volumes/data; mkdir -p $(printf d/%.0s $(seq 230)); sleep 100"
    job = (await run(client, shell(script, volumes=["data"]))).job
    assert (job.state, "more than 200 deep" in job.reason) == ("stopped", True)


@pytest.mark.heavy
async def test_up_offers_an_operators_folder_on_a_running_yard(own_yard, open_folder):
    yard, sets = own_yard.up(fleet=SMALL_FLEET), folder_of(open_folder, {"a": "1"})
    yard.cli("admin", "credit", "demo", 100)
    other, pids = yard.new_org(), yard.pids()
    yard.up(fleet=f'{SMALL_FLEET}[folders.sets]\npath = "{sets}"\norgs = ["demo"]\n')
    assert yard.pids() == pids
    (yard.folder / "all.toml").write_text(
        f'{SMALL_FLEET}[folders.all]\npath = "{yard.folder}"\norgs = ["demo"]\n'
    )
    assert "overlaps the yard's home" in yard.refusal("up", "--fleet", "all.toml")[1]
    (sets / "closed").touch(0o000)
    async with yard.client() as client, yard.client(other) as stranger:
        assert [data async for data in client.read_from_volume("sets", "a")] == [b"1"]
        with pytest.raises(PodyardError, match="Permission denied"):
            await client.get_from_volume("sets", "closed", yard.folder / "got")
        ran = await run(client, shell("cd /volumes/sets; cat a; touch b || true", volumes=["sets"]))
        assert (ran.text, b"Read-only" in ran.stderr) == ("1", True)
        with pytest.raises(PodyardError, match="only to be read"):
            await client.remove_from_volume("sets", "a")
        with pytest.raises(PodyardError, match="has no volume"):
            await stranger.submit(shell("true", volumes=["sets"]))

        job = await started(client, shell("echo ready; sleep 100"))
        shutil.copytree(yard.home.volumes, root := yard.folder / "new-root")
        (yard.folder / "moved.toml").write_text(f'{SMALL_FLEET}[volumes]\nroot = "{root}"')
        assert job.id in yard.cli("up", "--fleet", "moved.toml", status=1).stderr


@pytest.mark.heavy
async def test_a_backup_has_volumes_and_checkpoints_and_follows_no_link(own_yard):
    yard = own_yard.up(fleet=SMALL_FLEET)
    yard.cli("admin", "credit", "demo", 100)
    outside = folder_of(yard.folder / "outside", {"key": (mark := new_mark())})
    script = f"""
        cat /d/a $PODYARD_CHECKPOINT/step; readlink /d/away
        echo kept > /d/a; ln -sfn {outside} /d/away; echo 7 > $PODYARD_CHECKPOINT/step
    """
    async with yard.client() as client:
        await client.create_volume("data")
        job = (await run(client, shell(script, volumes=["data:/d"]))).job
    assert yard.json("admin", "backup", "bare.zip", "--no-volumes")["folders"] is None
    (volume,) = yard.home.volumes.glob("demo/volumes/*")
    with (volume / "holes").open("wb") as holes:
        holes.truncate(2**41)
    assert (
        "'holes' is left out, as it has 2 TiB of holes"
        in yard.cli("admin", "backup", "yard.zip").stderr
    )
    with zipfile.ZipFile(yard.folder / "yard.zip") as backup:
        assert not any(mark.encode() in backup.read(name) for name in backup.namelist())

    yard.cli("down")
    shutil.rmtree(yard.home.root)
    yard.cli("admin", "restore", "yard.zip")
    assert yard.up().cli("rerun", job.id, "--resume").stdout == f"kept\n7\n{outside}\n"
