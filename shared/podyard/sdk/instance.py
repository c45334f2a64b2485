"""One instance, as its program sees it: a job, the stream into it, and the calls that it holds."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from podyard.base.errors import Code, PodyardError
from podyard.client import Client
from podyard.client.streams import Stream
from podyard.exception import InternalFailure, RemoteError
from podyard.messages.facts import State
from podyard.messages.replies import Job
from podyard.sdk import protocol as p
from podyard.sdk import values
from podyard.sdk.reporting import Echo, Reporter

_LEAVING_S = 35.0
"""A little more than the runner allows itself."""
_VERDICT_S = 15.0
"""How long after its stream has ended a job may take to say why."""
_LAST_OUTPUT_S = 10.0


@dataclass(eq=False, slots=True)
class Ticket:
    """A call, from when it is made until its last word."""

    call: p.Call
    deliver: p.Deliver | None
    instance: "Instance | None" = None
    kept_by: "Instance | None" = None
    """The instance that keeps its result until that is fetched."""
    failures: int = 0
    """The function's own, which use up its retries."""
    losses: int = 0
    """The yard's, which do not."""
    has_yielded: bool = False
    is_done: bool = False


class Phase(Enum):
    WAITING = auto()
    LOADING = auto()
    READY = auto()
    SILENT = auto()
    """Its stream has ended, and its job has yet to say why."""
    LEAVING = auto()


class Run(Protocol):
    """What all the instances of one run of an app share."""

    client: Client
    reporter: Reporter
    jobs: dict[str, Job]

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]: ...
    def handle(self, request: p.Request, deliver: p.Deliver | None) -> None: ...


class InstanceOwner(Protocol):
    """The pool that says what an instance runs, and hears what becomes of it and its calls."""

    name: str

    async def request(self) -> dict[str, Any]: ...
    def load(self) -> p.Load: ...
    def loaded(self, instance: "Instance", loaded: p.Loaded) -> None: ...
    def deal(self) -> None: ...
    def conclude(self, ticket: Ticket, ended: p.Ended) -> None: ...
    def put_back(self, tickets: Sequence[Ticket | None]) -> None: ...
    def lose(self, instance: "Instance", failure: p.Failure, is_free: bool) -> None: ...
    def forget(self, instance: "Instance") -> None: ...


