"""The files that a job has in the yard."""

import msgspec
from msgspec import Struct

from podyard.certificates.statement import subjects
from podyard.domain.lifecycle import JobRecord
from podyard.messages.facts import (
    Bundle,
    Checkpoint,
    File,
    Gap,
    Materials,
    Outcome,
    Report,
    files_of,
)
from podyard.messages.tasks import Program


class Result(Struct, array_like=True, omit_defaults=True):
    """What an attempt that ran has left."""

    attempt: int
    outcome: Outcome
    log: File | None = None
    outputs: dict[str, File] = {}
    turns: File | None = None
    bundles: tuple[Bundle, ...] = ()
    gap: Gap | None = None
    series: tuple[File, ...] = ()

    @classmethod
    def of(cls, number: int, outcome: Outcome, report: Report | None) -> "Result":
        if report is None:
            return cls(number, outcome)
        files = report.log, report.outputs, report.turns, report.bundles, report.gap
        return cls(number, outcome, *files, series=report.series)

    def by_name(self) -> dict[str, File]:
        """By their paths in a pulled folder."""
        report = Report(self.outcome, 0, log=self.log, outputs=self.outputs, bundles=self.bundles)
        return subjects(report)


class Remains(Struct, array_like=True, omit_defaults=True):
    results: list[Result] = []
    """Of each attempt that ran and has ended, oldest first."""
    unseen: list[File] = []
    """Its other small files, which nobody can pull: its payload, and reports that are no result."""
    checkpoint: Checkpoint | None = None
    """Its own, and not one that it was only to start from."""
    checkpoint_of: str | None = None
    """The job whose checkpoint it was to start from, if it has no newer one."""
    code: str | None = None
    """What its image stood for, if it can be resumed."""

    @classmethod
    def of(cls, job: JobRecord) -> "Remains":
        remains = cls([], job.submitted.payload_files())
        if job.checkpoint and job.checkpoint != _given_checkpoint(job):
            remains.checkpoint = job.checkpoint
        elif job.checkpoint and isinstance(task := job.submitted.request.task, Program):
            remains.checkpoint_of = task.resume
        if job.submitted.materials and (remains.checkpoint or job.submitted.is_array):
            remains.code = code_of(job.submitted.materials)
        for attempt in job.attempts:
            others = [attempt.dropped_report, *attempt.peer_reports.values()]
            if (closed := attempt.closed) and closed.ran:
                remains.results.append(Result.of(attempt.number, closed.outcome, attempt.report))
            else:
                others.append(attempt.report)
            for other in filter(None, others):
                remains.unseen += (file for file in other.files() if file.pack)
        return remains

    @classmethod
    def decode(cls, data: bytes) -> "Remains":
        return _decode(data)

    def encode(self) -> bytes:
        return _encode(self)

    def files(self) -> list[File]:
        files = self.unseen.copy()
        for result in self.results:
            files += filter(None, (result.log, result.turns, *result.outputs.values()))
            files += (*result.series, *files_of(result.bundles))
        if self.checkpoint and self.checkpoint.file:
            files.append(self.checkpoint.file)
        return files

    def objects(self) -> list[File]:
        return [file for file in self.files() if file.is_object]

    def own_bytes(self) -> int:
        """What it has outside the object store, and so shares with no other job."""
        packed = {(file.pack, file.slot): file.size for file in self.files() if file.pack}
        return sum(packed.values()) + (self.checkpoint.folder_bytes if self.checkpoint else 0)


def code_of(materials: Materials) -> str:
    files = materials.image, materials.container and materials.container.file
    return " ".join(file.digest for file in files if file)


def checkpoint_folder(job: str, attempt: int) -> str:
    return f"checkpoints/{job}.{attempt}"


def spare_checkpoint_folders(job: JobRecord) -> list[str]:
    """Those that its attempts may have left. A job's one attempt clears up after itself."""
    if job.submitted.materials is None or (len(job.attempts) == 1 and job.attempts[0].report):
        return []
    folders = (checkpoint_folder(job.id, attempt.number) for attempt in job.attempts)
    return [each for each in folders if not (job.checkpoint and job.checkpoint.folder == each)]


def _given_checkpoint(job: JobRecord) -> Checkpoint | None:
    return job.submitted.materials.checkpoint if job.submitted.materials else None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Remains).decode
