"""Finding and checking the certificates that an id or a folder stands for."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import split_task_id
from podyard.certificates import Verified, verify_certificate, verify_folder
from podyard.certificates.history import Witness
from podyard.client import Client
from podyard.client.arrays import in_order
from podyard.messages.facts import CERTIFICATE_NAME
from podyard.messages.replies import Job

_PULLED_NAME = re.compile(r"job-.*|[0-9]+")


def holds_many_jobs(folder: Path) -> bool:
    """Whether `podyard pull` wrote this for a booking, an array or a label."""
    if not folder.is_dir() or (folder / CERTIFICATE_NAME).exists():
        return False
    named = (each for each in folder.iterdir() if _PULLED_NAME.fullmatch(each.name))
    return any(
        (each / CERTIFICATE_NAME).exists() or any(each.glob(f"[0-9]*/{CERTIFICATE_NAME}"))
        for each in named
    )


@dataclass(frozen=True)
class Verifier:
    trusted: str
    require_hardware: bool
    watch: Callable[[], Witness]

    def folders(self, root: Path, array: str | None = None) -> Iterator[Verified]:
        """Each is named by its job's id or index. Indexes may be of several arrays, as when those
        that failed were run again, unless they lie in a folder with one array's id."""
        for folder in sorted(root.iterdir(), key=lambda path: (len(path.name), path.name)):
            if array is None and holds_many_jobs(folder):
                yield from self.folders(folder, array=folder.name)
                continue
            verified = verify_folder(folder, self.trusted, require_hardware=self.require_hardware)
            if not _belongs(job := str(verified.predicate.get("job")), folder.name, array):
                raise PodyardError(Code.NOT_VERIFIED, f"{folder} holds another job, {job}.")
            yield verified

    async def jobs(self, yard: Client, jobs: AsyncIterator[Job]) -> AsyncIterator[Verified]:
        """Those of them that have run to their end."""

        async def check(job: Job) -> Verified | None:
            if job.ended and (job if job.settled else await yard.wait(job)).certified:
                return await self.job(yard, job.id, self.watch())
            return None

        async with in_order(jobs, check) as checked:
            async for _, verified in checked:
                if verified:
                    yield verified

    async def job(self, yard: Client, job_id: str, witness: Witness) -> Verified:
        certificate = msgspec.json.encode(await yard.certificate(job_id))
        verified = verify_certificate(
            certificate, self.trusted, require_hardware=self.require_hardware
        )
        if verified.predicate.get("job") != job_id:
            raise PodyardError(
                Code.NOT_VERIFIED, f"The yard sent another job's certificate for {job_id}."
            )
        await witness.accept(verified.checkpoint, yard.consistency_proof)
        return verified


def _belongs(job: str, folder_name: str, array: str | None) -> bool:
    if job == folder_name:
        return True
    if not (parts := split_task_id(job)):
        return False
    return str(parts[1]) == folder_name and array in (None, parts[0])
