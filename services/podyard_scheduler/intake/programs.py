"""Intake of a tenant's own program: what it is given is fixed when the job is taken."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import split_task_id, task_id
from podyard.base.units import MIB
from podyard.domain.mounts import read_mounts
from podyard.messages.api import Caller
from podyard.messages.facts import LIVE, Bundle, Checkpoint, File, Materials, State
from podyard.messages.tasks import Input, Program
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.storage.images import ImageContents
from podyard_scheduler.storage.remains import Remains, code_of
from podyard_scheduler.storage.secrets import Secrets
from podyard_scheduler.storage.volumes import Volumes
from podyard_scheduler.views.listing import Listing

_MAX_LISTING_BYTES = 2 * MIB
"""The list of a job's input files is copied into one entry of the journal."""
_MAX_GATHERED = 5000
"""The most jobs in an array whose outputs are one input."""

_Files = dict[str, File]
_Bundles = tuple[Bundle, ...]


class MaterialsReader:
    def __init__(
        self, storage: Storage, volumes: Volumes, secrets: Secrets, listing: Listing
    ) -> None:
        self._storage, self._volumes, self._secrets = storage, volumes, secrets
        self._listing = listing

    def read(
        self, task: Program, caller: Caller, awaits: Mapping[str, bool], is_array: bool
    ) -> tuple[Materials, list[str]]:
        """With the jobs that are yet to end, whose outputs it is given once they have."""
        late = {}
        for name, source in task.inputs.items():
            with _naming(name):
                if source.job and self._is_to_come(caller.org, source.job):
                    late[name] = source.job
        ready = {name: source for name, source in task.inputs.items() if name not in late}
        inputs, bundles = self.read_inputs(ready, caller.org, awaits)
        for name in task.secrets:
            self._secrets.sealed(caller.org, caller.user, name)
        image = self._image(task, caller.org)
        materials = Materials(
            image=image.folder,
            container=image.container,
            inputs=inputs,
            bundles=bundles,
            mounts=tuple(self._volumes.mount(caller, each) for each in read_mounts(task.volumes)),
            checkpoint=self._checkpoint(caller.org, task.resume, is_array) if task.resume else None,
        )
        return materials, list(late.values())

    def read_inputs(
        self, sources: Mapping[str, Input], org: str, awaits: Mapping[str, bool]
    ) -> tuple[dict[str, _Files], dict[str, _Bundles]]:
        inputs, bundles = {}, {}
        for name, source in sources.items():
            with _naming(name):
                inputs[name], bundles[name] = self._files(source, org, awaits)
        check_listing(inputs)
        return inputs, {name: each for name, each in bundles.items() if each}

    def failed_sources(self, org: str, task: Program) -> list[str]:
        """The jobs among its inputs that have ended, and did not succeed."""
        jobs = sorted({source.job for source in task.inputs.values() if source.job})
        sound = LIVE | {State.SUCCEEDED}
        return [job for job in jobs if self._listing.state_of(org, job) not in sound]

    def writer_with_other_code(self, org: str, task: Program, materials: Materials) -> str | None:
        """The job whose checkpoint it resumes, if the same image names meant other code then."""
        if task.resume is None:
            return None
        writer, remains = self._writer_of_checkpoint(org, task.resume)
        if remains is None or remains.code in (None, code_of(materials)):
            return None
        earlier = self._listing.original(org, writer).request.task
        assert isinstance(earlier, Program)
        return writer if (earlier.image, earlier.base) == (task.image, task.base) else None

    def _is_to_come(self, org: str, job_id: str) -> bool:
        lineage = self._listing.lineage(org, job_id)
        if any(len(indexes) > _MAX_GATHERED for _, indexes in lineage):
            raise PodyardError(
                Code.TOO_LARGE,
                f"An array can be an input if it has up to {_MAX_GATHERED:,} jobs. "
                "Have those of a larger one write in a volume, and use --after.",
            )
        return self._listing.state_of(org, job_id) in LIVE

    def _image(self, task: Program, org: str) -> ImageContents:
        folder, container = self._storage.images.contents(org, task.image)
        if task.base and container:
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{task.image} is a container image, and only a folder can lie on another.",
            )
        if task.base:
            container = self._storage.images.base(org, task.base)
        if not (container.origin.command_for(task) if container else task.command()):
            lack = "has no ENTRYPOINT or CMD" if container else "has no command of its own"
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{task.image} {lack}. Give the command after `--`, or in `task.argv`.",
            )
        return ImageContents(folder, container)

    def _files(
        self, source: Input, org: str, awaits: Mapping[str, bool]
    ) -> tuple[_Files, _Bundles]:
        if source.job is None:
            upload = self._storage.require_upload(org, source.file or source.folder or "")
            return {"": upload.file}, ()
        if self._listing.indexes_of(org, source.job):
            return self._gather(org, source.job, awaits.get(source.job) is False), ()
        if split_task_id(source.job) and not self._storage.has_files(org, source.job):
            raise PodyardError(Code.NOT_FOUND, f"{source.job} never ran, or its outputs are gone.")
        remains = self._left_by(org, source.job)
        last = remains.results[-1] if remains and remains.results else None
        if not (last and (last.outputs or last.bundles)):
            lack = "left no outputs" if remains else "had outputs, but they are gone"
            raise PodyardError(Code.NOT_FOUND, f"{source.job} {lack}.")
        return last.outputs, last.bundles

    def _gather(self, org: str, array: str, however_it_ended: bool) -> _Files:
        """The outputs of each of its jobs, in a folder that is named by the index."""
        files: _Files = {}
        for index, job in self._jobs_of(org, array, however_it_ended).items():
            if not self._storage.has_files(org, job):
                if self._listing.state_of(org, job) == State.SUCCEEDED:
                    raise PodyardError(Code.EXPIRED, f"The outputs of {job} are gone.")
            elif (remains := self._storage.remains(org, job)) and remains.results:
                if remains.results[-1].bundles:
                    raise PodyardError(
                        Code.TOO_LARGE, f"{job} has too many outputs. Make it an input of its own."
                    )
                outputs = remains.results[-1].outputs
                files |= {f"{index}/{path}": file for path, file in outputs.items()}
        if not files:
            raise PodyardError(Code.NOT_FOUND, f"No job of {array} left any outputs.")
        return files

    def _jobs_of(self, org: str, array: str, however_it_ended: bool) -> dict[int, str]:
        """For each index, the newest job among the array and those that it completes."""
        jobs: dict[int, str] = {}
        for each, indexes in self._listing.lineage(org, array):
            for index in (index for index in indexes if index not in jobs):
                job = jobs[index] = task_id(each, index)
                if each == array:
                    continue
                state = self._listing.state_of(org, job)
                if state in LIVE or not (state == State.SUCCEEDED or however_it_ended):
                    raise PodyardError(
                        Code.NOT_FOUND,
                        f"{array} completes {each}, but has no job in the place of {job}, whose "
                        f"state is {state}. Rerun that too, or add `--after-any {array}`.",
                    )
            if len(jobs) > _MAX_GATHERED:
                raise PodyardError(Code.TOO_LARGE, f"It has more than {_MAX_GATHERED:,} jobs.")
        return jobs

    def _checkpoint(self, org: str, job_id: str, is_array: bool) -> Checkpoint | None:
        """None if one array resumes another, as each of its jobs then gets its own."""
        if is_array and self._listing.indexes_of(org, job_id):
            if self._left_by(org, job_id) is None:
                raise PodyardError(Code.EXPIRED, f"The checkpoints of {job_id} are gone.")
            return None
        job_id, remains = self._writer_of_checkpoint(org, job_id)
        if remains is None:
            raise PodyardError(
                Code.EXPIRED, f"The checkpoint of {job_id} is gone, with its other files."
            )
        if remains.checkpoint is None:
            raise PodyardError(
                Code.NOT_FOUND,
                f"{job_id} left nothing in $PODYARD_CHECKPOINT, so it cannot be resumed.",
            )
        try:
            self._storage.check_room_for_a_copy(org, remains.checkpoint.folder_bytes)
        except PodyardError as refusal:
            raise refusal.at(f"A copy of the checkpoint of {job_id}") from None
        return remains.checkpoint

    def _writer_of_checkpoint(self, org: str, job_id: str) -> tuple[str, Remains | None]:
        while (remains := self._left_by(org, job_id)) and remains.checkpoint_of:
            job_id = remains.checkpoint_of
        return job_id, remains

    def _left_by(self, org: str, job_id: str) -> Remains | None:
        job = self._storage.live_job(org, job_id)
        if job and job.state in LIVE:
            raise PodyardError(
                Code.NOT_FOUND, f"{job.id} is still {job.state}. `podyard wait {job.id}` first."
            )
        return self._storage.remains(org, job_id)


def check_listing(inputs: Mapping[str, _Files]) -> None:
    if len(msgspec.json.encode(inputs)) > _MAX_LISTING_BYTES:
        raise PodyardError(
            Code.TOO_LARGE, "Its inputs have too many files together. Put some in a volume."
        )


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except PodyardError as error:
        raise error.at(f"The input {name!r}") from None
