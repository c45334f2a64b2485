"""One attempt on one worker, from its challenge to its report."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack

import anyio
import msgspec
import structlog

from podyard.bus.leader import Leader
from podyard.certificates.signing import EVIDENCE_TYPE, STATEMENT_TYPE, Signer
from podyard.certificates.statement import statement
from podyard.lifecycle import Attempt, JobRecord
from podyard.messages import events as ev
from podyard.messages.facts import Evidence, HostEvidence, Outcome, Report
from podyard.messages.tasks import Kernel
from podyard.units import format_duration
from podyard_worker.core import WorkerCore
from podyard_worker.kernel_jobs import KernelJob
from podyard_worker.workload import Means, Sleeper, TaskFailed

log = structlog.get_logger()

_Ending = tuple[Outcome, str | None]


class AttemptRun:
    def __init__(
        self,
        job: JobRecord,
        attempt: Attempt,
        worker: str,
        signer: Signer,
        leader: Leader[WorkerCore],
        means: Means,
    ) -> None:
        self.job, self.attempt = job, attempt
        self.instances = [each for each in attempt.grant.instances if each.worker == worker]
        kind = KernelJob if isinstance(job.submitted.request.task, Kernel) else Sleeper
        self.workload = kind(job.submitted, attempt.grant, means)
        self.reported = False
        self.gone = asyncio.Event()
        """Nothing of it touches the hosts any more."""
        self._worker, self._signer, self._commit, self._means = worker, signer, leader.commit, means
        self._news = asyncio.Event()
        self._halt: _Ending | None = None
        self._whole, self._step = anyio.CancelScope(), anyio.CancelScope()

    def notice(self) -> None:
        """The journal has said something of the attempt. Once closed, nothing it does counts."""
        self._news.set()
        if self.attempt.closed:
            self._whole.cancel()

    def halt(self, outcome: Outcome, reason: str) -> None:
        """End early, and report why."""
        self._halt = self._halt or (outcome, reason)
        self._step.cancel()

    async def live(self, earlier_occupants: Iterable["AttemptRun"]) -> None:
        try:
            with self._whole:
                report = await self._run(earlier_occupants)
                self.gone.set()
                await self._report(report)
                self.reported = True
                await anyio.sleep_forever()  # Its log is served from here until it is closed.
        finally:
            self.gone.set()

    async def _run(self, earlier_occupants: Iterable["AttemptRun"]) -> Report:
        async with AsyncExitStack() as held:
            try:
                with self._step:
                    for occupant in earlier_occupants:
                        await occupant.gone.wait()
                    await self._attest()
                    await self.workload.prepare(held)
            except Exception as error:
                self._halt = self._ending_of(error)
            if self._halt:
                return Report(self._halt[0], time.time(), reason=self._halt[1])

            await self._commit(ev.AttemptStarted(*self.job.ref(self.attempt)))
            began = time.monotonic()
            outcome, reason = await self._run_paid()
            run_s, ended_at = time.monotonic() - began, time.time()

            if reason:
                self.workload.say(reason)
            try:
                outputs = await self.workload.outputs()
            except Exception as error:
                (outcome, reason), outputs = self._ending_of(error), {}
            job_log = await self._means.files.put(self.job.org, [bytes(self.workload.log)])
            exit_code = {Outcome.SUCCEEDED: 0, Outcome.FAILED: 1}.get(outcome)
            ending = outcome, ended_at, run_s, reason, exit_code, job_log, outputs
            done = self.workload
            return Report(*ending, modelled_s=done.modelled_s, sharding=done.sharding)

    async def _attest(self) -> None:
        """Answer the challenge, and wait until the attempt is both admitted and paid for."""
        attempt, driver = self.attempt, self._means.driver
        await self._until(lambda: attempt.nonce)
        assert attempt.nonce
        hosts = [
            HostEvidence(
                instance.host,
                driver.measure(driver.describe(attempt.grant, instance)),
                await driver.reset(instance),
            )
            for instance in self.instances
        ]
        evidence = Evidence(self.job.id, attempt.number, attempt.nonce, tuple(hosts))
        signed = self._signer.sign(EVIDENCE_TYPE, msgspec.json.encode(evidence))
        self._commit(ev.InstancesReset(*self.job.ref(attempt), self._worker, signed))
        await self._until(lambda: attempt.admitted and attempt.held)

    async def _run_paid(self) -> _Ending:
        """The limit is enforced here, so it holds through an outage of everything else."""
        grant = self.attempt.grant
        try:
            with anyio.move_on_after(grant.limit_s) as self._step:
                if not self._halt:
                    await self.workload.run()
        except Exception as error:
            return self._halt or self._ending_of(error)
        if self._halt:
            return self._halt
        if not self._step.cancel_called:
            return Outcome.SUCCEEDED, None
        limit = format_duration(grant.limit_s)
        if grant.cut_short:
            return Outcome.OUT_OF_CREDIT, f"The org's credit ran out after {limit}."
        return Outcome.TIMED_OUT, f"It reached its limit of {limit}."

    async def _report(self, report: Report) -> None:
        certificate = None
        if report.run_s is not None:
            payload = statement(self.job, self.attempt, report, self._signer.public_key)
            certificate = self._signer.sign(STATEMENT_TYPE, payload)
        ref = self.job.ref(self.attempt)
        await self._commit(ev.AttemptEnded(*ref, self._worker, report, certificate))

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._news.wait()
            self._news.clear()

    def _ending_of(self, error: Exception) -> _Ending:
        if isinstance(error, TaskFailed):
            return Outcome.FAILED, str(error)
        log.error("an attempt broke", job=self.job.id, org=self.job.org, exc_info=error)
        return Outcome.LOST, f"Its worker failed ({type(error).__name__}); see the yard's logs."
