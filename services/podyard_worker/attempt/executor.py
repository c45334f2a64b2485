"""Carries out the steps of a shift's attempts, and tells their machines how each step ended."""

import asyncio
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.abc import TaskGroup

from podyard.bus.connection import Bus
from podyard.certificates.signing import Signer
from podyard.messages.work import AttemptId, Rules
from podyard.runtime import logs
from podyard_worker.attempt.machine import Alarm, AttemptMachine, Event, Failed, Now, Phase, Step
from podyard_worker.attempt.run import AttemptRun
from podyard_worker.attempt.shift import Shift
from podyard_worker.materials.store import AttemptFiles
from podyard_worker.workloads.workload import Resources

_STEPS_AT_ONCE = 128
"""After so many trivial steps, the worker's other tasks get a turn."""
_LOGGED = {
    Step.RESET: "resetting",
    Step.RESUME: "resuming",
    Step.RUN: "running",
    Step.COLLECT: "collecting",
}


@dataclass(slots=True, eq=False)
class _Hosted:
    run: AttemptRun
    steps: deque[Step] = field(default_factory=deque)
    """The one that is under way, and any that wait for it."""
    scope: anyio.CancelScope | None = None
    alarm: asyncio.TimerHandle | None = None
    cancelled: bool = False
    gone: asyncio.Event | None = None
    """Of one that was closed while it held its hosts: set once it has let go of them."""


class RealExecutor:
    """An attempt's steps get a task, and can be cancelled. A trivial job's take less time than that
    would, so they all wait in one line."""

    def __init__(
        self,
        worker: str,
        incarnation: str,
        signer: Signer,
        bus: Bus,
        resources: Resources,
        tasks: TaskGroup,
    ) -> None:
        self.shift = Shift(worker, incarnation, signer, self, self.now)
        self.news = asyncio.Event()
        self._bus, self._resources, self._tasks = bus, resources, tasks
        self._hosted: dict[AttemptId, _Hosted] = {}
        self._dying: set[_Hosted] = set()
        self._releases = 0
        self._line: deque[_Hosted] = deque()
        self._unlogged: list[tuple[str, dict[str, Any]]] = []

    def find(self, attempt_id: AttemptId) -> AttemptRun | None:
        hosted = self._hosted.get(attempt_id)
        return hosted.run if hosted else None

    def write_the_log(self) -> None:
        """Many lines at once, which costs a small job far less than a write for each."""
        if self._unlogged:
            logs.write_all(self._unlogged)
            self._unlogged = []

    def has_news(self) -> None:
        self.news.set()

    def obey(self, rules: Rules) -> None:
        self._resources.programs.obey(rules)

    def perform(self, attempt: AttemptMachine, step: Step) -> None:
        if (hosted := self._hosted.get(attempt.id)) is None:
            files = AttemptFiles(self._bus, self.shift.worker, attempt.id)
            hosted = self._hosted[attempt.id] = _Hosted(AttemptRun(attempt, files, self._resources))
        if step in _LOGGED:
            self._note(_LOGGED[step], attempt)
        if step is Step.CANCEL:
            if not hosted.run.halt():
                self._cancel(hosted)
        elif step is Step.EXTEND:
            hosted.run.workload.extend()
        elif step is not Step.SET_ALARM:
            self._enqueue(hosted, step)
        elif not hosted.run.workload.is_trivial:
            hosted.alarm = asyncio.get_running_loop().call_later(
                attempt.alarm_in_s(self.now()), self.shift.handle, attempt, Alarm()
            )

    def drop(self, attempt: AttemptMachine) -> None:
        """Its devices are sold again at once, but it may take a moment to die."""
        if (hosted := self._hosted.pop(attempt.id, None)) is None:
            return
        if hosted.alarm:
            hosted.alarm.cancel()
        if hosted.steps or attempt.phase is not Phase.REPORTED:
            hosted.gone = asyncio.Event()
            self._dying.add(hosted)
            self._cancel(hosted)
            self._enqueue(hosted, Step.RELEASE)
        elif hosted.run.workload.has_a_folder:
            self._enqueue(hosted, Step.RELEASE)

    def keep_only(self, present: Collection[AttemptId]) -> None:
        self._resources.handover.keep_only(present)
        keepers = self._resources.programs.keepers
        for attempt_id in keepers.found.keys() - set(present):
            del keepers.found[attempt_id]
            self._tasks.start_soon(keepers.discard, attempt_id)

    async def until_nothing_is_dying(self) -> None:
        while self._releases:
            await anyio.sleep(0.01)

    def runs(self) -> list[AttemptRun]:
        return [hosted.run for hosted in self._hosted.values()]

    def _note(self, event: str, attempt: AttemptMachine) -> None:
        about = {"job": attempt.job.job, "org": attempt.job.org, "attempt": attempt.number}
        self._unlogged.append((event, about))

    def now(self) -> Now:
        return Now(self._resources.paid_clock.now(), self._resources.clock.now())

    def _cancel(self, hosted: _Hosted) -> None:
        hosted.cancelled = True
        if hosted.scope:
            hosted.scope.cancel()

    def _enqueue(self, hosted: _Hosted, step: Step) -> None:
        hosted.steps.append(step)
        self._releases += step is Step.RELEASE
        if len(hosted.steps) > 1:
            return
        if hosted.run.workload.is_trivial and not self._dying:
            self._line.append(hosted)
            if len(self._line) == 1:
                self._tasks.start_soon(self._serve_the_line)
        else:
            self._tasks.start_soon(self._serve, hosted, True)

    async def _serve_the_line(self) -> None:
        served = 0
        while self._line:
            await self._serve(self._line[0], False)
            if (served := served + 1) % _STEPS_AT_ONCE == 0:
                await asyncio.sleep(0)
            self._line.popleft()

    async def _serve(self, hosted: _Hosted, may_be_cancelled: bool) -> None:
        machine = hosted.run.machine
        while hosted.steps:
            step = hosted.steps[0]
            event: Event | None = Failed()
            try:
                if step is Step.RELEASE:
                    event = None
                    await self._release(hosted)
                elif hosted.gone or (hosted.cancelled and step is not Step.COLLECT):
                    pass
                elif may_be_cancelled:
                    with anyio.CancelScope() as hosted.scope:
                        event = await self._take(hosted.run, step)
                else:
                    event = await self._take(hosted.run, step)
            except Exception as error:
                event = Failed(hosted.run.ending_of(error))
                if step is Step.COLLECT and not hosted.gone:
                    self.shift.give_up(machine.id, error)
            except asyncio.CancelledError:
                with anyio.CancelScope(shield=True):
                    await hosted.run.release()
                raise
            hosted.scope = None
            if event is not None:
                self.shift.handle(machine, event)
            hosted.steps.popleft()

    async def _take(self, run: AttemptRun, step: Step) -> Event:
        if step is Step.RESET:
            return await run.reset(self._still_dying_beside(run) if self._dying else ())
        if step is Step.PREPARE:
            return await run.prepare()
        if step is Step.RESUME:
            return run.resume()
        return await (run.run() if step is Step.RUN else run.collect())

    async def _release(self, hosted: _Hosted) -> None:
        try:
            await hosted.run.discard()
        finally:
            self._releases -= 1
            if hosted.gone:
                hosted.gone.set()
                self._dying.discard(hosted)

    def _still_dying_beside(self, run: AttemptRun) -> list[asyncio.Event]:
        hosts = {instance.host for instance in run.machine.instances}
        return [
            each.gone
            for each in self._dying
            if each.gone and any(instance.host in hosts for instance in each.run.machine.instances)
        ]
