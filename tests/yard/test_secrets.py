"""Secrets and variables reach their own jobs, and nothing else."""

import base64
import hashlib
import json
import shutil
import zipfile

import pytest

from podyard import PodyardError
from podyard.domain.sealing import salted_digest
from programs import ended, run, shell, started
from real_yard import SMALL_FLEET, new_mark, spellings

HASH_THEM = "printf $TOKEN$PIN | sha256sum"


def hashed(text):
    return f"{hashlib.sha256(text.encode()).hexdigest()}  -\n"


def members_with(backup, mark):
    with zipfile.ZipFile(backup) as archive:
        names = archive.namelist()
        return [n for n in names if any(each in archive.read(n) for each in spellings(mark))]


async def test_a_search_of_the_home_and_of_a_backup_finds_no_value(yard, tmp_path):
    token, pin, printed = new_mark(), new_mark(), new_mark()
    said = yard.cli("secret", "set", "TOKEN", input=f"{token}\r\n")
    script = f"{HASH_THEM}; echo {printed}; echo ready; sleep 100"
    async with yard.client() as client:
        job = await started(client, shell(script, secrets=["TOKEN"], env={"PIN": pin}))
        assert yard.files_with(token) == yard.files_with(pin) == []
        ran = await ended(client, await client.stop(job.id))
        shown = [said.stdout, said.stderr, ran.job, await client.secrets()]
    assert ran.stdout.decode().startswith(hashed(token + pin))

    (tmp_path / "phrase").write_text("a long passphrase\n")
    backup = tmp_path / "yard.zip"
    yard.cli("admin", "backup", backup, "--passphrase-file", tmp_path / "phrase", "--no-volumes")
    assert yard.files_with(printed) and members_with(backup, printed)
    for mark in (token, pin):
        assert yard.files_with(mark) == members_with(backup, mark) == []
        assert mark not in repr(shown)


async def test_only_the_owner_can_check_a_value_against_the_certificate(yard):
    org = yard.new_org()
    async with yard.client(org) as client, yard.new_user(org, "colleague") as colleague:
        jobs = [(await run(client, shell("true", env={"PIN": "4821"}))).job for _ in range(2)]
        payloads = [(await client.certificate(job.id))["dsseEnvelope"]["payload"] for job in jobs]
        with pytest.raises(PodyardError, match="Only admin"):
            await colleague.salt(jobs[0].id)
    said = [json.loads(base64.b64decode(each))["predicate"]["environment"] for each in payloads]
    digests = {f"sha256:{each['digest']['sha256']}" for each in said}
    assert len(digests) == 2 and salted_digest("", {"PIN": "4821"}) not in digests
    yard.cli("verify", jobs[0].id, "--org", org, "--env", "PIN=4821")
    yard.cli("verify", jobs[0].id, "--org", org, "--env", "PIN=4822", status=1)


async def test_a_secret_is_its_users_alone_unless_it_is_shared(yard):
    org = yard.new_org()
    request = shell("echo $A-$B-$C", secrets=["mine", "ours"], env={"C": "c"})
    async with yard.new_user(org, "one") as one, yard.new_user(org, "two") as two:
        await one.set_secret("mine", {"A": "a"})
        await one.set_secret("ours", {"B": "b"}, shared=True)
        ran = await run(one, request)
        assert ran.text == "a-b-c\n"
        assert [secret.name for secret in await two.secrets()] == ["ours"]
        with pytest.raises(PodyardError, match="two has no secret 'mine'"):
            await two.submit(request)
        with pytest.raises(PodyardError, match="Only one"):
            await two.set_secret("ours", {"B": "x"}, shared=True)
        assert (await run(two, shell("echo $B", secrets=["ours"]))).text == "b\n"
        with pytest.raises(PodyardError, match="--env C=VALUE, --secret mine, --secret ours"):
            await two.rerun(ran.job.id)
        await two.set_secret("mine", {"A": "x"})
        given = {"task": {"env": {"C": "z"}, "secrets": ["mine", "ours"]}}
        assert (await ended(two, await two.rerun(ran.job.id, given))).text == "x-b-z\n"
        assert (await ended(one, await one.rerun(ran.job.id))).text == "a-b-c\n"

        await one.free_storage([ran.job.id])
        with pytest.raises(PodyardError, match="gone"):
            await one.rerun(ran.job.id)


def test_a_value_on_the_command_line_is_refused_and_not_repeated(yard):
    code, message = yard.refusal("secret", "set", "TOKEN=hunter2")
    assert (code, "hunter2" in message) == ("bad_request", False)


@pytest.mark.heavy
@pytest.mark.parametrize("with_a_passphrase", [True, False])
def test_secrets_come_back_from_a_backup_only_with_its_passphrase(own_yard, with_a_passphrase):
    yard = own_yard.up(fleet=SMALL_FLEET)
    yard.cli("admin", "credit", "demo", 100)
    yard.cli("secret", "set", "TOKEN", input="t")
    words = "run", "--gpu", "l4", "--secret", "TOKEN", "-e", "PIN=p", "--name", "first"
    yard.cli(*words, "python:base", "--", "sh", "-c", HASH_THEM)
    (yard.folder / "right").write_text("a long passphrase\n")
    (yard.folder / "wrong").write_text("another passphrase\n")
    flags = ("--passphrase-file", "right") * with_a_passphrase
    said = [yard.cli("admin", "backup", "yard.zip", *flags).stderr]

    yard.cli("down")
    shutil.rmtree(yard.home.root)
    if with_a_passphrase:
        refusal = yard.refusal("admin", "restore", "yard.zip", "--passphrase-file", "wrong")
        assert "passphrase" in refusal[1]
    said.append(yard.cli("admin", "restore", "yard.zip", *flags).stderr)
    assert ["are left out" in each for each in said] == [not with_a_passphrase] * 2
    yard.up()
    if with_a_passphrase:
        assert yard.cli("rerun", "first").stdout == hashed("tp")
    else:
        assert yard.json("secret", "list") == []
        assert "gone" in yard.cli("rerun", "first", status=125).stderr


def test_a_renewed_user_keeps_their_secrets_and_a_removed_ones_name_is_not_reused(yard, tmp_path):
    org = yard.new_org()
    creds = yard.json("admin", "user", "add", org, "student")["creds"]
    old, new = {"PODYARD_CREDS": shutil.copy(creds, tmp_path)}, {"PODYARD_CREDS": creds}
    yard.cli("secret", "set", "TOKEN", input="value", env=old)

    yard.cli("admin", "user", "renew", org, "student", "--role", "admin")
    assert "TOKEN" in yard.cli("secret", "list", env=new).stdout
    assert yard.refusal("balance", env=old, status=1)[0] == "forbidden"
    yard.cli("admin", "user", "renew", org, "student")
    yard.cli("quota", "set", "default", "--devices", "2", env=new)  # Only an admin may.

    yard.cli("admin", "user", "remove", org, "student")
    assert "user renew" in yard.refusal("admin", "user", "add", org, "student", status=1)[1]
    assert "--role" in yard.refusal("admin", "user", "renew", org, "student", status=1)[1]
    yard.refusal("admin", "user", "renew", org, "stranger", "--role", "member", status=1)
    yard.cli("admin", "user", "renew", org, "student", "--role", "member")
    assert "TOKEN" not in yard.cli("secret", "list", env=new).stdout
