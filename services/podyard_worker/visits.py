"""What tenants ask of their running jobs: their logs, use and outputs so far, and a way in."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

import anyio

from podyard.base.errors import Code, PodyardError
from podyard.folders.guarded import GuardedFolder
from podyard.messages import api, folders, programs
from podyard.messages.api import Caller
from podyard.messages.folders import Entries, InAttempt, ListPath, Portion, ReadPath
from podyard.messages.metrics import GetMetrics, Metrics, live_series
from podyard.messages.programs import Connect, Opened
from podyard.messages.replies import Page
from podyard.messages.requests import GetLog
from podyard.runtime.folder_pages import explaining, list_page, read_page
from podyard.runtime.server import Server
from podyard_worker.attempt.executor import RealExecutor
from podyard_worker.attempt.machine import Phase
from podyard_worker.streams.server import Streams
from podyard_worker.workloads import outputs
from podyard_worker.workloads.program_jobs import ProgramJob

_HAS_ENDED = frozenset({Phase.COLLECTING, Phase.REPORTED})
_WAIT_S, _LONGEST_PAUSE_S, _LONGEST_PAUSE_AT_A_TERMINAL_S = 1.0, 0.05, 0.01
_UNDER = f"{outputs.FOLDER}/"

_T = TypeVar("_T")


class Visits:
    def __init__(self, worker: str, executor: RealExecutor) -> None:
        self._worker, self._executor = worker, executor
        self.streams = Streams()

    async def serve(self, server: Server) -> None:
        name, streams = self._worker, self.streams
        await server.answer(api.live_log(name), self._read_log)
        await server.answer(live_series(name), self._read_series)
        await server.answer(folders.list_outputs_at(name), self._list_outputs)
        await server.answer(folders.read_output_at(name), self._read_output)
        await server.answer(programs.connect(name), self._connect)
        await server.answer(programs.write_stream(name), streams.write)
        await server.answer(programs.read_stream(name), streams.read)
        await server.answer(programs.close_stream(name), streams.close)

    async def _read_log(self, _: Caller, request: GetLog) -> Page:
        attempt, pause_s = (request.id, request.attempt or 0), 0.002
        give_up = time.monotonic() + _WAIT_S * request.wait
        while run := self._executor.find(attempt):
            page = run.workload.read_log(request.offset)
            if page.data or time.monotonic() >= give_up:
                return page
            is_typed_at = getattr(run.workload.task, "stdin", None)
            longest_s = _LONGEST_PAUSE_AT_A_TERMINAL_S if is_typed_at else _LONGEST_PAUSE_S
            await anyio.sleep(pause_s := min(1.5 * pause_s, longest_s))
        raise PodyardError(Code.NOT_FOUND, f"{request.id} is not running here.")

    async def _read_series(self, _: Caller, request: GetMetrics) -> Metrics:
        if (run := self._executor.find((request.id, request.attempt or 0))) is None:
            raise PodyardError(Code.NOT_FOUND, f"{request.id} is not running here.")
        series = run.workload.series()
        return Metrics(run.machine.number, [series] if series else [])

    async def _list_outputs(self, _: Caller, request: InAttempt) -> Entries:
        assert request.listing
        wanted = request.listing
        try:
            return await self._in_rank(
                request.attempt, wanted, lambda f: list_page(f, wanted, _UNDER)
            )
        except PodyardError as refusal:
            if refusal.code == Code.NOT_FOUND and not wanted.path:
                return Entries([], None)
            raise

    async def _read_output(self, _: Caller, request: InAttempt) -> Portion:
        assert request.reading
        wanted = request.reading
        return await self._in_rank(request.attempt, wanted, lambda f: read_page(f, wanted, _UNDER))

    async def _in_rank(
        self, attempt: int, wanted: ListPath | ReadPath, act: Callable[[GuardedFolder], _T]
    ) -> _T:
        job = self._program(wanted.name, attempt)

        def open_and_act() -> _T:
            with (
                explaining(f"the outputs of {wanted.name}", wanted.path),
                job.open_rank(wanted.rank) as folder,
            ):
                return act(folder)

        return await asyncio.to_thread(open_and_act)

    async def _connect(self, _: Caller, request: Connect) -> Opened:
        job = self._program(request.to.id, request.attempt)
        is_early = request.to.comes_first and job.awaits_its_owner
        if job.machine.phase in _HAS_ENDED or not (job.machine.order.started_at or is_early):
            raise PodyardError(Code.UNAVAILABLE, f"{request.to.id} is not running here.")
        self.streams.check_room(request.org)
        connection = await job.connect(request.to)
        return Opened(self._worker, self.streams.add(connection, request.org, request.user))

    def _program(self, job: str, attempt: int) -> ProgramJob:
        if (run := self._executor.find((job, attempt))) is None:
            raise PodyardError(Code.UNAVAILABLE, f"{job} is not running here.")
        if not isinstance(run.workload, ProgramJob):
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{job} is no command, so there is nothing to reach until it ends.",
            )
        return run.workload
