"""A user whose home holds no yard, and who sets no variable."""

import json
import socket
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

import podyard
from podyard.base.errors import PodyardError
from podyard.base.home import Home
from podyard.bus.credentials import Credentials
from podyard.certificates.notes import LogKey
from podyard.certificates.signing import Signer
from podyard.client.destination import Choices
from podyard.client.logins import Login
from podyard_cli.yard.login import login, whoami
from podyard_launcher.admin import operate
from real_yard import sleep

OTHER_KEY = str(LogKey.of(Signer(bytes(32))))


@pytest.fixture
def laptop(own_yard, monkeypatch):
    for name in ("PODYARD_URL", "PODYARD_CREDS", "PODYARD_ORG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PODYARD_HOME", str(own_yard.home.root))
    return own_yard


@pytest.fixture
async def creds(yard, request):
    """Those of a member of `demo` who is named after the test."""
    async with operate(yard.home) as operator:
        return await operator.add_user("demo", request.node.name[5:25].strip("_"), "member")


def rewritten(creds, folder, **changes):
    replace(Credentials.load(creds), **changes).save(path := folder / "changed.creds")
    return path


async def refusal_of(command):
    with pytest.raises(PodyardError) as refusal:
        await command
    return refusal.value.code, refusal.value.message


async def test_one_file_is_all_that_a_user_needs(yard, laptop, creds):
    standing = laptop.json("login", creds)
    assert (standing["org"], standing["role"]) == ("demo", "member")
    assert standing["log_key"] == yard.home.pinned_key.read_text().strip()
    assert laptop.home.login.stat().st_mode & 0o777 == 0o600
    assert Path(standing["ca"]).read_text() == yard.home.ca.read_text()
    creds.unlink()

    async with podyard.connect() as client:
        assert (await client.whoami()).user == standing["user"]
        job = await client.wait(await client.submit(sleep()))
    assert laptop.json("verify", job.id)["ok"]
    assert "a yard's own machines" in (await refusal_of(operate(laptop.home).__aenter__()))[1]

    assert laptop.json("logout") == {"logged_out": True}
    assert not [*laptop.home.root.glob("login*")]
    assert "podyard login" in (await refusal_of(podyard.connect()))[1]


async def test_an_older_file_needs_the_address_once(yard, laptop, creds, capsys):
    old = rewritten(creds, laptop.folder, url="", console_url="", log_key="")
    code, message = await refusal_of(login(old))
    assert (code, "--url" in message) == ("bad_request", True)

    await login(old, url=yard.home.address().url.removeprefix("nats://"))
    await login(old)
    capsys.readouterr()
    await whoami(json=True)
    standing = json.loads(capsys.readouterr().out)
    assert standing["url"] == yard.home.address().url
    assert Choices.gather().log_key() == yard.home.pinned_key.read_text().strip()


async def test_arguments_and_variables_outrank_the_login(yard, laptop, creds, monkeypatch):
    await login(creds)
    async with podyard.connect(creds=yard.home.creds("demo")) as client:
        assert (await client.whoami()).user == "admin"
    assert Choices.gather("demo").destination().source == laptop.home.login
    code, message = await refusal_of(podyard.connect("acme"))
    assert (code, "logged in to the org 'demo'" in message) == ("forbidden", True)

    Credentials.load(creds).save(laptop.home.creds("acme"))
    monkeypatch.setenv("PODYARD_URL", "nats://127.0.0.1:1")
    assert Choices.gather().destination().url == "nats://127.0.0.1:1"
    assert Choices.gather("acme").destination().source == laptop.home.creds("acme")
    monkeypatch.setenv("PODYARD_CREDS", str(creds))
    assert Choices.gather().destination().source == creds


async def test_a_file_alone_names_its_yard(yard, laptop, creds):
    async with podyard.connect(creds=creds) as client:
        assert await client.log_key() == Choices.gather(creds=creds).log_key()
    laptop.home.root.mkdir()
    laptop.home.pinned_key.write_text(OTHER_KEY)
    assert Choices.gather(creds=creds).log_key() == OTHER_KEY
    assert Choices.gather(creds=laptop.folder / "absent").log_key() == OTHER_KEY


async def test_a_login_that_fails_says_why_and_keeps_the_last(yard, laptop, creds):
    await login(creds)
    before, address = laptop.home.login.read_bytes(), yard.home.address()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        closed = f"127.0.0.1:{taken.getsockname()[1]}"
    strangers = Home(Path(__file__).parents[1] / "stored/0.1.0/backup/home").creds("acme")
    for file, url, code, cause in [
        (creds, closed, "not_running", closed),
        (creds, address.http_url, "bad_request", "is a web address"),
        (creds, "nats://yard.example", "bad_request", "requires TLS"),
        (creds, "tls://yard.example:port", "bad_request", "is not an address"),
        (strangers, address.url, "forbidden", "another yard's"),
        (yard.home.operator_creds, address.url, "bad_file", "the operator's"),
        (yard.home.ca, None, "bad_file", "not a NATS credentials file"),
        (rewritten(creds, laptop.folder, log_key=OTHER_KEY), None, "not_verified", OTHER_KEY),
    ]:
        refusal = await refusal_of(login(file, url=url))
        assert (refusal[0], cause in refusal[1]) == (code, True), refusal
    assert laptop.home.login.read_bytes() == before


async def test_changes_after_a_login_are_named(yard, laptop, creds):
    await login(creds)
    remembered = Login.load(laptop.home)
    msgspec.structs.replace(remembered, log_key=OTHER_KEY).save(laptop.home)
    for command in (whoami(), login(creds)):
        code, message = await refusal_of(command)
        assert (code, "log key" in message) == ("not_verified", True)

    laptop.home.login.write_text("{")
    assert "is damaged" in (await refusal_of(podyard.connect()))[1]
    await login(creds)

    async with operate(yard.home) as operator:
        await operator.remove_user("demo", remembered.user)
    code, message = await refusal_of(podyard.connect())
    assert (code, "was removed" in message, "podyard logout" in message) == (
        "forbidden",
        True,
        True,
    )
