"""Reaching a server inside a job."""

import asyncio
import hashlib
import random

import pytest

import podyard
from podyard import PodyardError
from podyard.messages import programs
from programs import python, started

ECHO = """
    import socket
    server = socket.create_server(("127.0.0.1", 7000))
    print("ready")
    while True:
        with server.accept()[0] as peer:
            while data := peer.recv(65536):
                if data == b"crash":
                    peer.sendall(b"last words")
                    raise SystemExit(1)
                peer.sendall(data)
        print("hung up")
"""


async def everything(stream):
    received = bytearray()
    while data := await stream.receive():
        received += data
    return received


async def test_bytes_go_both_ways_in_order_and_outlast_the_job(yard):
    data = random.Random(0).randbytes(3_000_000)
    async with yard.client() as client:
        job = await started(client, python(ECHO))
        with pytest.raises(PodyardError, match="listens on port 7001"):
            await client.open_stream(job.id, 7001)
        async with await client.open_stream(job.id, 7000) as stream:
            echoed = asyncio.ensure_future(everything(stream))
            for start in range(0, len(data), 70_001):
                await stream.send(data[start : start + 70_001])
            await stream.send_eof()
            assert await echoed == data
        async with await client.open_stream(job.id, 7000) as stream:
            await stream.send(b"crash")
            assert (await client.wait(job)).state == "failed"
            assert await everything(stream) == b"last words"
        with pytest.raises(PodyardError, match="has ended"):
            await client.open_stream(job.id, 7000)


@pytest.mark.heavy
async def test_one_large_send_reaches_a_slow_reader_whole(yard):
    slow = """
        import hashlib, socket, time
        server = socket.create_server(("127.0.0.1", 7000))
        print("ready")
        peer = server.accept()[0]
        time.sleep(2.2)
        peer.sendall(hashlib.file_digest(peer.makefile("rb"), "sha256").digest())
    """
    data = random.Random(0).randbytes(20_000_001)
    async with yard.client() as client:
        job = await started(client, python(slow))
        async with await client.open_stream(job.id, 7000) as stream:
            await stream.send(data)
            await stream.send_eof()
            assert await everything(stream) == hashlib.sha256(data).digest()


async def test_only_the_owner_gets_in_and_a_request_may_be_repeated(yard):
    org = yard.new_org()
    creds = yard.json("admin", "user", "add", org, "colleague", "--role", "admin")["creds"]
    colleague = podyard.connect(creds=creds, home=yard.home.root)
    async with yard.client(org) as owner, yard.client() as stranger, colleague:
        job = await started(owner, python(ECHO))
        opened = await owner._bus.ask(programs.OPEN_STREAM, programs.OpenStream(job.id, 7000))
        write = programs.write_stream(opened.worker), programs.WriteStream(opened.stream, 0, b"hi")
        read = programs.read_stream(opened.worker), programs.ReadStream(opened.stream, 0)
        for other, code in ((stranger, "not_found"), (colleague, "forbidden")):
            with pytest.raises(PodyardError) as refusal:
                await other.open_stream(job.id, 7000)
            assert refusal.value.code == code
            for request in (write, read):
                with pytest.raises(PodyardError, match="closed"):
                    await other._bus.ask(*request)
        assert [(await owner._bus.ask(*write)).received for _ in range(2)] == [2, 2]
        assert [(await owner._bus.ask(*read)).data for _ in range(2)] == [b"hi", b"hi"]
        await owner.wait(await owner.stop(job.id))


@pytest.mark.heavy
async def test_a_silent_client_is_hung_up_on_and_an_idle_one_is_not(yard):
    async with yard.client() as client:
        idle, silent = [await started(client, python(ECHO)) for _ in range(2)]
        async with await client.open_stream(idle.id, 7000) as stream:
            await client._bus.ask(programs.OPEN_STREAM, programs.OpenStream(silent.id, 7000))
            async for data in client.logs(silent.id, follow=True):
                if b"hung up" in data:
                    break
            await stream.send(b"still here")
            assert await stream.receive() == b"still here"
        for job in (idle, silent):
            await client.wait(await client.stop(job.id))
