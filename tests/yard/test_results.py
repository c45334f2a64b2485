"""What a job has made is kept, and its owner hears of whatever is not."""

import asyncio
import random
import shutil
from datetime import timedelta

import pytest

from podyard import PodyardError
from podyard.base.units import MIB
from podyard.bus.files import Files
from podyard_launcher.admin import operate
from programs import ended, folder_of, run, shell, started
from real_yard import PODYARD, SMALL_FLEET, new_mark
from terminal import Screen


@pytest.mark.heavy
@pytest.mark.timeout(900)
async def test_a_model_of_2100_mib_is_kept(own_yard):
    own_yard.up(fleet=SMALL_FLEET).cli("admin", "credit", "demo", 100)
    script = "cd $PODYARD_OUTPUT; yes weights | head -c 2100M > model.pt"
    async with own_yard.client() as client:
        job = await client.wait(await client.submit(shell(script, limit_s=600)))
    assert job.state == "succeeded"
    own_yard.cli("pull", job.id, "pulled")
    own_yard.cli("verify", "pulled")
    model = own_yard.folder / "pulled/outputs/model.pt"
    assert model.stat().st_size == 2100 * MIB
    model.unlink()
    own_yard.cli("down")
    shutil.rmtree(own_yard.home.bus)  # pytest keeps its last runs' folders.


async def test_2100_small_files_and_a_model_are_all_kept_and_certified(yard, tmp_path):
    script = "cd $PODYARD_OUTPUT; for n in $(seq 2100); do echo $n > $n; done; echo w > model.pt"
    async with yard.client(yard.new_org()) as client:
        job = (await run(client, shell(script))).job
        await client.pull(job.id, tmp_path)
        chained = shell(
            "cd $PODYARD_INPUT/all; ls | wc -l; cat 2100 model.pt", inputs={"all": {"job": job.id}}
        )
        assert (await run(client, chained)).text == "2101\n2100\nw\n"
    pulled = {path.name: path.read_text() for path in (tmp_path / "outputs").iterdir()}
    assert pulled == {str(n): f"{n}\n" for n in range(1, 2101)} | {"model.pt": "w\n"}
    yard.cli("verify", tmp_path)
    (tmp_path / "outputs/7").write_text("8\n")
    assert "outputs/7" in yard.refusal("verify", tmp_path, status=1)[1]


def test_a_folder_runs_as_it_is_and_whatever_stays_behind_is_named(yard, tmp_path):
    files = {".env": "TOKEN=1", ".gitignore": "data/\n", "data/big": "x", "train.sh": "ls -A"}
    folder = folder_of(tmp_path, files)
    script = "sh train.sh; ls -A $PODYARD_INPUT/all; echo weights > model.pt"
    words = "run", "--gpu", "l4", "--input", f"all={folder}", folder, "--", "sh", "-c", script
    done = yard.cli(*words)
    assert done.stdout.split() == [".gitignore", "train.sh", ".gitignore", "data", "train.sh"]
    assert "left out of the image: .env, data/" in done.stderr
    assert (
        f"left out of {folder}, as your org could read any credentials there: .env." in done.stderr
    )
    assert done.stderr.count("note: With no --limit, it is ended after 1h") == 1
    assert "not kept: 'model.pt'" in done.stderr and "$PODYARD_OUTPUT" in done.stderr

    (folder / ".podyardignore").write_text("!.env\n")
    assert yard.cli(*words).stdout.split() == [".env", ".gitignore", "data", "train.sh"] * 2


async def test_expiry_has_a_date_which_keep_lifts(yard):
    async with yard.client() as client:
        job = (await run(client, shell("echo 1 > $PODYARD_OUTPUT/x"))).job
        job = await client.get(job.id)
        assert abs(job.expires_at - job.ended_at - timedelta(days=30)) < timedelta(minutes=1)
        assert yard.json("keep", job.id[:-2])["id"] == job.id
        assert (await client.get(job.id)).expires_at is None


