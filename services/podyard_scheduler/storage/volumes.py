"""Which volumes each org has, and who may write in them. Their contents are in no event."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.names import check_volume_name
from podyard.base.units import Instant, to_datetime
from podyard.config.fleet import Folder
from podyard.domain.core import Answer, Handler
from podyard.domain.lifecycle import JobRecord
from podyard.domain.mounts import WantedMount
from podyard.messages import events as ev
from podyard.messages import lookups, volumes
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE, Mount
from podyard.messages.lookups import FindVolume, FoundFolder
from podyard.messages.replies import Done
from podyard.messages.requests import Nothing
from podyard.messages.volumes import CreateVolume, Volume, VolumeName
from podyard_scheduler.intake.ids import Ids
from podyard_scheduler.stage import Stage, on, on_job
from podyard_scheduler.state import SchedulerState, VolumeRecord
from podyard_scheduler.storage.catalogue import Storage

_MAX_VOLUMES = 1000

OrgsVolume = tuple[str, str]


class Volumes(Stage):
    def __init__(self, state: SchedulerState, ids: Ids, storage: Storage) -> None:
        self._volumes, self._roster, self._live = state.volumes, state.roster, state.jobs.live
        self._ids, self._storage = ids, storage
        self.changed = {(org, name) for org, named in self._volumes.items() for name in named}
        """Those that may have changed since they were measured."""
        self.unmeasured_bytes = Counter[OrgsVolume]()
        """What has been put into each since then."""
        self._writers = {
            job.id: job
            for job in self._live.values()
            if job.submitted.writes_a_volume and job.attempts and not job.attempts[-1].closed
        }

    @on(ev.VolumeCreated)
    def _add(self, event: ev.VolumeCreated, at: Instant) -> None:
        self._volumes.setdefault(event.org, {})[event.name] = VolumeRecord(event, at)

    @on(ev.VolumeMeasured)
    def _resize(self, event: ev.VolumeMeasured, at: Instant) -> None:
        volume = self.get(event.org, event.name)
        if volume and volume.made.folder == event.folder:
            self._storage.holdings.add_bytes(event.org, "volumes", event.size - volume.size)
            volume.size, volume.files = event.size, event.files

    @on(ev.VolumeRemoved)
    def _drop(self, event: ev.VolumeRemoved, at: Instant) -> None:
        volume = self._volumes[event.org].pop(event.name)
        self._storage.holdings.add_bytes(event.org, "volumes", -volume.size)
        self._storage.garbage.add_folder(event.org, volume.made.folder)
        self.unmeasured_bytes.pop((event.org, event.name), None)

    @on_job(ev.JobPlaced)
    def _watch(self, job: JobRecord, *_: object) -> None:
        if job.submitted.writes_a_volume:
            self._writers[job.id] = job

    @on_job(ev.AttemptClosed)
    def _look_again(self, job: JobRecord, *_: object) -> None:
        if self._writers.pop(job.id, None):
            self.changed.update(_written_by(job))

    def get(self, org: str, name: str) -> VolumeRecord | None:
        return self._volumes.get(org, {}).get(name)

    def writers(self) -> dict[OrgsVolume, list[JobRecord]]:
        """The jobs that may be writing in each."""
        found: dict[OrgsVolume, list[JobRecord]] = {}
        for job in self._writers.values():
            for volume in _written_by(job):
                found.setdefault(volume, []).append(job)
        return found

    def root_is_in_use(self) -> bool:
        checkpoints = (job.checkpoint for job in self._live.values())
        return any(self._volumes.values()) or any(each and each.folder for each in checkpoints)

    def mount(self, caller: Caller, wanted: WantedMount) -> Mount:
        found = self.require(caller.org, wanted.name)
        if not self._roster.require_fleet().sandbox.enabled:
            raise PodyardError(
                Code.NO_SANDBOX,
                "A volume is mounted in a sandbox, and this yard has those turned off.",
            )
        if isinstance(found, Folder):
            return Mount(wanted.name, None, wanted.path, found.writable and not wanted.read_only)
        if not wanted.read_only:
            _check_writer(caller, wanted.name, found, " Add :ro to mount it read-only.")
        return Mount(wanted.name, found.made.folder, wanted.path, not wanted.read_only)

    def require(self, org: str, name: str) -> VolumeRecord | Folder:
        if found := self.get(org, name) or self._folders(org).get(name):
            return found
        hint = suggestion(name, [*self._volumes.get(org, ()), *self._folders(org)])
        raise PodyardError(
            Code.NOT_FOUND,
            f"{org} has no volume {name!r}.{hint} `podyard volume list` shows them, and "
            "`podyard volume create NAME` makes one.",
        )

    def view(self, caller: Caller, name: str) -> Volume:
        found = self.require(caller.org, name)
        writable = caller.role != "viewer" and _may_write(caller, found)
        if isinstance(found, Folder):
            return Volume(name, None, True, writable, size=None, files=None, created_at=None)
        return Volume(
            name=name,
            user=found.made.user,
            shared=found.made.shared,
            writable=writable,
            size=found.size,
            files=found.files,
            created_at=to_datetime(found.made_at),
        )

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            volumes.CREATE: self._create,
            volumes.LIST: self._list,
            volumes.REMOVE: self._remove,
            lookups.FIND_VOLUME: self._find,
        }

    def _create(self, caller: Caller, request: CreateVolume, now: Instant) -> Answer[Volume]:
        org, name = caller.org, check_volume_name(request.name)
        earlier = self.get(org, name)
        if earlier and request.key and earlier.made.key == request.key:
            return self.view(caller, name)
        if earlier or name in self._folders(org):
            raise PodyardError(Code.ALREADY_EXISTS, f"{org} has a volume {name!r} already.")
        if len(self._volumes.get(org, ())) >= _MAX_VOLUMES:
            raise PodyardError(
                Code.QUOTA_EXCEEDED, f"{org} has {_MAX_VOLUMES:,} volumes. Remove some first."
            )
        if self._roster.root_mark is None:
            raise PodyardError(
                Code.NOT_FOUND,
                "This yard has nowhere to keep volumes. Its operator can name a folder that all "
                "its machines share, as `root` under [volumes] in the fleet file.",
            )
        folder = self._ids.new(f"volumes/{name}-")
        yield ev.VolumeCreated(org, name, folder, caller.user, request.shared, request.key)
        return self.view(caller, name)

    def _list(self, caller: Caller, _: Nothing, now: Instant) -> volumes.Volumes:
        names = {*self._volumes.get(caller.org, ()), *self._folders(caller.org)}
        return volumes.Volumes([self.view(caller, name) for name in sorted(names)])

    def _remove(self, caller: Caller, request: VolumeName, now: Instant) -> Answer[Done]:
        org, name = caller.org, request.name
        if isinstance(volume := self.require(org, name), Folder):
            raise PodyardError(Code.FORBIDDEN, f"{name!r} is a folder of the yard's operator.")
        if caller.role != "admin" and caller.user != volume.made.user:
            raise PodyardError(
                Code.FORBIDDEN,
                f"Only {volume.made.user}, who made {name!r}, or an admin may remove it.",
            )
        for job in self._live.values():
            mounts = job.submitted.materials.mounts if job.submitted.materials else ()
            mounted = mounts and any(each.folder == volume.made.folder for each in mounts)
            if mounted and job.org == org and job.state in LIVE:
                raise PodyardError(
                    Code.IN_USE, f"{job.id} uses {name!r}, and is still {job.state}. Stop it first."
                )
        yield ev.VolumeRemoved(org, name, caller.user)
        return Done()

    def _find(self, _: Caller, request: FindVolume, now: Instant) -> Answer[FoundFolder]:
        caller, name = request.caller, request.name
        found = self.require(org := caller.org, name)
        if request.to_write:
            _check_writer(caller, name, found)
        if request.removes:
            yield ev.VolumePathRemoved(org, name, request.removes, caller.user)
        if isinstance(found, Folder):
            return FoundFolder(org, path=found.path)
        if request.more_bytes:
            pending = sum(size for (of, _), size in self.unmeasured_bytes.items() if of == org)
            self._storage.check_room(org, self._roster.limits, pending + request.more_bytes)
            self.unmeasured_bytes[org, name] += request.more_bytes
        if request.to_write:
            self.changed.add((org, name))
        return FoundFolder(org, folder=found.made.folder)

    def _folders(self, org: str) -> dict[str, Folder]:
        offered = self._roster.require_fleet().folders
        return {name: folder for name, folder in offered.items() if org in folder.orgs}


def _written_by(job: JobRecord) -> Iterator[OrgsVolume]:
    assert job.submitted.materials
    return ((job.org, m.name) for m in job.submitted.materials.mounts if m.writable and m.folder)


def _may_write(caller: Caller, volume: VolumeRecord | Folder) -> bool:
    if isinstance(volume, Folder):
        return volume.writable
    return volume.made.shared or caller.role == "admin" or caller.user == volume.made.user


def _check_writer(caller: Caller, name: str, volume: VolumeRecord | Folder, hint: str = "") -> None:
    if _may_write(caller, volume):
        return
    if isinstance(volume, Folder):
        raise PodyardError(Code.FORBIDDEN, f"The operator offers {name!r} only to be read.")
    raise PodyardError(
        Code.FORBIDDEN,
        f"Only {volume.made.user}, who made {name!r}, or an admin may write in it.{hint}",
    )
