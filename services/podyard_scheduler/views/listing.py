"""Finding jobs, whether they are live or settled, or an array's and yet to be submitted."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import dropwhile

import msgspec
from msgspec import Raw, Struct

from podyard.base.errors import Code, PodyardError, either
from podyard.base.indexes import Indexes, array_or_job, parse_indexes, split_task_id, task_id
from podyard.domain.lifecycle import JobRecord
from podyard.messages.api import Caller, no_such_job
from podyard.messages.facts import State
from podyard.messages.lookups import Original
from podyard.messages.replies import Job
from podyard.messages.requests import ListJobs
from podyard_scheduler.admission.arrays import Arrays
from podyard_scheduler.views import pages
from podyard_scheduler.views.array_views import view_before_its_turn
from podyard_scheduler.views.history import SettledJobs, original_of

View = Callable[[JobRecord], Raw]

_SHORTEST_START, _SHOWN = 3, 3
_ARRAY_DEPTH = 5000
"""One page looks at so many of an array's jobs."""

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Job).decode


class EncodedPage(Struct):
    """A `JobPage` whose jobs are JSON already."""

    jobs: list[Raw]
    next: int | None


class Listing:
    def __init__(self, live: Mapping[str, JobRecord], settled: SettledJobs, arrays: Arrays) -> None:
        self._live, self._settled, self._arrays = live, settled, arrays
        self._listed: dict[str, JobRecord] = {}
        self._by_org: defaultdict[str, dict[str, JobRecord]] = defaultdict(dict)
        """These two have an array, and not its jobs."""
        for job in live.values():
            self.add(job)

    def add(self, job: JobRecord) -> None:
        if not job.submitted.array:
            self._listed[job.id] = self._by_org[job.org][job.id] = job

    def remove(self, job: JobRecord) -> None:
        if not job.submitted.array:
            del self._listed[job.id], self._by_org[job.org][job.id]

    # One job

    def find(self, caller: Caller, job_id: str, view: View) -> Raw | None:
        if live := self._live.get(job_id):
            return view(live) if caller.sees(live.org) else None
        if settled := self._settled.find(caller, job_id):
            return Raw(settled)
        if not ((parts := split_task_id(job_id)) and self._is_seen(caller, job_id)):
            return None
        return self._before_their_turn(caller, parts[0], view)(parts[1])

    def require(self, caller: Caller, job_id: str) -> tuple[str, State]:
        """Its org and its state. An array's is `queued` until it has ended."""
        if (found := self._org_and_state(job_id)) is None or not caller.sees(found[0]):
            raise no_such_job(caller, job_id)
        return found

    def state_of(self, org: str, job_id: str) -> State:
        return self.require(Caller(org, "", "viewer"), job_id)[1]

    def is_yet_to_be_submitted(self, org: str, job_id: str) -> bool:
        """Or never was, as its array ended first."""
        if "_" not in job_id or job_id in self._live or self._settled.org_and_state(job_id):
            return False
        return self._is_seen(Caller(org, "", "viewer"), job_id)

    def original(self, org: str, job_id: str) -> Original:
        """Of a job of an array, the array's."""
        self.state_of(org, job_id)
        live = self._live.get(made := array_or_job(job_id))
        original = original_of(live) if live else self._settled.original(org, made)
        assert original
        return original

    def indexes_of(self, org: str, job_id: str) -> Indexes | None:
        """If it is an array."""
        if "_" in job_id:
            return None
        spelled = self.original(org, job_id).request.array
        return None if spelled is None else parse_indexes(spelled)

    def lineage(self, org: str, array: str) -> Iterator[tuple[str, Indexes]]:
        """An array, the one that it completes, and so on. Nothing, if it is no array."""
        earlier: str | None = array
        while earlier and (indexes := self.indexes_of(org, earlier)):
            yield earlier, indexes
            earlier = self.original(org, earlier).request.completes

    def newest_of(self, org: str, array: str) -> str | None:
        """The last of its name, if that completes it, or else itself. None if it is no array."""
        original = self.original(org, array)
        if original.request.array is None:
            return None
        name, owner = original.request.name, Caller(org, original.user, "viewer")
        for named in reversed(self._matches(owner, name)) if name else ():
            if any(each == array for each, _ in self.lineage(org, named)):
                return named
        return array

    def identify(self, caller: Caller, name: str) -> str:
        """The id that a user means. Of their jobs with one name, the live one or else the last."""
        if self._is_seen(caller, name):
            return name
        found = self._matches(caller, name)
        if not found and (parts := split_task_id(name)):
            arrays = (
                [parts[0]] if self._is_seen(caller, parts[0]) else self._matches(caller, parts[0])
            )
            found = [job for each in arrays if (job := self._with_index(caller, each, parts[1]))]
        if len(found) > 1:
            some = either([*found[:_SHOWN], "others"] if found[_SHOWN:] else found)
            raise PodyardError(Code.BAD_REQUEST, f"{name!r} could be {some}. Give the whole id.")
        if not found:
            is_a_name = not (name.startswith("job-") or caller.is_operator)
            hint = " A name finds only your own jobs." * is_a_name
            raise PodyardError(Code.NOT_FOUND, f"{no_such_job(caller, name)}{hint}")
        return found[0]

    def _with_index(self, caller: Caller, array: str, index: int) -> str | None:
        lineage = self.lineage(self.require(caller, array)[0], array)
        return next((task_id(each, index) for each, has in lineage if index in has), None)

    def _matches(self, caller: Caller, name: str) -> list[str]:
        live = self._listed if caller.is_operator else self._by_org[caller.org]
        if not caller.is_operator:
            own = (job for job in live.values() if job.submitted.user == caller.user)
            if found := [job.id for job in own if job.submitted.request.name == name]:
                return found
            if last := self._settled.last_named(caller, name):
                return [last]
        start = name if name.startswith("job-") else f"job-{name}"
        if len(name) < _SHORTEST_START or start == "job-":
            return []
        found = [job for job in live if job.startswith(start)]
        return found + self._settled.beginning_with(caller, start, _SHOWN + 1)

    def _is_seen(self, caller: Caller, job_id: str) -> bool:
        found = self._org_and_state(job_id)
        return found is not None and caller.sees(found[0])

    def _org_and_state(self, job_id: str) -> tuple[str, State] | None:
        if live := self._live.get(job_id):
            return live.org, live.state
        if settled := self._settled.org_and_state(job_id):
            return settled
        if not (parts := split_task_id(job_id)):
            return None
        if array := self._arrays.get(parts[0]):
            return (array.job.org, array.rest_state) if parts[1] in array.indexes else None
        ended = self._settled.org_and_state(parts[0])
        indexes = ended and self.indexes_of(ended[0], parts[0])
        return ended if indexes and parts[1] in indexes else None

    def _before_their_turn(self, caller: Caller, array_id: str, view: View) -> Callable[[int], Raw]:
        encoded, array = self.find(caller, array_id, view), self._arrays.get(array_id)
        assert encoded
        whole = _decode(encoded)
        return lambda index: Raw(_encode(view_before_its_turn(whole, array, index)))

    # Many

    def find_many(self, caller: Caller, ids: tuple[str, ...], view: View) -> EncodedPage:
        """If they do not all fit, `next` is the place in `ids` to go on from."""
        found = pages.while_there_is_room(self.find(caller, job_id, view) for job_id in ids)
        looked_up = list(found)
        jobs = [job for job in looked_up if job is not None]
        return EncodedPage(jobs, len(looked_up) if len(looked_up) < len(ids) else None)

    def newest(self, caller: Caller, wanted: ListJobs, view: View) -> EncodedPage:
        if wanted.array is not None:
            return self._of_an_array(caller, wanted.array, wanted, view)
        if wanted.org is not None and not caller.sees(wanted.org):
            return EncodedPage([], None)
        if wanted.org is not None:
            caller = Caller(wanted.org, caller.user, caller.role)
        live = self._newest_live(caller, wanted, view)
        jobs, before = pages.newest_first(wanted.limit, live, self._settled.newest(caller, wanted))
        return EncodedPage(jobs, before)

    def _newest_live(
        self, caller: Caller, wanted: ListJobs, view: View
    ) -> Iterator[pages.Numbered[Raw]]:
        listed = self._listed if caller.is_operator else self._by_org.get(caller.org, {})
        jobs: Iterator[JobRecord] = reversed(list(listed.values()))
        if (before := wanted.before) is not None:
            jobs = dropwhile(lambda job: job.number >= before, jobs)
        depth = pages.search_depth(1 + len(wanted.labels))
        for looked_at, job in enumerate(jobs, 1):
            state = array.state if (array := self._arrays.get(job.id)) else job.state
            if wanted.matches(state, job.submitted.user, job.submitted.request):
                yield job.number, view(job)
            if looked_at == depth:
                yield job.number, None
                return

    def _of_an_array(
        self, caller: Caller, array_id: str, wanted: ListJobs, view: View
    ) -> EncodedPage:
        """Its `next` is a place among the indexes."""
        found = self.require(caller, array_id)
        if (indexes := self.indexes_of(found[0], array_id)) is None:
            raise PodyardError(Code.BAD_REQUEST, f"{array_id} is not an array.")
        array, unsubmitted = (
            self._arrays.get(array_id),
            self._before_their_turn(caller, array_id, view),
        )
        rest_state, place = array.rest_state if array else found[1], wanted.before or 0
        jobs: list[Raw] = []
        size, last = 0, min(len(indexes), place + _ARRAY_DEPTH)
        while place < last and len(jobs) < wanted.limit and size < pages.PAGE_BYTES:
            job_id = task_id(array_id, index := indexes[place])
            live = self._live.get(job_id)
            known = (live.org, live.state) if live else self._settled.org_and_state(job_id)
            if wanted.state in (None, known[1] if known else rest_state):
                jobs.append((known and self.find(caller, job_id, view)) or unsubmitted(index))
                size += len(jobs[-1])
            place += 1
        return EncodedPage(jobs, place if place < len(indexes) else None)
