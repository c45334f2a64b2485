"""Getting a server from its makers, against a stand-in for their release page."""

import hashlib
import platform
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from podyard import PodyardError
from podyard_launcher import debian, nats_server


def program(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho nats-server: v{version}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def archive(tmp_path, monkeypatch):
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    name = f"nats-server-{nats_server.RELEASE}-{platform.system().lower()}-{machine}"
    path = tmp_path / nats_server.RELEASE / f"{name}.tar.gz"
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as tar:
        tar.add(program(tmp_path / "built", "2.10.27"), f"{name}/nats-server")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    path.with_name("SHA256SUMS").write_text(f"{digest}  {path.name}\n")

    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("PODYARD_NATS_RELEASES", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PODYARD_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.delenv(nats_server.SETTING, raising=False)
        monkeypatch.setattr(debian, "is_debian", lambda: False)
        yield path
        server.shutdown()


def test_an_old_server_on_path_is_passed_over_and_a_new_one_fetched_once(archive, tmp_path):
    program(tmp_path / "bin/nats-server", "2.9.10")
    said = []
    for _ in range(2):
        assert nats_server.locate(said.append) == tmp_path / "cache/bin/nats-server"
    (news,) = said
    assert "older than 2.10" in news


def test_a_server_on_path_is_used(archive, tmp_path):
    mine = program(tmp_path / "bin/nats-server", "2.11.0")
    assert nats_server.locate(print) == mine


def test_an_archive_that_fails_its_checksum_is_not_installed(archive, tmp_path):
    archive.write_bytes(archive.read_bytes() + b"\0")
    with pytest.raises(PodyardError, match="does not match their checksum"):
        nats_server.locate(print)
    assert list((tmp_path / "cache/bin").iterdir()) == []
