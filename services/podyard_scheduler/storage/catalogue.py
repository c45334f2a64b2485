"""What each org keeps in the yard, against its quota, and the fold of its jobs' files."""

import math
import sqlite3
from collections import Counter
from typing import Any

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import task_id_range
from podyard.base.units import MIB, Instant, format_size
from podyard.config.fleet import Limits
from podyard.domain.lifecycle import JobRecord
from podyard.domain.payloads import INLINE_BYTES, SECRETS, UPLOADS
from podyard.messages import events as ev
from podyard.messages.api import Caller, no_such_job
from podyard.messages.facts import Checkpoint, File, Materials
from podyard.messages.programs import Usage
from podyard.messages.tasks import Command
from podyard_scheduler.stage import Settled, Stage, on, on_job
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.garbage import Garbage
from podyard_scheduler.storage.holdings import Holdings
from podyard_scheduler.storage.images import Images
from podyard_scheduler.storage.remains import Remains, spare_checkpoint_folders
from podyard_scheduler.storage.uploads import Uploads

_EXPIRING_AT_ONCE = 5000


def checkpoint_holders(job: str) -> tuple[str, str]:
    """Of the parts that its worker has sent since its last checkpoint, and of that checkpoint."""
    return f"{job}/parts", f"{job}/checkpoint"


