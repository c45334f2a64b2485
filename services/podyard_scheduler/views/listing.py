"""Finding jobs, whether they are live or settled."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import dropwhile

from msgspec import Raw, Struct

from podyard.base.errors import Code, PodyardError, either
from podyard.domain.lifecycle import JobRecord
from podyard.messages.api import Caller, no_such_job
from podyard.messages.requests import ListJobs
from podyard_scheduler.views import pages
from podyard_scheduler.views.history import SettledJobs

View = Callable[[JobRecord], Raw]

_SHORTEST_START, _SHOWN = 3, 3


class EncodedPage(Struct):
    """A `JobPage` whose jobs are JSON already."""

    jobs: list[Raw]
    next: int | None


class Listing:
    def __init__(self, live: Mapping[str, JobRecord], settled: SettledJobs) -> None:
        self._live, self._settled = live, settled
        self._by_org: defaultdict[str, dict[str, JobRecord]] = defaultdict(dict)
        for job in live.values():
            self.add(job)

    def add(self, job: JobRecord) -> None:
        self._by_org[job.org][job.id] = job

    def remove(self, job: JobRecord) -> None:
        del self._by_org[job.org][job.id]

    def find(self, caller: Caller, job_id: str, view: View) -> Raw | None:
        if live := self._live.get(job_id):
            return view(live) if caller.sees(live.org) else None
        settled = self._settled.find(caller, job_id)
        return Raw(settled) if settled else None

    def identify(self, caller: Caller, name: str) -> str:
        """The id that a user means. Of their jobs with one name, the live one or else the last."""
        live = self._by_org[caller.org]
        if name in live or self._settled.find(caller, name):
            return name
        own = (job for job in live.values() if job.submitted.user == caller.user)
        found = [job.id for job in own if job.submitted.request.name == name]
        if not found and (last := self._settled.last_named(caller, name)):
            return last
        start = name if name.startswith("job-") else f"job-{name}"
        if not found and len(name) >= _SHORTEST_START and start != "job-":
            found = [job for job in live if job.startswith(start)]
            found += self._settled.beginning_with(caller.org, start, _SHOWN + 1)
        if len(found) > 1:
            some = either([*found[:_SHOWN], "others"] if found[_SHOWN:] else found)
            raise PodyardError(Code.BAD_REQUEST, f"{name!r} could be {some}. Give the whole id.")
        if not found:
            hint = "" if name.startswith("job-") else " A name finds only your own jobs."
            raise PodyardError(Code.NOT_FOUND, f"{no_such_job(caller, name)}{hint}")
        return found[0]

    def find_many(self, caller: Caller, ids: tuple[str, ...], view: View) -> EncodedPage:
        """If they do not all fit, `next` is the place in `ids` to go on from."""
        found = pages.while_there_is_room(self.find(caller, job_id, view) for job_id in ids)
        looked_up = list(found)
        jobs = [job for job in looked_up if job is not None]
        return EncodedPage(jobs, len(looked_up) if len(looked_up) < len(ids) else None)

    def newest(self, caller: Caller, wanted: ListJobs, view: View) -> EncodedPage:
        live = self._newest_live(caller, wanted, view)
        jobs, before = pages.newest_first(wanted.limit, live, self._settled.newest(caller, wanted))
        return EncodedPage(jobs, before)

    def _newest_live(
        self, caller: Caller, wanted: ListJobs, view: View
    ) -> Iterator[pages.Numbered[Raw]]:
        jobs: Iterator[JobRecord] = reversed(
            list((self._live if caller.is_operator else self._by_org[caller.org]).values())
        )
        if (before := wanted.before) is not None:
            jobs = dropwhile(lambda job: job.number >= before, jobs)
        depth = pages.search_depth(1 + len(wanted.labels))
        for looked_at, job in enumerate(jobs, 1):
            if wanted.matches(job.state, job.submitted.user, job.submitted.request):
                yield job.number, view(job)
            if looked_at == depth:
                yield job.number, None
                return
