"""A job's use over time: from its workers while it runs, and then from the store."""

import asyncio
from contextlib import suppress

import anyio
import msgspec

from podyard.base.errors import PodyardError
from podyard.bus.connection import Bus
from podyard.bus.files import Files
from podyard.messages import lookups
from podyard.messages.api import Caller
from podyard.messages.facts import File
from podyard.messages.metrics import GetMetrics, Metrics, Series, live_series
from podyard_gateway.lookup import look_up

_MOST_WORKERS = 32
_WORKER_PATIENCE_S = 3.0


async def get_metrics(bus: Bus, files: Files, caller: Caller, request: GetMetrics) -> Metrics:
    place = await look_up(bus, lookups.FIND_SERIES, lookups.FindSeries(caller.org, request))
    wanted = GetMetrics(request.id, place.attempt)
    parts = await asyncio.gather(
        *(_ask(bus, worker, wanted) for worker in place.workers[:_MOST_WORKERS]),
        *(_read(files, caller.org, file) for file in place.files[:_MOST_WORKERS]),
    )
    found = [part for part in parts if part is not None]
    return Metrics(
        place.attempt,
        series=[series for part in found for series in part],
        left_out=len(place.workers) + len(place.files) - len(found),
    )


async def _ask(bus: Bus, worker: str, wanted: GetMetrics) -> list[Series] | None:
    with suppress(PodyardError), anyio.move_on_after(_WORKER_PATIENCE_S):
        return (await bus.ask(live_series(worker), wanted, patience_s=0)).series
    return None


async def _read(files: Files, org: str, file: File) -> list[Series] | None:
    data = b"".join([page async for page in files.pages(org, file)])
    with suppress(msgspec.DecodeError):  # The yard stored it on its worker's word.
        return [msgspec.json.decode(data, type=Series)]
    return None