class Storage(Stage):
    """A job's small files are its own, and are known only by its one row of `remains`."""

    def __init__(self, db: sqlite3.Connection, state: SchedulerState) -> None:
        self._db, self._live, self._secrets = db, state.jobs.live, state.secrets
        self._roster, self._freeing = state.roster, state.freeing
        self.garbage = Garbage(db)
        self.holdings = Holdings(db, state.stored_bytes, self.garbage)
        self.uploads = Uploads(db, self.holdings)
        self.images = Images(db, self.holdings, self.uploads)
        db.execute("CREATE TABLE IF NOT EXISTS remains (job PRIMARY KEY, org, since, files)")
        db.execute("CREATE INDEX IF NOT EXISTS unexpired ON remains (since) WHERE files NOT NULL")
        self._needed = Counter[tuple[str, str]]()
        """The org, and the digest or the folder, of all that live jobs are to read."""
        for job in self._live.values():
            self._need(job, +1)

    # Folding the end of files

    @on(ev.StorageFreed)
    def _free(self, event: ev.StorageFreed, at: Instant) -> None:
        for job in event.jobs:
            if self.has_kept_files(job):  # The jobs of an array were kept with it, and go with it.
                update = "UPDATE remains SET since = ? WHERE job BETWEEN ? AND ?"
                self._db.execute(update, (at, *task_id_range(job)))
            self.free_job(event.org, job)

    def free_job(self, org: str, job_id: str) -> None:
        self.holdings.release_all(org, "outputs", job_id, *checkpoint_holders(job_id))
        self._release_remains("job = ?", job_id)

    @on(ev.FilesExpired)
    def _expire(self, event: ev.FilesExpired, at: Instant) -> None:
        self.holdings.release("kind != 'images' AND since < ?", event.before)
        self._release_remains("since < ?", event.before)

    @on(ev.FilesKept)
    def _spare(self, event: ev.FilesKept, at: Instant) -> None:
        """What is said of an array holds for its jobs, whose ids begin with its own."""
        if event.job not in self._live:
            self.holdings.date(event.org, [event.job, *checkpoint_holders(event.job)], math.inf)
        self.holdings.date_jobs_of(event.org, event.job, math.inf)
        update = "UPDATE remains SET since = ? WHERE job = ? OR job BETWEEN ? AND ?"
        self._db.execute(update, (math.inf, event.job, *task_id_range(event.job)))

    def _release_remains(self, where: str, *values: object) -> None:
        where = f"files NOT NULL AND {where}"
        query = f"SELECT job, org, files FROM remains WHERE {where}"
        for job, org, files in self._db.execute(query, values).fetchall():
            remains = Remains.decode(files)
            self.holdings.add_bytes(org, "outputs", -remains.own_bytes())
            self.holdings.forget_job(org, job)
            for pack in {file.pack for file in remains.files() if file.pack}:
                self.garbage.add_pack(pack)
            if remains.checkpoint and remains.checkpoint.folder:
                self.garbage.add_folder(org, remains.checkpoint.folder)
        self._db.execute(f"UPDATE remains SET files = NULL WHERE {where}", values)

    # Folding jobs

    @on_job(ev.JobSubmitted)
    def _take_on(self, job: JobRecord, event: ev.JobSubmitted, at: Instant) -> None:
        self._need(job, +1)
        if event.payload:
            self.holdings.add_bytes(job.org, "outputs", _payload_bytes(job))

    @on_job(ev.InputsFixed)
    def _need_late_inputs(self, job: JobRecord, event: ev.InputsFixed, at: Instant) -> None:
        for file in Materials(inputs=event.inputs, bundles=event.bundles).files():
            self._needed[job.org, file.digest] += 1

    @on_job(ev.OutputStored)
    def _add_output(self, job: JobRecord, event: ev.OutputStored, at: Instant) -> None:
        holder = checkpoint_holders(job.id)[0] if event.part else job.id
        self.holdings.hold(job.org, [event.file], "outputs", holder, math.inf)

    @on_job(ev.CheckpointSaved)
    def _replace_checkpoint(self, job: JobRecord, event: ev.CheckpointSaved, at: Instant) -> None:
        holders = checkpoint_holders(job.id)
        self.holdings.release_all(job.org, "outputs", *holders)
        self.holdings.join(job.org, event.file.digest, event.parts)
        self.holdings.hold(job.org, [event.file], "outputs", holders[1], math.inf)

    @on_job(Settled)
    def _keep(self, job: JobRecord, event: ev.JobEvent, at: Instant) -> None:
        """What a worker stored and no report that stands has named is let go."""
        self._need(job, -1)
        remains, holdings, org = Remains.of(job), self.holdings, job.org
        objects, since = remains.objects() + _own_image(job), math.inf if self.is_kept(job) else at
        if job.has_objects:
            holdings.release_all(org, "outputs", job.id, *checkpoint_holders(job.id))
        if objects:
            holdings.hold(org, objects, "outputs", job.id, since)
        own_bytes = remains.own_bytes()
        holdings.add_bytes(org, "outputs", own_bytes - _payload_bytes(job))
        if objects or own_bytes >= INLINE_BYTES:  # A smaller job is never worth pointing out.
            holdings.add_to_job(org, job.id, own_bytes)
        for folder in spare_checkpoint_folders(job):
            self.garbage.add_folder(org, folder)
        row = job.id, org, since, remains.encode()
        self._db.execute("INSERT INTO remains VALUES (?, ?, ?, ?)", row)

    def _need(self, job: JobRecord, change: int) -> None:
        needed, materials = [f.digest for f in job.submitted.given_files()], job.submitted.materials
        if materials and materials.checkpoint and materials.checkpoint.folder:
            needed.append(materials.checkpoint.folder)
        for name in needed:
            self._needed[job.org, name] += change
            if not self._needed[job.org, name]:
                del self._needed[job.org, name]

    # Looking up

    def is_needed(self, org: str, name: str) -> bool:
        """A job that was given a file gets it, even if it is freed or expires meanwhile."""
        names = name, *self.holdings.wholes_of(org, name)
        return any((org, each) in self._needed for each in names)

    def slots_kept(self, org: str, holder: str, pack: str, digest: str) -> set[int]:
        """Those of a pack's slots that a holder keeps. An upload is known by its digest."""
        if holder == UPLOADS:
            return self.holdings.slots_of(org, digest, pack)
        if holder == SECRETS:
            files = [secret.made.file for secret in self._secrets.get(org, {}).values()]
        elif job := self._live.get(holder):
            files = Remains.of(job).files()
        else:
            found = self._one("files FROM remains WHERE job = ? AND files NOT NULL", holder)
            files = Remains.decode(found[0]).files() if found else []
        return {file.slot for file in files if file.pack == pack}

    def next_expiry(self, before: Instant) -> Instant | None:
        """How far to let files expire in one event, or None if none is from before that time."""
        oldest = "since FROM remains WHERE files NOT NULL AND since < ? ORDER BY since"
        old_file = "1 FROM kept WHERE kind != 'images' AND since < ?"
        if not (self._one(oldest, before) or self._one(old_file, before)):
            return None
        query = f"SELECT {oldest} LIMIT 1 OFFSET {_EXPIRING_AT_ONCE}"
        cut = self._db.execute(query, (before,)).fetchone()
        return math.nextafter(cut[0], math.inf) if cut else before

    def live_job(self, org: str, job_id: str) -> JobRecord | None:
        job = self._live.get(job_id)
        return job if job and job.org == org else None

    def remains(self, org: str, job_id: str) -> Remains | None:
        """None if its files are gone."""
        if job := self.live_job(org, job_id):
            return Remains.of(job)
        if found := self._one("files FROM remains WHERE job = ? AND org = ?", job_id, org):
            return Remains.decode(found[0]) if found[0] else None
        raise no_such_job(Caller(org, "", "viewer"), job_id)

    def settled_in_array(self, array: str, after: str, most: int) -> list[str]:
        """The next of its jobs, in the order of their ids as text."""
        query = "SELECT job FROM remains WHERE job > ? AND job < ? ORDER BY job LIMIT ?"
        bounds = after or f"{array}_", task_id_range(array)[1]
        return [job for (job,) in self._db.execute(query, (*bounds, most))]

    def checkpoint_left_by(self, org: str, job_id: str) -> Checkpoint | None:
        """Its own, or the one that it was to start from. None if there is none any more."""
        remains = self.remains(org, job_id) if self.has_files(org, job_id) else None
        if remains and remains.checkpoint_of:
            return self.checkpoint_left_by(org, remains.checkpoint_of)
        return remains.checkpoint if remains else None

    def has_files(self, org: str, job_id: str) -> bool:
        kept = "1 FROM remains WHERE job = ? AND org = ? AND files NOT NULL"
        return bool(self.live_job(org, job_id) or self._one(kept, job_id, org))

    def is_kept(self, job: JobRecord) -> bool:
        array = self._live.get(job.submitted.array) if job.submitted.array else None
        return job.kept or (array is not None and array.kept)

    def expires_at(self, job_id: str) -> Instant | None:
        """When a settled job's files go. Infinite if they are kept, and None if they are gone."""
        found = self._one("since FROM remains WHERE job = ? AND files NOT NULL", job_id)
        return self.expiry_from(found[0]) if found else None

    def has_kept_files(self, job_id: str) -> bool:
        """Of a job that has settled."""
        return self.expires_at(job_id) == math.inf

    def expiry_from(self, settled_at: Instant) -> Instant:
        return settled_at + self._roster.limits.keep_days * 86400

    def upload(self, org: str, digest: str) -> ev.FileStored | None:
        """What the org has uploaded, as a file or as an image."""
        if stored := self.uploads.find(org, digest):
            return stored
        pushed = next(self.images.made_of(org, digest), None)
        return ev.FileStored(org, pushed.file) if pushed else None

    def require_upload(self, org: str, digest: str) -> ev.FileStored:
        if stored := self.upload(org, digest):
            return stored
        raise PodyardError(Code.NOT_FOUND, f"{org} has no file {digest}. Upload it first.")

    def has_upload_or_image(self, org: str, digest: str) -> bool:
        held = "1 FROM kept WHERE org = ? AND digest = ? AND kind = 'images'"
        return bool(self.upload(org, digest) or self._one(held, org, digest))

    # Quotas

    def used_bytes(self, org: str) -> int:
        return self.holdings.total(org)

    def check_room(self, org: str, limits: Limits, more_bytes: int = 0) -> None:
        used, quota = self.used_bytes(org), limits.storage_mib * MIB
        if used + more_bytes > quota:
            more = f", and this needs {format_size(more_bytes)} more" if more_bytes else ""
            raise PodyardError(
                Code.QUOTA_EXCEEDED,
                f"{org} keeps {format_size(used)} of files against a quota of "
                f"{format_size(quota)}{more}. `podyard storage` shows how to free some.",
            )

    def check_room_for_a_copy(self, org: str, size: int) -> None:
        self.check_room(org, self._roster.limits, size)

    def usage(self, org: str, limits: Limits) -> Usage:
        return Usage(
            used=self.used_bytes(org),
            quota=limits.storage_mib * MIB,
            images=self.holdings.total(org, "images"),
            uploads=self.holdings.total(org, "uploads"),
            outputs=self.holdings.total(org, "outputs"),
            keep_days=limits.keep_days,
            largest_jobs=self.holdings.largest_jobs(org),
            volumes=self.holdings.total(org, "volumes"),
            freeing=len(self._freeing.get(org, ())),
        )

    def _one(self, query: str, *values: object) -> Any:
        return self._db.execute(f"SELECT {query} LIMIT 1", values).fetchone()


def _own_image(job: JobRecord) -> list[File]:
    """A folder that a command ran is its code, and lasts as long as its results do."""
    task, materials = job.submitted.request.task, job.submitted.materials
    if not (materials and (image := materials.image) and isinstance(task, Command)):
        return []
    return [image] if image.is_object and image.digest == task.image else []


def _payload_bytes(job: JobRecord) -> int:
    return sum(file.size for file in job.submitted.payload_files())
