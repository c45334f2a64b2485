"""The async client. The command line does nothing that this cannot."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from podyard.base import disk
from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.retries import retry
from podyard.bus import bearer
from podyard.bus.connection import Bus
from podyard.client import transfers
from podyard.client.arrays import in_order
from podyard.client.destination import Choices
from podyard.client.earlier_pulls import make_room
from podyard.client.notes import to_stderr
from podyard.client.overwriting import sparing_changes
from podyard.client.programs import ProgramClient
from podyard.client.quotas import QuotaClient
from podyard.client.remote_folders import RemoteFolder, writing_into
from podyard.client.submitting import submit_in_batches, with_a_key
from podyard.client.transfers import Progress
from podyard.client.volumes import VolumeClient
from podyard.client.waiting import Waits
from podyard.domain import job_logs
from podyard.domain.bundles import output_name
from podyard.messages import api, folders
from podyard.messages.accounts import GetInvoice, Invoice, Statement, whole_statement
from podyard.messages.facts import CERTIFICATE_NAME, LOG_NAME, OUTPUTS, State
from podyard.messages.identity import Token
from podyard.messages.replies import AttemptFiles, Balance, Job, Page, Pool
from podyard.messages.requests import (
    ComputeCall,
    Extend,
    FindJob,
    GetCertificate,
    GetConsistency,
    GetLog,
    JobId,
    JobRequest,
    ListJobs,
    Nothing,
    Rerun,
    StopJobs,
)
from podyard.messages.scheduling import Booking, BookingRequest, ListBookings, Quote

_Path = str | os.PathLike[str]

_RESTART_S = 60
_LOG_POLL_S = 0.2


def connect(
    org: str | None = None,
    *,
    url: str | None = None,
    creds: _Path | None = None,
    home: _Path | None = None,
) -> "Client":
    """A client for one org: `async with podyard.connect() as yard`, or `await podyard.connect()`.

    Each argument defaults to its variable (`PODYARD_ORG`, `PODYARD_URL`, `PODYARD_CREDS`,
    `PODYARD_HOME`), then to what `podyard login` remembered, and then to the org `demo` of the yard
    on this machine. Credentials are always used if there are any, and refused if they are another
    org's than the one that is named.
    """
    return Client(org, url, creds, home)


class Client(ProgramClient, QuotaClient, VolumeClient):
    """Every method raises `PodyardError` if it is refused, and rides out a restart of a service."""

    def __init__(
        self, org: str | None, url: str | None, creds: _Path | None, home: _Path | None
    ) -> None:
        self._choices = Choices.gather(org, url, creds, home)

    async def __aenter__(self) -> "Client":
        destination = self._choices.destination()
        self._credentials = destination.credentials
        open_bus = partial(Bus.open, destination.url, self._credentials, "podyard client")
        try:
            self._bus = await retry(open_bus, when=self._is_for_a_restart)
        except PodyardError as error:
            if destination.source != self._choices.home.login:
                raise
            hint = (
                "That was your login, which `podyard login` replaces and `podyard logout` forgets."
            )
            raise PodyardError(error.code, f"{error.message} {hint}") from None
        self._waits = Waits(self._bus)
        try:
            await self._refuse_another_orgs_credentials()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, "Client"]:
        return self.__aenter__().__await__()

    async def close(self) -> None:
        await self._bus.close()

    async def submit(self, request: Mapping[str, Any] | JobRequest) -> Job:
        """Publish a job request. One without a `key` gets a random one, so retries are safe."""
        return await self._bus.ask(api.SUBMIT, with_a_key(request))

    async def submit_many(
        self, requests: Iterable[Mapping[str, Any] | JobRequest]
    ) -> list[Job | PodyardError]:
        """Publish any number of requests, many to a message. For each, in order, the result is its
        job or its refusal; one that is refused does not hold up the others."""
        return await submit_in_batches(self._bus, requests)

    async def get(self, job_id: str) -> Job:
        return await self._bus.ask(api.GET, JobId(job_id))

    async def find(self, name: str) -> Job:
        """The job with this id or start of one, or this user's own job of that name."""
        return await self._bus.ask(api.FIND, convert({"name": name}, FindJob))

    async def rerun(
        self, job_id: str, changes: Mapping[str, Any] | None = None, *, resume: bool = False
    ) -> Job:
        """Submit a job's request again, with any fields changed; with `resume`, from its
        checkpoint. For a colleague's job, the changes must give its variables and secrets."""
        keyed = {"key": secrets.token_urlsafe(15), **(changes or {})}
        asked = convert({"id": job_id, "resume": resume, "changes": keyed}, Rerun)
        return await self._bus.ask(api.RERUN, asked)

    async def extend(self, job_id: str, by_s: int, *, key: str | None = None) -> Job:
        """Add to the limit of a job that has not ended. The same `key` never adds twice."""
        asked = {"id": job_id, "by_s": by_s, "key": key or secrets.token_urlsafe(15)}
        return await self._bus.ask(api.EXTEND, convert(asked, Extend))

    async def keep(self, job_id: str) -> Job:
        """Keep a job's files until they are freed."""
        return await self._bus.ask(api.KEEP, JobId(job_id))

    async def salt(self, job_id: str) -> str:
        """With which the owner of a job can check its variables against its certificate."""
        return (await self._bus.ask(api.SALT, JobId(job_id))).salt

    async def stop(self, job_id: str) -> Job:
        """Ask for a job to end. Stopping one that has ended changes nothing."""
        return await self._bus.ask(api.STOP, JobId(job_id))

    async def stop_many(self, labels: Mapping[str, str]) -> int:
        """Ask for every job with all these labels to end. Returns how many had not ended."""
        request = convert({"labels": dict(labels)}, StopJobs)
        return (await self._bus.ask(api.STOP_MANY, request)).jobs

    async def wait(self, job: str | Job, on_change: Callable[[Job], None] | None = None) -> Job:
        """The job, once it has ended, is charged and is certified."""
        return await self._waits.until_settled(job, on_change)

    async def jobs(
        self,
        state: str | None = None,
        labels: Mapping[str, str] | None = None,
        booking: str | None = None,
        *,
        instances: bool = False,
        user: str | None = None,
        name: str | None = None,
        array: str | None = None,
    ) -> AsyncIterator[Job]:
        """The org's jobs, newest first, or else those that are its groups' instances.

        `name` is any part of one. An array is listed as one. With `array`, its jobs are listed by
        index, and of the other filters only `state` applies.
        """
        wanted = {
            "state": state,
            "labels": dict(labels or {}),
            "booking": booking,
            "instances": instances,
            "user": user,
            "name": name,
            "array": array,
            "limit": 500,
        }
        asked = convert(wanted, ListJobs)
        while True:
            page = await self._bus.ask(api.LIST, asked)
            for job in page.jobs:
                yield job
            if page.next is None:
                return
            asked = msgspec.structs.replace(asked, before=page.next)

    async def book(self, request: Mapping[str, Any]) -> Booking:
        """Book devices, as in `{"gpu": "h100:8", "start": "22:00", "for_s": 7200}`, and pay."""
        keyed = {**request, "key": request.get("key") or secrets.token_urlsafe(15)}
        return await self._bus.ask(api.BOOK, convert(keyed, BookingRequest))

    async def quote(self, request: Mapping[str, Any]) -> Quote:
        """What `book` would give and charge now, or its refusal. Nothing is booked."""
        return await self._bus.ask(api.QUOTE, convert(dict(request), BookingRequest))

    async def booking(self, booking_id: str) -> Booking:
        return await self._bus.ask(api.GET_BOOKING, JobId(booking_id))

    async def stop_booking(self, booking_id: str) -> Booking:
        """End a booking and its jobs. The time that is left is refunded."""
        return await self._bus.ask(api.STOP_BOOKING, JobId(booking_id))

    async def bookings(self) -> AsyncIterator[Booking]:
        """The org's bookings, newest first."""
        asked = ListBookings(500)
        while True:
            page = await self._bus.ask(api.BOOKINGS, asked)
            for booking in page.bookings:
                yield booking
            if page.next is None:
                return
            asked = ListBookings(500, page.next)

    async def pools(self) -> list[Pool]:
        return (await self._bus.ask(api.POOLS, Nothing())).pools

    async def balance(self) -> Balance:
        return await self._bus.ask(api.BALANCE, Nothing())

    async def statement(self, month: str | None = None) -> Statement:
        """Every top-up and charge of a month, such as `2027-03`; by default this one."""
        return await whole_statement(lambda page: self._bus.ask(api.STATEMENT, page), month)

    async def invoice(self, month: str) -> Invoice:
        return await self._bus.ask(api.INVOICE, GetInvoice(month))

    async def upload(self, path: _Path, progress: Progress | None = None) -> str:
        """Store a file, unless the org has it, and return its digest for `{"file": ...}`."""
        return await transfers.upload(self._bus, Path(path), progress)

    async def files(self, job_id: str) -> list[AttemptFiles]:
        """What each attempt that ran has left, oldest first."""
        attempts = (await self._bus.ask(api.LIST_FILES, JobId(job_id))).attempts
        for left in attempts:
            for files in await transfers.bundled_files(self._bus, job_id, left):
                left.files.extend(files)
        return attempts

    async def download(
        self, job_id: str, name: str, path: _Path, progress: Progress | None = None
    ) -> None:
        """Write one of the last attempt's files, such as `outputs/result.npy`, to `path`."""
        for last in (await self.files(job_id))[-1:]:
            for file in last.files:
                if file.name == name:
                    await transfers.download(
                        self._bus, job_id, last.attempt, file, Path(path), progress
                    )
                    return
        raise PodyardError(Code.NOT_FOUND, f"{job_id} has no file {name!r}.")

    async def pull(
        self,
        job_id: str,
        folder: _Path,
        progress: Progress | None = None,
        *,
        within: _Path | None = None,
    ) -> list[Path]:
        """Write a job's outputs, log and certificate, and return the files' paths. One that is
        running has its outputs and log so far, and no certificate. See also `pull_array`.

        A file in the way that no pull wrote is moved to a new folder beside `folder`, or beside
        `within`, if that is given as a folder that `folder` is in.
        """
        root, top = _pull_folders(folder, within)
        if (job := await self.get(job_id)).is_array:
            pulled = self.pull_array(job_id, root, within=top)
            return [path async for _, paths in pulled for path in paths]
        if not job.ended:
            try:
                return await self._pull_so_far(job_id, root, top, progress)
            except PodyardError as error:
                if error.code != Code.STREAM_CLOSED:  # Else it has ended meanwhile.
                    raise
        return await self._pull_settled(await self.wait(job), root, top, progress)

    async def pull_array(
        self, array_id: str, folder: _Path, *, within: _Path | None = None
    ) -> AsyncIterator[tuple[Job, list[Path]]]:
        """Write `folder/INDEX/` for each job of an array that has run to its end, and yield that
        job with its files' paths. An index that it lacks comes from the array that it completes.

        Several are fetched at once.
        """
        root, top = _pull_folders(folder, within)
        if (root / CERTIFICATE_NAME).exists():
            make_room(root, array_id, (), top)

        async def pull_one(job: Job) -> list[Path]:
            job = job if job.settled else await self.wait(job)
            if not job.certified:
                return []
            return await self._pull_settled(job, root / str(job.index), top, None)

        ended = (job async for job in self._newest_jobs(array_id) if job.ended and job.attempts)
        async with in_order(ended, pull_one) as pulled:
            async for job, paths in pulled:
                if paths:
                    yield job, paths

    async def _newest_jobs(self, array_id: str) -> AsyncIterator[Job]:
        """For each index, its job in this array, or else in those that it completes."""
        seen = set[int | None]()
        array: str | None = array_id
        while array:
            async for job in self.jobs(array=array):
                if job.index not in seen:
                    seen.add(job.index)
                    yield job
            array = (await self.get(array)).completes

    async def _pull_settled(
        self, job: Job, root: Path, within: Path, progress: Progress | None
    ) -> list[Path]:
        try:
            attempts = (await self._bus.ask(api.LIST_FILES, JobId(job.id))).attempts
        except PodyardError as error:
            if error.code != Code.EXPIRED or not job.certified:
                raise
            async with sparing_changes(root, {CERTIFICATE_NAME: None}, within):
                kept = await transfers.pull_certificate(self._bus, job.id, None, root)
            raise PodyardError(error.code, f"{error} It is now in {kept}.") from None
        return await transfers.pull(self._bus, job.id, attempts, root, within, progress)

    async def _pull_so_far(
        self, job_id: str, root: Path, within: Path, progress: Progress | None
    ) -> list[Path]:
        asks = (
            partial(self._bus.ask, folders.LIST_OUTPUTS),
            partial(self._bus.ask, folders.READ_OUTPUT),
        )
        show = partial(progress, job_id) if progress else lambda *_: None
        ranks: list[tuple[RemoteFolder, dict[str, folders.Entry]]] = []
        while not ranks or len(ranks) < ranks[0][0].ranks:
            remote = RemoteFolder(job_id, *asks, rank=len(ranks))
            found = [entry async for entry in remote.entries(deep=True) if entry.kind != "folder"]
            rank = remote.rank if remote.ranks > 1 else None
            ranks.append((remote, {output_name(rank, each.path): each for each in found}))
        outputs = [f"{OUTPUTS}/{name}" for _, places in ranks for name in places]
        make_room(root, job_id, set(outputs), within)

        earlier = (await self._bus.ask(api.LIST_FILES, JobId(job_id))).attempts
        incoming = await transfers.earlier_files(self._bus, job_id, earlier)
        incoming |= dict.fromkeys([*outputs, LOG_NAME])
        async with sparing_changes(root, incoming, within, running_job=job_id):
            written = await transfers.pull_earlier(self._bus, job_id, earlier, root, progress)
            for remote, places in ranks:
                with writing_into(root / OUTPUTS) as folder:
                    copied = await remote.copy(places, folder, show)
                written += (root / OUTPUTS / name for name in copied)
                for note in remote.notes:
                    to_stderr(note)
            with disk.replacing(root / LOG_NAME) as log:
                async for data in self.logs(job_id):
                    log.write(data)
        return [*written, root / LOG_NAME]

    async def logs(self, job_id: str, *, follow: bool = False) -> AsyncIterator[bytes]:
        """The latest attempt's log so far; with `follow`, all that the job writes until it ends."""
        async for page in self.log_pages(await self.get(job_id), follow=follow):
            yield page.data

    async def output(
        self, job_id: str, *, follow: bool = False
    ) -> AsyncIterator[tuple[int, bytes]]:
        """The same, with each piece's stream: 1 for stdout and 2 for stderr."""
        async for page in self.log_pages(await self.get(job_id), follow=follow):
            for piece in job_logs.split(page):
                yield piece

    async def array_logs(
        self, array_id: str, *, follow: bool = False
    ) -> AsyncIterator[tuple[Job, bytes]]:
        """The logs of an array's jobs, by index, each piece with its job. With `follow`, each is
        followed to its end before the next begins."""

        async def begin(job: Job) -> tuple[Page | None, AsyncIterator[Page]]:
            pages = self.log_pages(job, follow=follow and not job.ended)
            return await anext(pages, None) if job.ended else None, pages

        jobs = self.jobs(array=array_id)
        with_logs = (job async for job in jobs if job.attempts or (follow and not job.ended))
        async with in_order(with_logs, begin) as begun:
            async for job, (first, rest) in begun:
                if first:
                    yield job, first.data
                async for page in rest:
                    yield job, page.data

    async def log_pages(self, job: Job, *, follow: bool = False) -> AsyncIterator[Page]:
        """A log's pages, each with its attempt, from the attempt that `job` was at or awaited."""
        job_id = job.id
        ask_for = partial(GetLog, job_id, as_written=True, wait=follow)
        # The attempt is named, as the first page may be held up until the latest is another.
        awaits_its_next = follow and job.state == State.QUEUED
        asked, pause_s = ask_for(job.attempts + awaits_its_next or None), 0.0
        while True:
            began = time.monotonic()
            page = await self._bus.ask(api.GET_LOG, asked)
            pause_s = 0.0 if page.data else min(1.3 * pause_s + 0.01, _LOG_POLL_S)
            if page.data:
                yield page
            asked = ask_for(page.attempt or None, page.next or asked.offset + len(page.data))
            if page.end and follow:
                job = await self.get(job_id)
                if job.ended and job.attempts <= page.attempt:
                    return
                asked = ask_for(page.attempt + 1) if job.attempts > page.attempt else asked
            elif page.end or not (page.data or follow):
                return
            await asyncio.sleep(began + pause_s - time.monotonic())

    async def certificate(self, job_id: str, attempt: int | None = None) -> dict[str, Any]:
        """By default the last attempt's."""
        return await self._bus.ask(api.CERTIFICATE, GetCertificate(job_id, attempt))

    async def log_key(self) -> str:
        """The key that the yard says its certificate log has."""
        return (await self._bus.ask(api.LOG_KEY, Nothing())).key

    async def token(self, valid_s: int = bearer.DEFAULT_VALID_S) -> Token:
        """A bearer token with which this user can call the gateway over HTTP."""
        holder = await self.whoami()
        return bearer.sign(self._credentials.key, holder, valid_s, time.time())

    async def compute(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, **query: object
    ) -> dict[str, Any]:
        """One call of Compute Engine's REST API, such as `GET` on `global/networks`."""
        call = {"method": method, "path": path, "body": body or {}, "key": secrets.token_hex(16)}
        call["query"] = {name: str(value) for name, value in query.items() if value is not None}
        return await self._bus.ask(api.COMPUTE, convert(call, ComputeCall))

    async def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        """RFC 6962's proof that the certificate log only grew between two of its sizes."""
        return (await self._bus.ask(api.CONSISTENCY, GetConsistency(old_size, size))).hashes

    def _is_for_a_restart(self, error: Exception) -> bool:
        if isinstance(error, PodyardError) and error.code == Code.NOT_RUNNING:
            with suppress(OSError):
                marked_at = self._choices.home.restart_mark.stat().st_mtime
                return abs(time.time() - marked_at) < _RESTART_S
        return False

    async def _refuse_another_orgs_credentials(self) -> None:
        creds, org = self._choices.creds, self._choices.org
        if creds and org and (holder := await self.whoami()).org != org:
            raise PodyardError(
                Code.FORBIDDEN,
                f"The credentials in {creds} are for the org {holder.org!r}, not {org!r}. Name no "
                "org (--org, PODYARD_ORG), or give that org's credentials (PODYARD_CREDS).",
            )


def _pull_folders(folder: _Path, within: _Path | None) -> tuple[Path, Path]:
    root, top = Path(folder), Path(folder if within is None else within)
    if not root.is_relative_to(top):
        raise PodyardError(Code.BAD_REQUEST, f"{root} is not within {top}.")
    return root, top
