"""What a program used over time, as its workers measured it. None of it is in a certificate."""

from typing import Annotated

from msgspec import Meta

from podyard.messages.api import Endpoint
from podyard.messages.replies import Reply
from podyard.messages.tasks import Strict

Points = list[float | None]
"""One for each step from the attempt's start. None where nothing was measured."""


class GetMetrics(Strict, frozen=True):
    id: Annotated[str, Meta(min_length=1, max_length=255)]
    attempt: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    """By default the latest."""


class CardSeries(Reply, frozen=True, kw_only=True):
    """Of a real card. A simulated one has nothing to measure."""

    host: str
    device: int
    """Its number on that host."""
    uuid: str
    model: str
    total_mib: int
    utilisation_percent: Points
    """Each step's mean."""
    memory_mib: Points
    """Each step's peak."""


class Series(Reply, frozen=True, kw_only=True):
    """Of the ranks that one worker runs."""

    hosts: list[str]
    step_s: int
    """It doubles as the attempt goes on, so that the points stay few."""
    cores: Points
    """How many of the real machine's were busy, as each step's mean."""
    memory_mib: Points
    """Of the real machine's, as each step's peak."""
    cards: list[CardSeries]


class Metrics(Reply, frozen=True):
    attempt: int
    series: list[Series]
    """There is none for a job that is no program, or that ran for only a few seconds."""
    left_out: int = 0
    """How many more workers it has, which are silent or did not fit the reply."""


GET = Endpoint("jobs.metrics", GetMetrics, Metrics, "viewer")


def live_series(worker: str) -> Endpoint[GetMetrics, Metrics]:
    """The worker's own part of an attempt that it is running."""
    return Endpoint(f"metrics.{worker}", GetMetrics, Metrics)
