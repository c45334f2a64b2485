"""Intake of a tenant's own program: what it is given is fixed when the job is taken."""

import msgspec

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB
from podyard.domain.mounts import read_mounts
from podyard.messages.api import Caller
from podyard.messages.facts import LIVE, Bundle, Checkpoint, File, Materials
from podyard.messages.tasks import Input, Program
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.storage.images import ImageContents
from podyard_scheduler.storage.remains import Remains
from podyard_scheduler.storage.secrets import Secrets
from podyard_scheduler.storage.volumes import Volumes

_MAX_LISTING_BYTES = 2 * MIB
"""The list of a job's input files is copied into one entry of the journal."""


class MaterialsReader:
    def __init__(self, storage: Storage, volumes: Volumes, secrets: Secrets) -> None:
        self._storage, self._volumes, self._secrets = storage, volumes, secrets

    def read(self, task: Program, caller: Caller) -> Materials:
        inputs, bundles = {}, {}
        for name, source in task.inputs.items():
            try:
                inputs[name], bundles[name] = self._files(source, caller.org)
            except PodyardError as error:
                raise error.at(f"The input {name!r}") from None
        if len(msgspec.json.encode(inputs)) > _MAX_LISTING_BYTES:
            raise PodyardError(
                Code.TOO_LARGE, "Its inputs have too many files together. Put some in a volume."
            )
        for name in task.secrets:
            self._secrets.sealed(caller.org, caller.user, name)
        image = self._image(task, caller.org)
        return Materials(
            image=image.folder,
            container=image.container,
            inputs=inputs,
            bundles={name: each for name, each in bundles.items() if each},
            mounts=tuple(self._volumes.mount(caller, each) for each in read_mounts(task.volumes)),
            checkpoint=self._checkpoint(caller.org, task.resume) if task.resume else None,
        )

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

    def _files(self, source: Input, org: str) -> tuple[dict[str, File], tuple[Bundle, ...]]:
        if source.job is None:
            upload = self._storage.require_upload(org, source.file or source.folder or "")
            return {"": upload.file}, ()
        remains = self._left_by(org, source.job)
        last = remains.results[-1] if remains and remains.results else None
        if not (last and (last.outputs or last.bundles)):
            lack = "left no outputs" if remains else "had outputs, but they are gone"
            raise PodyardError(Code.NOT_FOUND, f"{source.job} {lack}.")
        return last.outputs, last.bundles

    def _checkpoint(self, org: str, job_id: str) -> Checkpoint:
        while (remains := self._left_by(org, job_id)) and remains.checkpoint_of:
            job_id = remains.checkpoint_of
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

    def _left_by(self, org: str, job_id: str) -> Remains | None:
        job = self._storage.live_job(org, job_id)
        if job and job.state in LIVE:
            raise PodyardError(
                Code.NOT_FOUND, f"{job.id} is still {job.state}. `podyard wait {job.id}` first."
            )
        return self._storage.remains(org, job_id)