async def test_only_the_change_to_an_input_folder_is_sent_and_stored(yard, tmp_path):
    chance, sent = random.Random(0), {}
    folder = folder_of(tmp_path, {f"part-{n:03}": chance.randbytes(MIB // 2) for n in range(120)})
    async with yard.client(yard.new_org()) as client:
        await client.upload_folder(folder)
        before = (await client.storage()).used
        with (folder / "part-060").open("ab") as file:
            file.write(b"+2")
        digest = await client.upload_folder(folder, lambda what, done, _: sent.update({what: done}))
        assert sent[f"sending {folder}"] < before / 3
        assert (await client.storage()).used - before < before / 3
        script = "cd $PODYARD_INPUT/data; tail -c 2 part-060; cat * | wc -c"
        ran = await run(client, shell(script, inputs={"data": {"folder": digest}}))
        await client.free_storage(uploads=True)
    assert ran.text == f"+2{60 * MIB + 2}\n"


async def test_a_running_jobs_outputs_can_be_pulled_and_its_links_lead_nowhere(yard, tmp_path):
    script = """
        cd $PODYARD_OUTPUT; mkdir runs; echo 0.5 > runs/loss; ln -s /etc/hostname out; ln -s / top
        trap 'rm -r runs; echo w > runs; ln -s runs last; ln -s last best; exit' TERM
        mkfifo pipe; echo ready; sleep 100 & wait
    """
    async with yard.client() as client:
        job = await started(client, shell(script))
        folder = tmp_path / "job"
        assert "still running" in yard.cli("pull", job.id, folder).stderr
        pulled = {str(p.relative_to(folder)) for p in folder.rglob("*") if not p.is_dir()}
        assert pulled == {"job.log", "outputs/runs/loss", ".podyard-pulled.json"}
        await client.pull((await client.wait(await client.stop(job.id))).id, folder)
    yard.cli("verify", folder)
    assert (folder / "outputs/best").read_text() == "w\n"
    (aside,) = tmp_path.glob("job.earlier-*")
    assert (aside / "outputs/runs/loss").read_text() == "0.5\n"


async def test_a_pull_moves_aside_what_the_user_changed_and_nothing_else(yard, tmp_path, capsys):
    script = """
        cd $PODYARD_OUTPUT; echo 0 > loss; echo same > same; echo job > notes; echo ready
        trap 'echo 2 > loss; exit' TERM; until test -e /tmp/go; do sleep 0.05; done
        echo 1 > loss; ln -s loss last; echo again; sleep 100 & wait
    """
    folder = folder_of(tmp_path / "job", {"outputs/notes": "made", "outputs/same": "same\n"})

    def set_aside():
        files = (path for path in tmp_path.glob("job.earlier-*/**/*") if not path.is_dir())
        return sorted((path.name, path.read_text()) for path in files)

    async with yard.client() as client:
        job = await started(client, shell(script))
        await client.pull(job.id, folder)
        assert "so as not to overwrite it: 'outputs/notes'\n" in capsys.readouterr().err
        yard.cli("exec", job.id, "--", "touch", "/tmp/go")
        async for data in client.logs(job.id, follow=True):
            if b"again" in data:
                break
        for _ in range(2):
            await client.pull(job.id, folder)
        assert (folder / "outputs/last").read_text() == "1\n"
        await client.pull((await client.wait(await client.stop(job.id))).id, folder)
        assert set_aside() == [("notes", "made")]

        (folder / "outputs/loss").write_text("edited")
        for _ in range(2):
            await client.pull(job.id, folder)
    assert set_aside() == [("loss", "edited"), ("notes", "made")]
    assert len(list(tmp_path.glob("job.earlier-*"))) == 2
    yard.cli("verify", folder)


async def test_what_a_pull_of_many_jobs_moves_aside_is_outside_their_folder(yard, tmp_path):
    request = shell("echo 1 > $PODYARD_OUTPUT/x", job={"array": "0", "labels": {"run": "a"}})
    org = yard.new_org()
    async with yard.client(org) as client:
        array = await client.wait(await client.submit(request))
    folder = folder_of(tmp_path / "all", {f"{array.id}/0/outputs/x": "mine"})
    yard.cli("pull", "--label", "run=a", folder, "--org", org)
    assert [p.read_text() for p in tmp_path.glob(f"all.earlier-*/{array.id}/0/*/x")] == ["mine"]
    yard.cli("verify", folder)


@pytest.mark.parametrize("array", [None, "0-1"])
async def test_a_failed_jobs_outputs_are_an_input_with_a_warning(yard, array):
    script = "echo half > $PODYARD_OUTPUT/x; test $PODYARD_INDEX = 0"
    async with yard.client() as client:
        source = (await client.wait(await client.submit(shell(script, job={"array": array})))).id
        reader = shell("find $PODYARD_INPUT/d/ -name x | xargs cat", inputs={"d": {"job": source}})
        (note,) = (job := await client.submit(reader)).notes
        assert f"{source} did not succeed" in note
        assert (await client.submit(reader | {"after_any": [source]})).notes == []
        ran = await ended(client, job)
        assert ran.text == "half\n" * (2 if array else 1)


async def test_the_reason_tells_of_work_left_behind_unless_the_outputs_are_larger(yard):
    async with yard.client() as client:
        lost = (await run(client, shell("seq 999 > model.pt; echo > $PODYARD_OUTPUT/log"))).job
        usual = (await run(client, shell("echo > log; seq 999 > $PODYARD_OUTPUT/model.pt"))).job
    assert (lost.state, usual.reason) == ("succeeded", None)
    assert "in its working folder, which is not kept" in lost.reason


async def test_a_kept_job_is_freed_only_by_name_and_after_a_question(yard):
    org = yard.new_org()
    async with yard.client(org) as client:
        job = await client.keep((await run(client, shell("echo 1"))).job.id)
        assert "1 job kept" in yard.cli("storage", "free", "--all", "--org", org).stderr
        for answer, is_kept in (("n", True), ("y", False)):
            with Screen(yard, PODYARD, "storage", "free", job.id, "--org", org) as screen:
                assert f"{job.id} is kept" in screen.expect("Go on?")
                screen.type(f"{answer}\n")
                screen.process.wait()
            assert (await client.get(job.id)).kept == is_kept


async def test_resuming_under_a_tag_that_has_moved_is_remarked_on(yard, tmp_path):
    async with yard.client(yard.new_org()) as client:
        await client.push(folder_of(tmp_path, {"code": "1"}), "train:v1")
        first = (await run(client, shell("echo > $PODYARD_CHECKPOINT/x", image="train:v1"))).job
        same = await client.rerun(first.id, resume=True)
        await client.push(folder_of(tmp_path, {"code": "2"}), "train:v1")
        moved = await client.rerun(first.id, resume=True)
        await asyncio.gather(client.wait(same), client.wait(moved))
    assert same.notes == []
    assert f"train:v1 has changed since {first.id} ran" in moved.notes[0]


async def test_a_rerun_takes_up_a_copy_of_the_checkpoint_only_if_asked(yard):
    script = "cd $PODYARD_CHECKPOINT; echo $WORD >> words; cat words"
    async with yard.client() as client:
        first = (await run(client, shell(script, env={"WORD": "one"}))).job
        second = yard.json("rerun", first.id, "--resume", "--env", "WORD=two")
        assert (await ended(client, second["id"])).text == "one\ntwo\n"
        assert (await ended(client, await client.rerun(first.id, resume=True))).text == "one\none\n"
        assert (await ended(client, await client.rerun(second["id"]))).text == "two\n"

        later = await client.book({"gpu": "l4", "start": "+1h", "for_s": 600})
        never_ran = await client.rerun(second["id"], {"booking": later.id}, resume=True)
        await client.stop_booking(later.id)
        await client.wait(never_ran)
        again = await client.rerun(never_ran.id, {"booking": None}, resume=True)
        assert (await ended(client, again)).text == "one\ntwo\ntwo\n"
        shown = await client.get(first.id)
    assert (shown.command, shown.image) == (["sh", "-c", script], "python:base")


async def test_a_folder_that_was_run_lasts_as_long_as_its_jobs_files(yard, tmp_path):
    async with yard.client(yard.new_org()) as client, operate(yard.home) as operator:
        image = await client.upload_image(folder_of(tmp_path, {"code": (mark := new_mark())}))
        first = (await run(client, shell("wc -c < code", image=image))).job
        await client.free_storage(uploads=True)
        await operator.sweep()
        second = await ended(client, await client.rerun(first.id))
        assert second.text == f"{len(mark)}\n"
        await client.free_storage([first.id, second.job.id])
        await operator.sweep()
        with pytest.raises(PodyardError, match="--image"):
            await client.rerun(first.id)
    assert yard.files_with(mark) == []


async def test_two_jobs_results_are_never_mixed_in_one_folder(yard, tmp_path):
    scripts = (f"cd $PODYARD_OUTPUT; touch {names}" for names in ("a", "a b", "b"))
    async with yard.client() as client:
        first, second, third = [(await run(client, shell(each))).job.id for each in scripts]
        for job in (first, first, second):
            await client.pull(job, tmp_path)
        with pytest.raises(PodyardError, match=f"results of {second}, and its 'outputs/a'"):
            await client.pull(third, tmp_path)


@pytest.mark.heavy
async def test_every_stored_file_of_a_gang_on_two_workers_has_a_holder(own_yard):
    own_yard.up("--workers", 2, fleet=SMALL_FLEET).cli("admin", "credit", "demo", 100)
    script = "seq $RANK 9999; seq $RANK 99999 > $PODYARD_OUTPUT/x"
    async with own_yard.client() as client, operate(own_yard.home) as operator:
        job = (await run(client, shell(script, gpu="l4:2", each_host=True))).job
        await operator.sweep()
        stored = [each.file.size async for each in Files(operator.bus).catalogue()]
        assert 0 <= (await client.storage()).used - sum(stored) < 4096 < len(stored) * 4096
        await client.free_storage([job.id])
        await operator.sweep()
        assert [each async for each in Files(operator.bus).catalogue()] == []


async def test_only_a_running_pulls_own_files_count_as_an_earlier_pull(yard, tmp_path):
    project = folder_of(tmp_path / "project", {"job.log": "mine", "outputs/model.pt": "mine"})
    async with yard.client() as client:
        other = (await run(client, shell("echo > $PODYARD_OUTPUT/b"))).job
        await client.pull(other.id, project)
        assert (project / "outputs/model.pt").read_text() == "mine"

        running = await started(client, shell("echo > $PODYARD_OUTPUT/a; echo ready; sleep 100"))
        await client.pull(running.id, so_far := tmp_path / "so-far")
        with pytest.raises(PodyardError, match=f"holds the results of {running.id}"):
            await client.pull(other.id, so_far)
        await client.wait(await client.stop(running.id))
