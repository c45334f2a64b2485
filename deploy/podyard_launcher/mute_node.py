"""A bus node that hears the others, and that they never hear.

nats-server 2.10.27 has a race as it starts: the goroutine that sends all its Raft messages may look
for the system account before that is stored. It then drops them until the process ends, and logs
nothing. A new cluster with such a node never stores anything; an old one has no node to spare.
From 2.11, the goroutine is handed the account.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path

import msgspec

from podyard.bus.accounts import Authority
from podyard.bus.connection import TRANSIENT, Bus
from podyard.errors import PodyardError
from podyard.home import Home
from podyard_launcher import nats_server
from podyard_launcher.membership import NodeMember

_MENDED = (2, 11)
_LATELY_S = 3
"""A sound node answers its leader every second."""
_STRIKES = 5


class _Follower(msgspec.Struct):
    name: str
    silent_ns: int = msgspec.field(name="active")


class _Leadership(msgspec.Struct):
    leader: str
    replicas: list[_Follower] = []

    def hears(self, node: str) -> bool:
        # A silence of 0 means that it was never heard at all.
        lately = [each.name for each in self.replicas if 0 < each.silent_ns < _LATELY_S * 10**9]
        return node in (self.leader, *lately)


def precautions(program: Path) -> dict[str, str]:
    """For a node's environment. On one thread, a new goroutine waits until its parent pauses."""
    return {"GOMAXPROCS": "1"} if nats_server.version_of(program) < _MENDED else {}


async def is_mute(home: Home, member: NodeMember, lives: Callable[[], bool]) -> bool:
    """Follow a node that has just started, until that is known or it dies."""
    await asyncio.sleep(_LATELY_S)  # Until now, the leader may have heard its predecessor.
    strikes = 0
    while lives() and strikes < _STRIKES:
        leadership = await _ask_the_leader(home, member)
        if leadership and leadership.hears(member.name):
            return False
        strikes = strikes + 1 if leadership else 0
        await asyncio.sleep(1)
    return strikes == _STRIKES


async def _ask_the_leader(home: Home, member: NodeMember) -> _Leadership | None:
    """Through the node itself, so that an answer shows that the network is not at fault."""
    url, credentials = member.cluster.url_of(member.node), Authority.load(home).system_credentials()
    try:
        async with await Bus.open(url, credentials, "supervisor") as bus:
            reply = await bus.nats.request("$SYS.REQ.SERVER.PING.JSZ", b'{"leader_only":true}', 1)
        return msgspec.convert(msgspec.json.decode(reply.data)["data"]["meta_cluster"], _Leadership)
    except (PodyardError, KeyError, msgspec.ValidationError, *TRANSIENT):
        return None
