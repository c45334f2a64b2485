"""The journal holds facts, and names tenants' bytes. The small ones lie beside it in packs.

A pack is one write, which all the small files of an entry share. Each has a slot of its own there,
and can be erased without the others.
"""

from collections.abc import Callable
from hashlib import sha256

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from podyard.base.units import KIB
from podyard.domain.sealing import Sealer, salted_digest
from podyard.messages.facts import Container, File, Payload, Report
from podyard.messages.requests import JobSpec
from podyard.messages.tasks import Array, Command, Kernel, Program, Task

INLINE_BYTES = 4096
"""A smaller file goes into a pack, so a small job costs no write of its own."""
MAX_ARGV_BYTES = 16 * KIB
"""The journal and the certificate have a longer command's first word, and the digest of it all."""

UPLOADS, SECRETS = "", "secrets"
"""The holders of the files that are no job's."""

_PACK_BYTES = 256 * KIB
"""A pack takes no more past this, as reading one slot fetches them all."""

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Slot(Struct, array_like=True, omit_defaults=True, gc=False):
    org: str
    holder: str
    """A job, `UPLOADS` or `SECRETS`."""
    data: bytes
    sealed: bool = False


class Pack(Struct):
    id: str
    slots: list[Slot | None]
    """One that is erased is None."""
    after: int = 0
    """Its writer's entry before the one that names it. A later one shows whether that landed."""


class Packer:
    """Gathers the small files of an entry. The loop stores its packs before it commits."""

    def __init__(self, new_id: Callable[[], str]) -> None:
        self._new_id = new_id
        self._packs: list[Pack] = []
        self._room_bytes = 0

    def stow(self, org: str, holder: str, file: File, *, sealed: bool = False) -> File:
        """The file as an event may name it."""
        if file.data is None:
            return file
        if not file.data:
            return File(file.digest, 0)
        if self._room_bytes < len(file.data):
            self._packs.append(Pack(self._new_id(), []))
            self._room_bytes = _PACK_BYTES
        pack = self._packs[-1]
        pack.slots.append(Slot(org, holder, file.data, sealed))
        self._room_bytes -= len(file.data)
        return File(file.digest, file.size, None, pack.id, len(pack.slots) - 1)

    def stow_report(self, org: str, job: str, report: Report) -> Report:
        return replace(
            report,
            log=report.log and self.stow(org, job, report.log),
            turns=report.turns and self.stow(org, job, report.turns),
            outputs={name: self.stow(org, job, file) for name, file in report.outputs.items()},
            series=tuple(self.stow(org, job, file) for file in report.series),
        )

    def stow_payload(self, org: str, job: str, payload: Payload | None) -> Payload | None:
        return payload and replace(
            payload,
            task=payload.task and self.stow(org, job, payload.task),
            variables=payload.variables and self.stow(org, job, payload.variables, sealed=True),
        )

    def take(self) -> list[Pack]:
        packs, self._packs, self._room_bytes = self._packs, [], 0
        return packs


def digest_of(data: bytes) -> str:
    return f"sha256:{sha256(data).hexdigest()}"


def json_digest(value: object) -> str:
    return digest_of(_encode_sorted(value))


def image_digest(folder: File | None, container: Container | None) -> str:
    if folder and container:
        return json_digest({"base": container.file.digest, "folder": folder.digest})
    only = container.file if container else folder
    return only.digest if only else digest_of(b"")


def array_digest(array: Array) -> str:
    return array.file or digest_of(_encode(array))


def small_file(data: bytes) -> File:
    return File(digest_of(data), len(data), data)


def split_request(
    request: JobSpec, org: str, job: str, sealer: Sealer
) -> tuple[JobSpec, Payload | None]:
    """The request as the journal has it, and its payload, which is yet to be stowed."""
    task, payload, bulk = request.task, None, dict[str, object]()
    if isinstance(task, Kernel):
        for name, array in task.arrays().items():
            if array.values is not None:
                bulk[name] = Array(file=array_digest(array))
    elif isinstance(task, Program) and task.env:
        payload = Payload(
            variables=small_file(sealer.seal(org, job, task.env)),
            env_digest=salted_digest(sealer.salt(org, request.key or job), task.env),
        )
        task = replace(task, env=dict.fromkeys(task.env, ""))
    if isinstance(task, Command) and len(_encode(task.argv)) > MAX_ARGV_BYTES:
        payload = replace(payload or Payload(), argv_digest=json_digest(task.argv))
        bulk["argv"] = (task.argv[0][:255],)
    if bulk:
        payload = replace(payload or Payload(), task=small_file(_encode_sorted(task)))
        task = replace(task, **bulk)
    return (replace(request, task=task) if payload else request), payload


def read_task(payload: bytes) -> Task:
    task: Task = msgspec.json.decode(payload, type=Task)
    return task
