"""What `podyard rerun` changes in a request: an array's indexes, and its booking or group."""

from typing import Any

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import MAX_SPEC_LETTERS, spell_indexes
from podyard.client import Client
from podyard.messages.facts import State
from podyard.messages.replies import Job
from podyard_cli.jobs import job_views

_PLACES = "booking", "group"


def with_places_left(changes: dict[str, Any]) -> dict[str, Any]:
    """`--booking none` and `--group none` take that field out of the request."""
    return changes | {place: None for place in _PLACES if changes.get(place) == "none"}


async def failed_indexes(yard: Client, array: Job) -> str:
    """Of all its jobs that did not succeed, such as those that were stopped."""
    if not array.is_array:
        what = f"one job of the array {array.array}" if array.array else "no array"
        raise PodyardError(Code.BAD_REQUEST, f"--failed takes an array, and {array.id} is {what}.")
    if not array.ended:
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{array.id} has not ended, so more of its jobs may fail. "
            f"`podyard wait {array.id}` waits for it.",
        )
    states = [state for state in array.states or () if state != State.SUCCEEDED]
    indexes = [job.index or 0 for state in states async for job in yard.jobs(state, array=array.id)]
    if not indexes:
        raise PodyardError(
            Code.BAD_REQUEST, f"Every job of {array.id} succeeded, so --failed has none to run."
        )
    if len(spelled := spell_indexes(indexes)) > MAX_SPEC_LETTERS:
        raise PodyardError(
            Code.TOO_LARGE,
            f"The {len(indexes):,} failures of {array.id} are too scattered for one array. "
            "Run them in parts, with --array.",
        )
    return spelled


async def with_a_way_out(
    yard: Client, refusal: PodyardError, earlier: Job, changes: dict[str, Any]
) -> PodyardError:
    """The refusal, with the options that mend it if the job's booking or group is its cause."""
    if not (earlier.booking or earlier.group):
        return refusal
    place = "booking" if earlier.booking else "group"
    gpu = f"--gpu {job_views.devices(earlier).replace(' ', '-')}"
    if place in changes:
        if changes[place] is not None or "'gpu' is missing" not in refusal.message:
            return refusal
        return PodyardError(
            refusal.code, f"{earlier.id} took its devices from its {place}, so add `{gpu}`."
        )
    options = f"--{place} none"
    if earlier.booking:
        booking = await yard.booking(earlier.booking)
        if refusal.code != Code.NEVER_FITS or booking.state in ("booked", "active"):
            return refusal
        # A job that has less than the whole booking must have named its devices itself.
        may_need_devices = job_views.devices(booking) == job_views.devices(earlier)
    elif refusal.code in (Code.NOT_FOUND, Code.NEVER_FITS) and "group" in refusal.message:
        may_need_devices = True
    else:
        return refusal
    if may_need_devices and "gpu" not in changes:
        options += f" {gpu}"
    return PodyardError(
        refusal.code, f"{refusal} To run outside the {place}, at the usual price, add `{options}`."
    )
