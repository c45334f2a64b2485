"""A yard that other machines reach. Addresses beyond loopback are in a namespace of the test's."""

import json
import shutil
import signal
import socket
import ssl
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from chromium import chromium
from own_network import in_its_own_network
from podyard.base.errors import PodyardError
from podyard.bus.credentials import Credentials
from podyard_cli.yard.processes import _NetworkOptions
from podyard_launcher.cluster.cluster_file import load_cluster
from real_cluster import RealCluster
from real_yard import SMALL_FLEET, RealYard, sleep, until
from web_certificates import write_certificate

HOST = "192.0.2.7"
OTHER_AUTHORITY = Path(__file__).parents[1] / "stored/0.1.0/backup/home/ca.pem"
APP = """
import podyard

app = podyard.App("square")

@app.function(gpu="l4")
def square(x):
    return x * x

@app.local_entrypoint()
def main():
    print("the square is", square.remote(7))
"""


@pytest.fixture
def laptop(tmp_path):
    (tmp_path / "laptop").mkdir()
    return RealYard(tmp_path / "laptop")


def get(url, ca, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    trust = ssl.create_default_context(cafile=ca)
    return httpx.get(url, headers=headers, verify=trust, trust_env=False, timeout=60)


def answers(url, ca):
    try:
        return get(f"{url}/healthz", ca).is_success
    except httpx.TransportError:
        return False


def listening_at(yard):
    return {
        tuple(each.laddr)
        for pid in yard.pids().values()
        for each in psutil.Process(pid).net_connections()
        if each.status == psutil.CONN_LISTEN
    }


@pytest.mark.heavy
@pytest.mark.timeout(400)
@in_its_own_network
async def test_a_laptop_uses_a_yard_on_one_machine(own_yard, laptop):
    for words in ("link set lo up", f"address add {HOST}/32 dev lo"):
        subprocess.run(["ip", *words.split()], check=True)
    own_yard.up(fleet=SMALL_FLEET).cli("admin", "credit", "demo", 100)
    creds = own_yard.json("admin", "user", "add", "demo", "student")["creds"]
    assert {host for host, _ in listening_at(own_yard)} == {"127.0.0.1"}
    assert (
        own_yard.refusal("up", "--host", HOST, "--fleet", "fleet.toml", status=1)[0]
        == "already_exists"
    )
    own_yard.cli("down")
    assert "no name or address of this" in own_yard.refusal("up", "--host", "192.0.2.8")[1]
    unreachable = own_yard.refusal("up", "--host", "192.0.2.8", "--bind", "0.0.0.0")
    assert "cannot reach itself as 192.0.2.8" in unreachable[1]

    own_yard.up("--host", HOST, "--bind", "0.0.0.0", "--port", 4222)
    standing = laptop.json("login", shutil.copy(creds, laptop.folder))
    url, ca = standing["http_url"], standing["ca"]
    assert (standing["url"], url) == (f"tls://{HOST}:4222", f"https://{HOST}:8443")
    (job,) = laptop.json("submit", "-", input=json.dumps(sleep()))
    laptop.cli("pull", laptop.json("wait", job["id"])[0]["id"], "results")
    assert laptop.json("verify", "results")["ok"]
    assert laptop.json("console")["url"].startswith(f"{url}/#token=")
    assert laptop.json("key")["key"] == standing["log_key"]

    token, plain = laptop.json("token")["token"], own_yard.home.address().http_url
    assert get(f"{url}/api/v1/jobs/{job['id']}", ca, token).json()["state"] == "succeeded"
    page = get(url, ca)
    assert "content-security-policy" in page.headers
    assert not {"set-cookie", "strict-transport-security"} & set(page.headers)
    assert get(f"{url}/metrics", ca).json()["error"]["code"] == "unauthenticated"
    assert "podyard_jobs" in get(f"{url}/metrics", ca, token).text
    assert "podyard_jobs" in get(f"{plain}/metrics", ca).text
    assert set(get(f"{url}/readyz", ca).json()) == {"ok", "version"}
    assert not answers(url.replace("https:", "http:"), ca)
    assert not answers(plain.replace("127.0.0.1", HOST), ca)

    replace(Credentials.load(Path(creds)), ca=OTHER_AUTHORITY.read_text()).save(
        laptop.folder / "other.creds"
    )
    for words, cause in [
        (["other.creds"], "another authority signed"),
        ([creds, "--url", "tls://127.0.0.1"], "is for another name"),
        ([creds, "--url", f"{HOST}:4223"], f"No yard answers at tls://{HOST}:4223"),
        ([creds, "--url", f"{HOST}:8443"], "No yard answers"),
    ]:
        assert cause in laptop.refusal("login", *words, status=1)[1]

    own_yard.cli("admin", "backup", "yard.zip")
    own_yard.cli("down")
    own_yard.cli("admin", "backup", "yard.zip")
    own_yard.up("--port", 4222)
    assert laptop.json("whoami") == standing
    own_yard.cli("admin", "user", "remove", "demo", "student")
    assert "their user was removed" in laptop.refusal("status", status=1)[1]
    assert get(f"{url}/metrics", ca, token).status_code == 401

    own_yard.cli("down")
    own_yard.up("--host", HOST, "--https-port", 443)
    assert "max-age" in get(f"https://{HOST}", ca).headers["strict-transport-security"]
    own_yard.cli("down")
    own_yard.up("--loopback")
    assert {host for host, _ in listening_at(own_yard)} == {"127.0.0.1"}


@pytest.mark.heavy
@pytest.mark.timeout(400)
def test_the_operators_certificate_is_checked_and_renewed(own_yard, laptop, tmp_path):
    host, log = "127.0.0.2", own_yard.home.logs / "gateway.jsonl"
    certificate, key = write_certificate(tmp_path, host, days=(-9, -1))
    flags = "--host", host, "--https-port", 0, "--certificate", certificate.name, "--key", key.name
    assert "web.pem expired at" in own_yard.refusal("up", *flags)[1]
    write_certificate(tmp_path, "elsewhere.example")
    assert f"and not for {host}" in own_yard.refusal("up", *flags)[1]
    assert not own_yard.pids()

    write_certificate(tmp_path, host, days=(-1, 5))
    url = own_yard.up(*flags, fleet=SMALL_FLEET).home.address().https_url
    first = shutil.copy(certificate, tmp_path / "first.pem")
    assert answers(url, first)
    assert not answers(url, own_yard.home.ca)
    assert laptop.json("login", own_yard.home.creds("demo"))["http_url"] == url
    own_yard.cli("admin", "credit", "demo", 100)
    (laptop.folder / "app.py").write_text(APP)
    assert "the square is 49" in laptop.cli("run", "app.py").stdout
    checks = {each["check"]: each["status"] for each in own_yard.json("doctor")["checks"]}
    assert (checks["https"], checks["yard"]) == ("note", "ok")
    assert "knows the org demo" in laptop.cli("doctor").stdout

    write_certificate(tmp_path, host, days=(-9, -1))
    until(lambda: "expired at" in log.read_text())
    assert "expired at" in own_yard.refusal("restart")[1]
    assert answers(url, first)

    write_certificate(tmp_path, host)
    until(lambda: answers(url, certificate))
    own_yard.cli("restart")
    until(lambda: answers(url, certificate))

    write_certificate(tmp_path, host, days=(-9, -1))
    psutil.Process(own_yard.pids()["gateway"]).kill()
    assert laptop.json("whoami")["org"] == "demo"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, urlsplit(url).port))
    write_certificate(tmp_path, host)
    until(lambda: answers(url, certificate))


