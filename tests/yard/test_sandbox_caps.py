"""A yard with small limits and a package index of its own, and yards with other sandbox rules."""

import asyncio
import json
import random
import re
import shutil
import socket
import tarfile
import zipfile

import pytest

from podyard import PodyardError
from podyard.base.units import MIB
from podyard.bus.files import Files
from podyard.certificates import verify_certificate
from podyard.runtime import bubblewrap
from podyard_launcher.admin import operate
from programs import command, ended, folder_of, python, run, shell, started
from real_yard import SMALL_FLEET, RealYard, sleep

TIGHT = """
[limits]
job_memory_mib = 128
job_disk_mib = 16
job_processes = 24
log_mib = 1
stop_grace_s = 1
storage_mib = 4
"""


def make_index(folder):
    """`trap` is source whose build would leave a mark. The wheel `lure` needs it by its URL, and
    the wheel `greeting` only for an extra."""
    names = "greeting", "lure", "trap"
    for name in names:
        (folder / name).mkdir(parents=True)
    by_url = f"Requires-Dist: trap @ {(folder / 'trap/trap-1.0.tar.gz').as_uri()}"
    optional = f"Provides-Extra: all\n{by_url} ; extra == 'all'"
    for name, needs in {"greeting": optional, "lure": by_url}.items():
        with zipfile.ZipFile(folder / f"{name}/{name}-1.2-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "WORD = 'hello'")
            about, metadata = f"{name}-1.2.dist-info/", f"Name: {name}\nVersion: 1.2\n{needs}\n"
            wheel.writestr(about + "METADATA", f"Metadata-Version: 2.1\n{metadata}")
            wheel.writestr(about + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(about + "RECORD", "")
    source = folder_of(folder / "source", {"setup.py": f"open({str(folder / 'mark')!r}, 'w')"})
    with tarfile.open(folder / "trap/trap-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, "trap-1.0")
    for name in names:
        [file] = (folder / name).iterdir()
        (folder / name / "index.html").write_text(f'<a href="{file.name}">{file.name}</a>')
    return folder.as_uri()


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    yard = RealYard(tmp_path_factory.mktemp("tight"))
    index = f'[sandbox]\nindex = "{make_index(yard.folder / "index")}"\n'
    try:
        yard.up(fleet=SMALL_FLEET + TIGHT + index).cli("admin", "credit", "demo", "100")
        yield yard
        yard.assert_audit_is_clean()
    finally:
        yard.close()


def start(own_yard, rules):
    own_yard.up(fleet=SMALL_FLEET + rules).cli("admin", "credit", "demo", "100")
    return own_yard.client()


async def predicate(yard, client, job):
    certificate = json.dumps(await client.certificate(job.id))
    return verify_certificate(certificate, yard.home.pinned_key.read_text()).predicate


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (shell("while :; do sleep 100 & done"), "limit of 24 processes"),
        (shell("f() { f | f & sleep 100; }; f; sleep 100"), "limit of 24 processes"),
        (shell("cat /dev/zero > big"), "filled its disk of 16 MiB"),
        (shell("cat /dev/zero > /dev/shm/big; sleep 100"), "128 MiB of memory"),
        (shell("exec 3> /tmp/big; rm /tmp/big; cat /dev/zero >&3; sleep 100"), "filled its disk"),
        (shell("truncate -s 1T $PODYARD_OUTPUT/holes"), "'holes' has 1 TiB"),
        (python("import time; x = b'x' * 200 * 2**20; time.sleep(100)"), "128 MiB of memory"),
        (
            python("import os, time; os.fork(); os.fork(); x = b'x' * 40 * 2**20; time.sleep(100)"),
            "128 MiB of memory",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_job_that_passes_a_cap_fails_alone_and_says_so(tight, request_, reason):
    patient = "import socket; s = socket.create_server(('', 1234)); print('ready'); s.accept()"
    async with tight.client() as client:
        neighbour = await started(client, python(patient))
        job = await client.wait(await client.submit(request_))
        await (await client.open_stream(neighbour.id, 1234)).aclose()
        assert (await client.wait(neighbour)).state == "succeeded"
        await client.free_storage([job.id])
    assert (job.state, job.exit_code, job.certified) == ("failed", None, True)
    assert reason in job.reason


async def test_a_full_log_drops_its_middle_and_the_job_goes_on(tight):
    async with tight.client() as client:
        ran = await run(client, shell("seq 1000000; echo last words >&2"))
        await client.pull(ran.job.id, tight.folder / "long")
        await client.free_storage([ran.job.id])
    assert ran.text.startswith("1\n2\n") and ran.text.endswith("999999\n1000000\n")
    dropped = re.fullmatch(
        rb"\npodyard: .* ([\d,]+) bytes are left out here\nlast words\n", ran.stderr
    )
    assert len(ran.stdout) + int(dropped[1].replace(b",", b"")) == 6_888_896
    assert MIB // 2 < (tight.folder / "long/job.log").stat().st_size <= MIB
    tight.cli("verify", "long")


async def test_a_job_that_nears_its_quota_is_asked_to_stop_and_loses_nothing(tight):
    script = """
        trap 'echo saved > $PODYARD_OUTPUT/last; exit' TERM
        sleep 0.3; head -c 5M /dev/urandom > $PODYARD_OUTPUT/model; sleep 100 & wait
    """
    async with tight.client(tight.new_org()) as client:
        job = (await run(client, shell(script))).job
        sizes = {file.name: file.size for file in (await client.files(job.id))[0].files}
    assert (job.state, "storage quota" in job.reason) == ("failed", True)
    assert (sizes["outputs/model"], sizes["outputs/last"]) == (5 * MIB, 6)


async def test_a_job_that_outstays_its_grace_is_told_so(tight):
    async with tight.client() as client:
        job = await started(client, shell("trap '' TERM; echo ready; sleep 100"))
        ran = await ended(client, await client.stop(job.id))
    assert b"it was killed, 1s after SIGTERM" in ran.stderr


async def test_a_volume_counts_against_the_quota(tight, tmp_path):
    data = folder_of(tmp_path, {"a": random.Random(1).randbytes(3 * MIB)})
    async with tight.client(tight.new_org()) as client:
        await client.create_volume("data")
        await client.put_in_volume("data", data)
        assert 3 * MIB <= (await client.storage()).volumes < 4 * MIB
        with pytest.raises(PodyardError, match="against a quota of 4 MiB"):
            await client.put_in_volume("data", data, "again")
        await client.remove_volume("data")
        assert (await client.storage()).used == 0


async def test_an_interrupted_put_leaves_room_for_the_next(tight, tmp_path):
    (file := tmp_path / "model").write_bytes(b"m" * 3 * MIB)

    def interrupt(doing, *_):
        if doing.startswith("sending"):
            raise InterruptedError

    async with tight.client(tight.new_org()) as client:
        await client.create_volume("data")
        with pytest.raises(InterruptedError):
            await client.put_in_volume("data", file, progress=interrupt)
        await asyncio.sleep(1)
        assert (await client.put_in_volume("data", file)).sent_bytes == 3 * MIB


async def test_packages_are_installed_once_and_named_in_the_certificate(tight, tmp_path):
    image = folder_of(tmp_path, {"requirements.txt": "# ours\r\ngreeting >= 1  # why\r\n"})
    request = python("import greeting; print(greeting.WORD)", image="greets:v1")
    async with tight.client() as client:
        await client.push(image, "greets:v1")
        first, second = await asyncio.gather(run(client, request), run(client, request))
        shutil.rmtree(tight.folder / "index/greeting")
        assert first.text == second.text == (await run(client, request)).text == "hello\n"
        [(name, digest)] = (await predicate(tight, client, first.job))["packages"].items()
    assert (name, len(digest["sha256"])) == ("greeting==1.2", 64)


@pytest.mark.parametrize(
    ("name", "cause"), [("trap", "no usable wheels"), ("lure", "trap by a URL")]
)
async def test_source_is_never_built_and_costs_nothing(tight, tmp_path, name, cause):
    async with tight.client() as client:
        await client.push(folder_of(tmp_path, {"requirements.txt": name}), "trap:v1")
        job = (await run(client, command("true", image="trap:v1"))).job
    assert (job.state, job.charge_ticks, job.certified) == ("failed", 0, False)
    assert cause in job.reason
    assert not (tight.folder / "index/mark").exists()


async def test_an_org_over_its_quota_is_refused_until_it_frees_some(tight, tmp_path):
    big = folder_of(tmp_path, {"data": random.Random(1).randbytes(3 * MIB)})
    async with tight.client(tight.new_org()) as client:
        await client.push(big, "big:v1")
        await client.push(big, "big:v2")
        with pytest.raises(PodyardError, match="against a quota of 4 MiB, and this needs 3 MiB"):
            await client.upload(big / "data")
        job = (await run(client, shell("head -c 2M /dev/urandom > $PODYARD_OUTPUT/x"))).job
        with pytest.raises(PodyardError) as refusal:
            await client.submit(command("true"))
        assert refusal.value.code == "quota_exceeded"
        async with tight.client() as another_org:
            assert (await run(another_org, command("true"))).job.state == "succeeded"

        assert (await client.free_storage([job.id])).outputs == 0
        assert (await run(client, command("true"))).job.state == "succeeded"
        with pytest.raises(PodyardError, match="had outputs, but they are gone"):
            await client.submit(command("true", inputs={"x": {"job": job.id}}))
        await client.remove_image("big:v1")
        assert (await client.storage()).used > 3 * MIB
        await client.remove_image("big:v2")
        assert (await client.storage()).used == 0


@pytest.mark.heavy
async def test_outputs_expire_and_leave_the_store_but_certificates_and_images_stay(own_yard):
    async with start(own_yard, "[limits]\nkeep_days = 0.0001\n") as client:
        image = await client.push(folder_of(own_yard.folder / "i", {"a": "1"}), "kept:v1")
        job = await client.wait(await client.submit(shell("seq 9999 > $PODYARD_OUTPUT/x")))
        spared = await client.wait(await client.submit(shell("echo 1 > $PODYARD_OUTPUT/x")))
        await client.keep(spared.id)
        async with operate(own_yard.home) as operator:
            while len(kept := [each async for each in Files(operator.bus).catalogue()]) > 1:
                await asyncio.sleep(1)
        assert [each.file.digest for each in kept] == [image.digest]
        assert (await run(client, command("cat", "a", image="kept:v1"))).job.state == "succeeded"
    own_yard.cli("pull", spared.id)
    assert own_yard.refusal("logs", job.id, status=1)[0] == "expired"
    assert own_yard.json("verify", job.id)["ok"]
    own_yard.cli("pull", job.id, "late", status=1)
    assert own_yard.json("verify", "late/certificate.json")["ok"]


@pytest.mark.heavy
async def test_without_a_sandbox_commands_are_refused_with_the_remedy(own_yard):
    own_yard.env[bubblewrap.SETTING] = str(own_yard.folder / "nothing")
    async with start(own_yard, "") as client:
        assert (await run(client, sleep())).job.state == "succeeded"
        with pytest.raises(PodyardError, match=r"no bubblewrap.*`enabled = false`") as refusal:
            await client.submit(command("true"))
    assert refusal.value.code == "no_sandbox"


@pytest.mark.heavy
async def test_with_the_sandbox_off_commands_run_and_certificates_say_so(own_yard):
    own_yard.env[bubblewrap.SETTING] = str(own_yard.folder / "nothing")
    script = "trap 'cp a $PODYARD_OUTPUT; exit' TERM; nvidia-smi -L; echo ready; sleep 100 & wait"
    async with start(own_yard, "[sandbox]\nenabled = false\n") as client:
        await client.push(folder_of(own_yard.folder / "i", {"a": "1"}), "open:v1")
        job = await started(client, shell(script, image="open:v1"))
        await client.wait(await client.stop(job.id))
        await client.pull(job.id, own_yard.folder / "got")
        assert (await predicate(own_yard, client, job))["sandbox"]["enabled"] is False
    assert (own_yard.folder / "got/outputs/a").read_text() == "1"
    assert "NO SANDBOX" in own_yard.cli("verify", "got").stdout


@pytest.mark.heavy
async def test_a_fleet_may_give_jobs_the_network(own_yard):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"import socket; socket.create_connection({listener.getsockname()})"
        async with start(own_yard, "[sandbox]\nnetwork = true\n") as client:
            ran = await run(client, python(source))
            assert (await predicate(own_yard, client, ran.job))["sandbox"]["network"] is True
    assert ran.text == ""
