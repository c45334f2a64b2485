"""A service's own credentials let it read a long journal, however the bus words flow control."""

import json
import subprocess

import anyio
import pytest

from podyard.bus.accounts import Authority
from podyard.bus.connection import Bus
from podyard.journal.stream import Journal, follow
from podyard_launcher.home import addresses, bus_config, founding
from podyard_launcher.tools import nats_server
from real_yard import until

ENTRIES = 12


@pytest.mark.parametrize("long_form", [False, True])
async def test_a_service_reads_past_the_first_pause_for_flow_control(own_yard, long_form):
    home, address = own_yard.home, addresses.choose_address(0, 0)
    founding.prepare(home)
    config = bus_config.write_config(home, address)
    flags = {"feature_flags": {"js_ack_fc_v2": long_form}}
    config.write_text(json.dumps(json.loads(config.read_text()) | flags, indent=1))
    own_yard.spawn(nats_server.locate(print), "--config", config, stderr=subprocess.DEVNULL)
    log = home.logs / "bus.log"
    until(lambda: log.exists() and "Server is ready" in log.read_text())

    authority = Authority.load(home)
    async with await Bus.open(address.url, authority.operator_credentials(), "operator") as bus:
        await Journal(bus).ensure()
        for seq in range(ENTRIES):
            await Journal(bus).append("billing", b"x" * 2**19, after=seq)
    narrow = authority.service_credentials("gateway")
    async with await Bus.open(address.url, narrow, "gateway") as bus:
        with anyio.move_on_after(30):  # For a hang.
            read = [entry async for entry in follow(Journal(bus).stream, 0, ENTRIES)]
        assert bus.nats.last_error is None
        assert len(read) == ENTRIES