@pytest.mark.heavy
def test_the_console_follows_jobs_over_https(own_yard, laptop):
    own_yard.up("--host", "127.0.0.2", "--https-port", 0)
    laptop.cli("login", own_yard.home.creds("demo"))
    with chromium() as browser:
        page = browser.new_context(ignore_https_errors=True).new_page()
        page.set_default_timeout(60_000)
        page.goto(laptop.json("console")["url"])
        page.wait_for_selector("canvas")
        page.keyboard.press("2")
        page.get_by_role("link", name="Run a sample").wait_for()
        laptop.cli("submit", "-", input=json.dumps(sleep(name="from-afar")))
        page.get_by_text("from-afar").first.wait_for()
        assert page.url.startswith("https://127.0.0.2:")
        assert page.context.cookies() == []


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_every_node_serves_https_and_knows_who_was_removed(tmp_path, laptop):
    cluster = RealCluster(tmp_path, https=True)
    try:
        cluster.follow("Start the nodes")
        creds = cluster["b"].json("admin", "user", "add", "acme", "student")["creds"]
        standing = laptop.json("login", creds)
        assert len(standing["url"].split(",")) == 3
        token, ca = laptop.json("token")["token"], standing["ca"]
        urls = {name: cluster[name].home.address().https_url for name in "abc"}
        for url in urls.values():
            until(lambda url=url: answers(url, ca))
            assert get(f"{url}/api/v1/me", ca, token).json()["user"] == "student"
            assert get(f"{url}/metrics", ca).status_code == 401
            assert 'podyard_devices{gpu="l4"} 4' in get(f"{url}/metrics", ca, token).text

        cluster["a"].cli("admin", "user", "remove", "acme", "student")
        assert {get(f"{url}/api/v1/me", ca, token).status_code for url in urls.values()} == {401}

        laptop.cli("login", cluster["a"].home.creds("acme"))
        cluster.signal(dead := cluster.leader_of("gateway"), signal.SIGKILL)
        issued = laptop.json("token")
        assert issued["http_url"] in set(urls.values()) - {urls[dead]}
        until(lambda: get(f"{issued['http_url']}/api/v1/balance", ca, issued["token"]).is_success)
    finally:
        cluster.close()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": "0.0.0.0"}, "Others cannot reach"),
        ({"host": "yard.example:4222"}, "--host: .* is not a host's name"),
        ({"host": "yard", "bind": "a..b"}, "--bind: .* is not a host's name"),
        ({"host": "yard", "key": Path("web.key")}, "go together"),
        ({"https_port": 0}, "need --host"),
        ({"host": "yard", "loopback": True}, "not both"),
    ],
)
def test_bad_flags_are_refused_with_their_cause(options, cause):
    with pytest.raises(PodyardError, match=cause):
        _NetworkOptions(**options).exposure()


@pytest.mark.parametrize(
    ("top", "node", "cause"),
    [
        ("", 'https_host = "yard.example"', "https_host: .*`https = true`"),
        ("https = true", 'https_host = "https://yard"', "not a host's name"),
        ("https = true", 'key = "/web.key"', "key: .* go together"),
        ("https = true", 'certificate = "web.pem"\nkey = "/web.key"', "not a whole path"),
        ("https = true", "https_port = 4222", "4222 is used twice"),
    ],
)
def test_a_cluster_files_mistakes_about_https_are_named(tmp_path, top, node, cause):
    (path := tmp_path / "cluster.toml").write_text(
        f'{top}\n[[nodes]]\nname = "a"\nhost = "a"\n{node}'
    )
    with pytest.raises(PodyardError, match=cause):
        load_cluster(path)
