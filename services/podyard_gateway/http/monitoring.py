"""`/metrics`, `/healthz` and `/readyz`. They name no org, user or job."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from litestar import Request, Response, Router, get
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from podyard import __version__
from podyard.base.errors import PodyardError
from podyard.bus.connection import Bus
from podyard.domain.roster import Roster
from podyard.hardware.catalogue import WHOLE
from podyard.messages import api, lookups
from podyard.messages.api import Endpoint, R
from podyard.messages.events import SERVICES
from podyard.messages.facts import LIVE, Outcome
from podyard.messages.lookups import WAIT_BOUNDS_S, CardCensus, Census
from podyard.messages.replies import Pong
from podyard.messages.requests import Nothing
from podyard.runtime.view import View
from podyard_gateway.core import Gateway
from podyard_gateway.http.authentication import Authenticator, bearer_token
from podyard_gateway.http.rest.serving import refusal

_PATIENCE_S = 2.0

_Pongs = dict[str, Pong | None]
"""Each service's and worker's answer, if it gives one."""


def router(view: View[Gateway], authenticator: Authenticator, *, public: bool) -> Router:
    """On the network anyone may learn whether the yard works, but only its users any more."""

    @get("/healthz")
    async def alive() -> Response[dict[str, object]]:
        return _verdict(view.bus.nats.is_connected)

    @get("/readyz")
    async def ready() -> Response[dict[str, object]]:
        up = {name: pong is not None for name, pong in (await _ping_all(view)).items()}
        workers = [up[name] for name in up if name not in SERVICES]
        ok = all(up[name] for name in SERVICES) and any(workers)
        return _verdict(ok) if public else _verdict(ok, services=up)

    @get("/metrics")
    async def metrics(request: Request[Any, Any, Any]) -> Response[bytes]:
        if public:
            await authenticator.admit(bearer_token(request.headers))
        roster = view.core.state.roster
        pongs, census = await asyncio.gather(_ping_all(view), _ask(view.bus, lookups.CENSUS))
        found = _Found([*_services(pongs), *_hosts(roster)])
        if census:
            found.metrics += [*_jobs(census, roster), *_history(census), *_cards(census.cards)]
        return Response(generate_latest(found), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return Router(
        "/",
        route_handlers=[alive, ready, metrics],
        response_headers={"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"},
        exception_handlers={PodyardError: refusal},
        include_in_schema=False,
    )


@dataclass
class _Found:
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def _verdict(ok: bool, **more: object) -> Response[dict[str, object]]:
    return Response({"ok": ok, "version": __version__, **more}, status_code=200 if ok else 503)


async def _ask(bus: Bus, endpoint: Endpoint[Nothing, R]) -> R | None:
    try:
        async with asyncio.timeout(_PATIENCE_S):
            return await bus.ask(endpoint, Nothing())
    except (PodyardError, TimeoutError):
        return None


async def _ping_all(view: View[Gateway]) -> _Pongs:
    names = [*SERVICES, *(f"worker.{name}" for name in view.core.state.roster.enrolments())]
    pongs = await asyncio.gather(*(_ask(view.bus, api.ping(name)) for name in names))
    return dict(zip(names, pongs, strict=True))


def _gauge(name: str, meaning: str, label: str, values: Iterable[tuple[str, float]]) -> Metric:
    family = GaugeMetricFamily(f"podyard_{name}", meaning, labels=[label])
    for key, value in sorted(values):
        family.add_metric([key], value)
    return family


def _services(pongs: _Pongs) -> Iterator[Metric]:
    read = {name: pong.cursor for name, pong in pongs.items() if pong and pong.cursor is not None}
    head = max(read.values(), default=0)
    up = ((name, pong is not None) for name, pong in pongs.items())
    yield _gauge("service_up", "Whether the service has a leader that answers.", "service", up)
    lag = ((name, head - cursor) for name, cursor in read.items())
    yield _gauge("service_lag_entries", "Journal entries that it has yet to read.", "service", lag)
    if read:
        yield CounterMetricFamily("podyard_journal_entries", "Entries in the journal.", head)


def _jobs(census: Census, roster: Roster) -> Iterator[Metric]:
    none = dict.fromkeys(roster.fleet.gpus if roster.fleet else (), 0)
    states = {state.value: census.jobs.get(state, 0) for state in LIVE}
    yield _gauge("jobs", "Jobs that have not ended.", "state", states.items())
    queued, oldest_s = none | census.queued, none | census.oldest_s
    yield _gauge("queue_length", "Queued jobs, by their first choice.", "gpu", queued.items())
    yield _gauge("queue_oldest_seconds", "The oldest queued job's age.", "gpu", oldest_s.items())
    used = ((gpu, census.used_milli.get(gpu, 0) / WHOLE) for gpu in _devices(roster))
    yield _gauge("devices_used", "Devices that jobs and instances hold.", "gpu", used)


def _devices(roster: Roster) -> Counter[str]:
    total = Counter[str]()
    if fleet := roster.fleet:
        for block in fleet.blocks:
            if gpu := (machine := fleet.machines[block.machine]).gpu:
                total[gpu] += machine.gpus * block.hosts * block.sub_blocks
    return total


def _hosts(roster: Roster) -> Iterator[Metric]:
    yield _gauge("devices", "Devices in the fleet.", "gpu", _devices(roster).items())
    out = {"quarantined": len(roster.quarantined), "drained": len(roster.drained)}
    out["short"] = sum(1 for host in roster.real if roster.shortfall(host))
    yield _gauge("hosts_out_of_service", "Hosts that take no jobs.", "reason", out.items())


_OF_A_CARD: dict[str, tuple[str, Callable[[CardCensus], float | None]]] = {
    "held": ("Whether a job or an instance has it.", lambda card: card.is_held),
    "healthy": ("Whether it may be sold.", lambda card: card.is_sound),
    "utilisation_percent": (
        "The share of the last moment in which a kernel ran.",
        lambda card: card.gauges.utilisation_percent,
    ),
    "memory_used_bytes": ("Its memory in use.", lambda card: card.gauges.memory_used_bytes),
    "power_watts": ("The power that it draws.", lambda card: card.gauges.power_w),
    "energy_joules": ("Since its driver was loaded.", lambda card: card.gauges.energy_j),
    "temperature_celsius": ("Its temperature.", lambda card: card.gauges.temperature_c),
}


def _cards(cards: list[CardCensus]) -> Iterator[Metric]:
    for name, (meaning, value_of) in _OF_A_CARD.items() if cards else ():
        kind = CounterMetricFamily if name == "energy_joules" else GaugeMetricFamily
        family = kind(f"podyard_card_{name}", meaning, labels=["host", "card"])
        for card in cards:
            if (value := value_of(card)) is not None:
                family.add_metric([card.host, card.uuid], value)
        yield family


def _history(census: Census) -> Iterator[Metric]:
    waits = HistogramMetricFamily(
        "podyard_wait_seconds", "From submission to the first placement.", labels=["gpu"]
    )
    bounds = [*(str(float(bound)) for bound in WAIT_BOUNDS_S), "+Inf"]
    for gpu, each in sorted(census.waits.items()):
        waits.add_metric(
            [gpu], list(zip(bounds, accumulate(each.counts), strict=True)), each.total_s
        )
    yield waits
    ended = CounterMetricFamily("podyard_attempts", "Attempts that ended.", labels=["outcome"])
    for outcome in Outcome:
        ended.add_metric([outcome], census.outcomes.get(outcome, 0))
    yield ended
    yield CounterMetricFamily(
        "podyard_attestations_failed", "Attempts refused on evidence.", census.failed_attestations
    )
