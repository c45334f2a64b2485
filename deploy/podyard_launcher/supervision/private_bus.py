"""The bus of a stopped yard, with no service on it, for the length of one command."""

import asyncio
import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.bus.connection import Bus
from podyard.bus.credentials import Credentials
from podyard_launcher.home import addresses, founding
from podyard_launcher.supervision import processes
from podyard_launcher.tools import nats_server
from podyard_launcher.tools.nats_server import Say


@asynccontextmanager
async def private_bus(home: Home, say: Say) -> AsyncIterator[Bus]:
    founding.make_folders(home)
    with processes.alone_in(home):
        address = addresses.choose_address(0, 0)
        addresses.publish_address(home, address)
        environment = os.environ | {
            "PODYARD_HOME": str(home.root),
            nats_server.SETTING: str(nats_server.locate(say)),
            processes.PARENT: str(os.getpid()),
        }
        command = processes.yard_process("podyard_launcher.serve", "bus", "bus")
        server = subprocess.Popen(command, env=environment)
        try:
            async with await _connect(home, address.url, server) as bus:
                yield bus
        finally:
            server.terminate()
            server.wait()
            home.address_file.unlink(missing_ok=True)


async def _connect(home: Home, url: str, server: subprocess.Popen[bytes]) -> Bus:
    while server.poll() is None:
        try:
            return await Bus.open(url, Credentials.load(home.operator_creds), "operator")
        except PodyardError as error:
            if error.code != Code.NOT_RUNNING:
                raise
        await asyncio.sleep(0.05)
    raise PodyardError(Code.CANNOT_START, "The bus did not start. `podyard admin logs` says why.")
