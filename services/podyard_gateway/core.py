"""Knows which files each org has uploaded, and which each attempt left."""

import sqlite3

import msgspec

from podyard.bus.core import Core, CoreState
from podyard.certificates.statement import subjects
from podyard.lifecycle import JobRecord, Jobs
from podyard.messages import events as ev
from podyard.messages.api import Caller, no_such_job
from podyard.messages.facts import File, Outcome
from podyard.units import Instant
from podyard_gateway.tally import Tally
from podyard_gateway.tokens import Users


class Left(msgspec.Struct, frozen=True):
    """What an attempt that ran left behind."""

    attempt: int
    outcome: Outcome
    files: dict[str, File]


class GatewayState(CoreState):
    jobs: Jobs = msgspec.field(default_factory=Jobs)
    tally: Tally = msgspec.field(default_factory=Tally)
    users: Users = msgspec.field(default_factory=Users)


class Gateway(Core[GatewayState]):
    state_type = GatewayState

    def __init__(self, state: GatewayState, history: sqlite3.Connection) -> None:
        super().__init__(state, history)
        history.execute(
            "CREATE TABLE IF NOT EXISTS uploads (org, digest, PRIMARY KEY (org, digest))"
        )
        history.execute("CREATE TABLE IF NOT EXISTS jobs (id UNIQUE, org, attempts)")

    def apply(self, event: ev.Event, at: Instant) -> None:
        self.state.roster.apply(event)
        if isinstance(event, ev.JobEvent):
            if job := self.state.jobs.apply(event, at):
                self.state.tally.count(event, job, at)
            if job and job.id not in self.state.jobs.live:
                row = job.id, job.org, msgspec.msgpack.encode(_left_by(job))
                self.history.execute("INSERT INTO jobs VALUES (?, ?, ?)", row)
        elif isinstance(event, ev.UserAdded | ev.UserRemoved):
            self.state.users.apply(event)
        elif isinstance(event, ev.FileStored):
            upload = event.org, event.file.digest
            self.history.execute("INSERT OR IGNORE INTO uploads VALUES (?, ?)", upload)

    def has_upload(self, org: str, digest: str) -> bool:
        query = "SELECT 1 FROM uploads WHERE org = ? AND digest = ?"
        return self.history.execute(query, (org, digest)).fetchone() is not None

    def live_job(self, caller: Caller, job_id: str) -> JobRecord | None:
        job = self.state.jobs.live.get(job_id)
        return job if job and job.org == caller.org else None

    def left(self, caller: Caller, job_id: str) -> list[Left]:
        """For each of a job's attempts that ran and has ended, oldest first."""
        if job := self.live_job(caller, job_id):
            return _left_by(job)
        query = "SELECT attempts FROM jobs WHERE id = ? AND org = ?"
        if row := self.history.execute(query, (job_id, caller.org)).fetchone():
            return msgspec.msgpack.decode(row[0], type=list[Left])
        raise no_such_job(caller, job_id)


def _left_by(job: JobRecord) -> list[Left]:
    return [
        Left(attempt.number, attempt.closed.outcome, subjects(attempt.report))
        for attempt in job.attempts
        if attempt.closed and attempt.closed.ran
    ]
