"""Moving between nodes. Two servers with one yard's keys and no route are each other's cut node."""

import asyncio
import json
import subprocess
import time
from contextlib import asynccontextmanager, suppress

import pytest

from podyard.base.errors import PodyardError
from podyard.bus import connection
from podyard.bus.accounts import Authority
from podyard.bus.connection import Bus
from podyard.messages.api import Endpoint
from podyard.messages.requests import Nothing
from podyard_launcher.home import addresses, bus_config, founding
from podyard_launcher.tools import nats_server
from real_yard import until

ECHO = Endpoint("echo", Nothing, Nothing)
UNSERVED = Endpoint("unserved", Nothing, Nothing)
STAY_S = 0.3
SILENCE_S = 2.0


class Nodes:
    def __init__(self, yard):
        founding.prepare(yard.home)
        self.credentials = Authority.load(yard.home).operator_credentials()
        self.urls = [self._start(yard, name) for name in "ab"]

    @staticmethod
    def _start(yard, name):
        address = addresses.choose_address(0, 0)
        config = json.loads(bus_config.write_config(yard.home, address).read_text())
        del config["jetstream"]
        log, file = yard.folder / f"{name}.log", yard.folder / f"{name}.conf"
        file.write_text(json.dumps(config | {"log_file": str(log)}, indent=1))
        yard.spawn(nats_server.locate(print), "--config", file, stderr=subprocess.DEVNULL)
        until(lambda: log.exists() and "Server is ready" in log.read_text())
        return address.url

    async def open(self, *urls):
        return await Bus.open(",".join(urls or self.urls), self.credentials, "test")

    def other_than(self, url):
        return next(other for other in self.urls if other != url)

    @asynccontextmanager
    async def answering(self, url, subject, reply=b"{}"):
        async with await self.open(url) as server:

            async def answer(message):
                await server.send(message.reply, reply)

            await server.subscribe(subject, answer)
            await server.nats.flush()
            yield


@pytest.fixture
def nodes(own_yard, monkeypatch):
    monkeypatch.setattr(connection, "_SHORTEST_STAY_S", STAY_S)
    monkeypatch.setattr(connection, "_SILENCE_S", SILENCE_S)
    return Nodes(own_yard)


def node_of(bus):
    return bus.nats.connected_url.geturl()


async def test_a_request_finds_the_node_at_which_it_is_answered(nodes):
    async with await nodes.open() as bus:
        healthy = nodes.other_than(node_of(bus))
        async with nodes.answering(healthy, ECHO.subject):
            assert await bus.ask(ECHO, Nothing()) == Nothing()
        assert node_of(bus) == healthy


async def test_a_move_takes_subscriptions_along(nodes):
    heard = asyncio.Queue()
    async with await nodes.open() as bus, await nodes.open(nodes.other_than(node_of(bus))) as other:
        await bus.subscribe("news", heard.put)
        while heard.empty():
            await bus.try_next_node()
            await other.send("news", b"from the other node")
            await asyncio.sleep(0.02)
    assert heard.get_nowait().data == b"from the other node"


async def test_moves_are_spaced_however_often_they_are_asked_for(nodes):
    began = time.monotonic()
    async with await nodes.open() as bus:
        while bus.reconnects < 3:
            await bus.try_next_node()
            await asyncio.sleep(0.001)
    assert time.monotonic() - began >= 3 * STAY_S


async def test_with_one_node_there_is_nowhere_to_go(nodes):
    async with await nodes.open(nodes.urls[0]) as bus:
        with pytest.raises(PodyardError, match="No service answered"):
            await bus.ask(UNSERVED, Nothing(), patience_s=SILENCE_S + 0.5)
        await bus.try_next_node()
        assert (bus.nats.is_connected, bus.reconnects) == (True, 0)


async def test_one_silent_service_moves_nobody_whom_another_answers(nodes):
    async with await nodes.open() as bus, nodes.answering(node_of(bus), ECHO.subject):
        enough = time.monotonic() + SILENCE_S + 0.5
        while time.monotonic() < enough:
            await bus.ask(ECHO, Nothing())
            with pytest.raises(PodyardError, match="No service answered"):
                await bus.ask(UNSERVED, Nothing(), patience_s=0)
        assert (bus.nats.is_connected, bus.reconnects) == (True, 0)


async def test_a_node_whose_jetstream_is_unavailable_is_left_though_it_answers_reads(nodes):
    unavailable = b'{"type":"io.nats.jetstream.api.v1.stream_info_response","error":{"code":503}}'
    stale, leaderless = "$JS.API.STREAM.INFO.STALE", "$JS.API.STREAM.INFO.LEADERLESS"
    async with await nodes.open() as bus:
        cut = node_of(bus)
        async with nodes.answering(cut, stale), nodes.answering(cut, leaderless, unavailable):
            while not bus.reconnects:
                with suppress(*connection.TRANSIENT):
                    await bus.nats.request(stale, b"")
                    await bus.nats.request(leaderless, b"")
                await asyncio.sleep(0.02)
        assert node_of(bus) != cut
