"""What tenants and the operator ask."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import MAX_SPEC_LETTERS
from podyard.base.units import MIB, YEAR_S, format_size
from podyard.config.fleet import Fleet
from podyard.messages.facts import Enrolment, Role, State
from podyard.messages.tasks import Digest, GroupInstance, Strict, Task

MAX_JOB_IDS = 200
MAX_BATCH = 1000
MAX_BATCH_BYTES = MIB
"""The most requests in one `jobs.submit_many`, and their size together."""
MAX_RETRIES = 100
MAX_PARTS = 50_000
PAGE_BYTES = 512 * 1024
"""The most file data in one message, and the size of a stored chunk."""

_Key = Annotated[str, Meta(min_length=1, max_length=255)]
_Text = Annotated[str, Meta(max_length=255)]
_Labels = Annotated[dict[_Key, _Text], Meta(max_length=64)]
_Jobs = Annotated[tuple[_Text, ...], Meta(max_length=1000)]
_Offset = Annotated[int, Meta(ge=0, le=2**62)]
_Attempt = Annotated[int, Meta(ge=1, le=2**31)]


def check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise PodyardError(
            Code.TOO_LARGE,
            f"The request is {size:,} bytes, and this yard takes up to "
            f"{format_size(most_bytes)}. Upload large arrays as files.",
        )


class Nothing(Strict, frozen=True):
    pass


class JobSpec(Strict, frozen=True):
    task: Task | GroupInstance
    gpu: _Text | Annotated[tuple[_Text, ...], Meta(min_length=1, max_length=16)] | None = None
    key: _Key | None = None
    limit_s: Annotated[int, Meta(ge=1, le=YEAR_S)] | None = None
    zone: _Text | None = None
    cpu: Annotated[float, Meta(ge=0.001, le=10**6)] | None = None
    memory_mib: Annotated[int, Meta(ge=1, le=2**40)] | None = None
    within: Literal["sub-block", "block"] | None = None
    booking: _Text | None = None
    group: _Text | None = None
    priority: Annotated[int, Meta(ge=-(10**6), le=10**6)] = 0
    name: _Text | None = None
    labels: _Labels = {}
    after: _Jobs = ()
    after_any: _Jobs = ()
    """Jobs or arrays that must first have succeeded, and those that must first have ended."""
    array: Annotated[str, Meta(max_length=MAX_SPEC_LETTERS)] | None = None
    """Its indexes, as in `0-99`, `1,3,7` or `0-999%20`."""
    completes: _Text | None = None
    """An earlier array. As an input, this one has that one's outputs for the indexes it lacks."""
    retries: Annotated[int, Meta(ge=0, le=MAX_RETRIES)] = 0
    preemptible: bool = False


class JobRequest(JobSpec, frozen=True):
    task: Task


class JobRequests(Strict, frozen=True):
    """Each is taken or refused by itself, in order."""

    requests: Annotated[tuple[Any, ...], Meta(max_length=MAX_BATCH)]


class JobId(Strict, frozen=True):
    id: _Text


class FindJob(Strict, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=255)]
    """A job's id, the start of one, or the name of one of the asker's own jobs."""


class Rerun(Strict, frozen=True):
    id: _Text
    resume: bool = False
    changes: dict[str, Any] = {}
    """Fields of a request, which replace the job's own. Tables, such as `task`, are merged."""


class Extend(Strict, frozen=True):
    id: _Text
    by_s: Annotated[int, Meta(ge=1, le=YEAR_S)]
    key: _Key | None = None
    """Makes it safe to send again."""


class JobIds(Strict, frozen=True):
    ids: Annotated[tuple[_Text, ...], Meta(max_length=MAX_JOB_IDS)]


class StopJobs(Strict, frozen=True):
    """Every job that has all these labels, and has not ended. For a member, only their own."""

    labels: Annotated[dict[_Key, _Text], Meta(min_length=1, max_length=16)]


class ListJobs(Strict, frozen=True):
    state: State | None = None
    labels: _Labels = {}
    booking: _Text | None = None
    name: _Text | None = None
    """Part of a name, in any letter case."""
    instances: bool = False
    """List the jobs that are groups' instances, and no others. Otherwise they are left out."""
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    before: _Offset | None = None
    """The `next` of the page before."""
    user: _Text | None = None
    org: _Text | None = None
    """For the operator, who sees every org's."""
    array: _Text | None = None
    """List this array's jobs, by index. Otherwise an array is listed as one. Of the other filters,
    only `state` applies to them."""

    def matches(self, state: State, user: str, request: JobSpec) -> bool:
        return (
            self.instances == isinstance(request.task, GroupInstance)
            and self.state in (None, state)
            and self.user in (None, user)
            and self.booking in (None, request.booking)
            and self.labels.items() <= request.labels.items()
            and (not self.name or self.name.casefold() in (request.name or "").casefold())
        )


class PutFile(Strict, frozen=True):
    """One page of an upload. Without `data`, it asks how much the yard has."""

    file: Digest
    size: _Offset
    offset: _Offset = 0
    data: Annotated[bytes, Meta(max_length=PAGE_BYTES)] = b""
    part: bool = False
    """It is of use only to a `files.join` that follows."""


class JoinFile(Strict, frozen=True):
    parts: Annotated[tuple[Digest, ...], Meta(min_length=1, max_length=MAX_PARTS)]


class GetFile(Strict, frozen=True):
    id: _Text
    name: Annotated[str, Meta(max_length=2048)]
    attempt: _Attempt | None = None
    offset: _Offset = 0


class GetLog(Strict, frozen=True):
    id: _Text
    attempt: _Attempt | None = None
    offset: _Offset = 0
    as_written: bool = False
    """`offset` counts all that the job wrote, as it does while the job runs, though the middle of
    the stored log was dropped."""
    wait: bool = False
    """If a running job has written nothing new, give it a second to."""


class GetCertificate(Strict, frozen=True):
    id: _Text
    attempt: _Attempt | None = None


class GetConsistency(Strict, frozen=True):
    """A proof that the certificate log of `size` entries begins with that of `old_size`."""

    old_size: Annotated[int, Meta(ge=1, le=2**62)]
    size: Annotated[int, Meta(ge=1, le=2**62)]


class ComputeCall(Strict, frozen=True):
    """A request of Compute Engine's REST API."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: Annotated[str, Meta(max_length=2048)]
    """What follows `/compute/v1/`. The `projects/ORG/` may be left out."""
    query: dict[str, str] = {}
    body: dict[str, Any] = {}
    key: _Key | None = None
    """Makes a change safe to send again. A `requestId` in the query takes its place."""


class AddUser(Strict, frozen=True):
    org: str
    user: str
    role: Role
    public_key: str


class RemoveUser(Strict, frozen=True):
    org: str
    user: str


class AddCredit(Strict, frozen=True):
    org: str
    cents: Annotated[int, Meta(ge=1)]
    key: _Key


class Hosts(Strict, frozen=True):
    patterns: tuple[str, ...]


class AddWorker(Strict, frozen=True):
    worker: str
    enrolment: Enrolment


class RemoveWorker(Strict, frozen=True):
    worker: str


class ChangeFleet(Strict, frozen=True):
    fleet: Fleet


class Sweep(Strict, frozen=True):
    key: _Key
    """Asking again with the same key tells how that sweep is getting on."""
