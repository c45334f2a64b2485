"""The replies that the gateway works out itself."""

import asyncio
from typing import Any

from podyard import __version__
from podyard.base import disk
from podyard.base.shapes import Shape
from podyard.certificates import verify_certificate
from podyard.config.fleet import Block, Fleet
from podyard.hardware.catalogue import WHOLE
from podyard.hardware.specs import SPECS
from podyard.hardware.tpu import GENERATIONS
from podyard.journal.entries import MAX_MESSAGE_BYTES
from podyard.messages import api
from podyard.messages.facts import Role
from podyard.messages.replies import Reply
from podyard.messages.requests import Nothing
from podyard_gateway.http.rest.route import Visit

MAX_CERTIFICATE_BYTES = 2 * MAX_MESSAGE_BYTES
"""Its statement fits one entry of the journal, and grows by a third in base64."""


class Me(Reply, frozen=True):
    org: str
    """Empty for the operator."""
    user: str
    role: Role
    timezone: str
    """The fleet's."""
    version: str


class BlockPlan(Reply, frozen=True, kw_only=True):
    """Hosts of one type in one zone, each named BLOCK/SUB-BLOCK/HOST and counted from 0."""

    name: str
    zone: str
    instance_type: str
    gpu: str | None
    gpus: int
    share: float | None
    """Where a host's device is only part of a card."""
    hosts: int
    """In each sub-block."""
    sub_blocks: int
    nvlink_domains: bool
    """Each sub-block is one."""
    topology: Shape | None
    host_shape: Shape | None
    """The box of a TPU pod's chips that one host has."""
    reservation: str | None
    physical: bool
    """Its devices are real, and not simulated."""


class Plan(Reply, frozen=True):
    blocks: list[BlockPlan]


class Proof(Reply, frozen=True):
    """What a sound certificate proves."""

    simulated: bool
    predicate: dict[str, Any]
    subjects: dict[str, str]
    origin: str
    index: int
    log_size: int


async def me(visit: Visit, _: Nothing) -> Me:
    caller, fleet = visit.relay.caller, visit.roster.require_fleet()
    return Me(caller.org, caller.user, caller.role, fleet.timezone, __version__)


async def plan(visit: Visit, _: Nothing) -> Plan:
    fleet, org = visit.roster.require_fleet(), visit.relay.caller.org
    return Plan([_block(b, fleet) for b in fleet.blocks if not org or b.open_to(org)])


async def verify(visit: Visit, certificate: bytes) -> Proof:
    # The key is the same for every org, and only an org can ask for it.
    relay = visit.relay.within(visit.relay.caller.org or visit.relay.caller.user)
    key = (await relay.ask(api.LOG_KEY, Nothing())).key
    found = await asyncio.to_thread(lambda: verify_certificate(disk.decode_text(certificate), key))
    place = found.origin, found.index, found.log_size
    return Proof(found.simulated, found.predicate, found.subjects, *place)


def _block(block: Block, fleet: Fleet) -> BlockPlan:
    machine = fleet.machines[block.machine]
    spec = SPECS.get(machine.gpu or "")
    generation = GENERATIONS[machine.gpu] if block.topology and machine.gpu else None
    return BlockPlan(
        name=block.name,
        zone=block.zone,
        instance_type=block.machine,
        gpu=machine.gpu,
        gpus=machine.gpus,
        share=None if machine.milli == WHOLE else machine.milli / WHOLE,
        hosts=block.hosts,
        sub_blocks=block.sub_blocks,
        nvlink_domains=bool(spec and spec.domain),
        topology=block.topology,
        host_shape=generation.default_shapes[machine.gpus] if generation else None,
        reservation=block.reservation.name if block.reservation else None,
        physical=block.physical,
    )