class Instance:
    def __init__(self, session: Run, pool: InstanceOwner) -> None:
        self._session, self._pool, self._client = session, pool, session.client
        self.phase = Phase.WAITING
        self.job: Job | None = None
        self.held: dict[str, Ticket | None] = {}
        """In the order in which it runs them. None stands for a call that has been taken back."""
        self.turned_at: dict[str, float] = {}
        """When each of those was given to it, or else taken back."""
        self.began = self.since = time.monotonic()
        """When its job began, and when it last turned to loading, to a new call or to idleness."""
        self.was_ready = self.has_served = self.is_recalled = False
        self.awaits: set[str] = set()
        """What its function has asked of others."""
        self._attempt = 1
        self._echo = Echo() if session.reporter.enabled else None
        self._outbox: list[bytes] = []
        self._posted = asyncio.Event()
        self._unwanted = asyncio.Event()
        self._ended = asyncio.Event()
        """Its attempt is over, and `job` says how."""
        self._deadline: asyncio.TimerHandle | None = None
        session.start(self._live())

    @property
    def is_unwinding(self) -> bool:
        """Its running call has been taken back, and has not yet come to an end."""
        return next(iter(self.held.values()), True) is None

    def send(self, message: p.Message) -> None:
        self._outbox.append(p.frame(message))
        self._posted.set()

    def give(self, ticket: Ticket) -> None:
        if not self.held:
            self.since, self.is_recalled = time.monotonic(), False
        self.held[ticket.call.id], ticket.instance, self.has_served = ticket, self, True
        self.turned_at[ticket.call.id] = time.monotonic()
        self.send(ticket.call)

    def take_back(self, ticket: Ticket) -> None:
        call_id, ticket.instance = ticket.call.id, None
        self.held[call_id], self.turned_at[call_id] = None, time.monotonic()
        if call_id == next(iter(self.held)):
            self.since = time.monotonic()
        self.send(p.Cancel(call_id))

    def leave(self) -> None:
        """Give it back: in good order if it is ready, and otherwise by stopping its job."""
        if self.phase == Phase.READY:
            self.phase = Phase.LEAVING
            self.send(p.Leave())
            self._deadline = asyncio.get_running_loop().call_later(_LEAVING_S, self.stop)
        elif self.phase != Phase.LEAVING:
            self.stop()

    def stop(self) -> None:
        self.phase = Phase.LEAVING
        self._unwanted.set()

    async def _live(self) -> None:
        try:
            if not (request := await self._request_unless_unwanted()):
                return
            job = self.job = await self._client.submit(request)
            async with asyncio.TaskGroup() as tasks:
                stopper = tasks.create_task(self._stop_when_unwanted(job.id))
                listeners = [tasks.create_task(self._talk(job.id))]
                if self._echo:
                    listeners.append(tasks.create_task(self._echo.follow(self._client, job.id)))
                await self._client.wait(job, self._notice)
                stopper.cancel()
                for late in (await asyncio.wait(listeners, timeout=_LAST_OUTPUT_S))[1]:
                    late.cancel()
        except* PodyardError as refusals:
            refusal = refusals.exceptions[0]
            assert isinstance(refusal, PodyardError)
            self._pool.lose(self, values.refusal(refusal), is_free=False)
        finally:
            if self._deadline:
                self._deadline.cancel()
            if self.phase != Phase.LEAVING:  # Its job has ended, and its stream has not.
                self._pool.lose(self, *self._verdict(None))
            self._pool.forget(self)

    async def _request_unless_unwanted(self) -> dict[str, Any] | None:
        """Making it may mean a long upload, which must not hold up the app's end."""
        making = asyncio.create_task(self._pool.request())
        unwanted = asyncio.create_task(self._unwanted.wait())
        try:
            await asyncio.wait([making, unwanted], return_when=asyncio.FIRST_COMPLETED)
            return None if self._unwanted.is_set() else making.result()
        finally:
            making.cancel()
            unwanted.cancel()

    def _notice(self, job: Job) -> None:
        self.job = self._session.jobs[job.id] = job
        self._session.reporter.progress(self._pool.name, job, time.monotonic() - self.began)
        if self.phase == Phase.WAITING:
            self._attempt = max(job.attempts, 1)
        if job.ended or (self.phase != Phase.WAITING and self._is_rerun(job)):
            self._ended.set()

    def _is_rerun(self, job: Job) -> bool:
        return job.attempts > self._attempt or (job.attempts > 0 and job.state == State.QUEUED)

    async def _stop_when_unwanted(self, job_id: str) -> None:
        await self._unwanted.wait()
        with suppress(PodyardError):
            await self._client.stop(job_id)

    async def _talk(self, job_id: str) -> None:
        broke = None
        try:
            async with await self._client.open_stream(job_id) as stream:
                await self._converse(stream)
        except PodyardError as error:
            broke = error
        if is_surprise := self.phase != Phase.LEAVING:
            self.phase = Phase.SILENT
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), _VERDICT_S)
        self._pool.lose(self, *self._verdict(broke))
        if is_surprise:
            self.stop()  # The yard would run it again, with nobody to talk to it.

    async def _converse(self, stream: Stream) -> None:
        if self.phase == Phase.WAITING:
            self.phase, self.began, self.since = Phase.LOADING, time.monotonic(), time.monotonic()
            self.send(self._pool.load())
        writer = asyncio.create_task(self._write(stream))
        try:
            unframer = p.Unframer()
            while data := await stream.receive():
                for message in unframer.feed(data):
                    if isinstance(message, p.Ended) and self._echo:
                        await self._echo.catch_up(message.printed)
                    self._hear(message)
                self._pool.deal()
        finally:
            writer.cancel()

    async def _write(self, stream: Stream) -> None:
        with suppress(PodyardError):  # The reader hears of it too.
            while await self._posted.wait():
                self._posted.clear()
                batch, self._outbox = self._outbox, []
                await stream.send(b"".join(batch))

    def _hear(self, message: p.Message) -> None:
        match message:
            case p.Ended():
                self.since, self.is_recalled = time.monotonic(), False
                if ticket := self._release(message.id):
                    ticket.kept_by = self if message.kept == "until fetched" else None
                    self._pool.conclude(ticket, message)
            case p.Yielded():
                if (ticket := self.held.get(message.id)) and ticket.deliver:
                    ticket.has_yielded = True
                    ticket.deliver(message)
            case p.Recalled():
                self._pool.put_back([self._release(call_id) for call_id in message.ids])
            case p.Loaded():
                self._pool.loaded(self, message)
            case p.Call(spawned=True) | p.Cancel() | p.Read():
                self._session.handle(message, None)
            case p.Call() | p.Watch():
                self.awaits.add(message.id)
                self._session.handle(message, self._reply)

    def _release(self, call_id: str) -> Ticket | None:
        self.turned_at.pop(call_id, None)
        return self.held.pop(call_id, None)

    def _reply(self, reply: p.Reply) -> None:
        if not isinstance(reply, p.Yielded):
            self.awaits.discard(reply.id)
        self.send(reply)

    def _verdict(self, broke: PodyardError | None) -> tuple[p.Failure, bool]:
        """Why it is gone, and whether that is the yard's fault."""
        if not (job := self.job):
            return values.failure(InternalFailure, f"{self._pool.name} got no instance."), False
        which = f"The instance of {self._pool.name}, {job.id},"
        if not job.ended or job.state == State.LOST or self._is_rerun(job):
            why = job.reason or broke or "Its stream ended."
            return values.failure(InternalFailure, f"{which} was lost. {why}"), True
        why = job.reason or f"It exited with status {job.exit_code}."
        code = Code.INSUFFICIENT_CREDIT if job.state == State.OUT_OF_CREDIT else None
        message = f"{which} has ended. {why} See `podyard logs {job.id}`."
        return p.Failure(RemoteError.__name__, message, code), False
