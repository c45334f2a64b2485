"""Files on their way in: whether the yard takes them, and who holds them then."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB, Instant, format_size
from podyard.domain.core import Answer, Handler
from podyard.domain.payloads import UPLOADS, Packer, json_digest
from podyard.messages import api, lookups, work
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import File, Part
from podyard.messages.lookups import Errand, FileSent, Offered, Recorded
from podyard.messages.replies import Joined
from podyard.messages.requests import JoinFile
from podyard_scheduler.stage import Stage
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage, checkpoint_holders
from podyard_scheduler.storage.errands import admitted

_NOT_AN_ARRAY = "This is a folder, and not an array."


class Arrivals(Stage):
    def __init__(self, state: SchedulerState, packer: Packer, storage: Storage) -> None:
        self._live, self._roster = state.jobs.live, state.roster
        self._packer, self._storage, self._holdings = packer, storage, storage.holdings

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            lookups.OFFER_FILE: self._offer,
            lookups.KEEP_SMALL_FILE: self._keep_small,
            api.JOIN_FILE: self._join,
            work.SAVE_CHECKPOINT: self._save_checkpoint,
        }

    def record(self, sent: FileSent) -> ev.FileStored | ev.PartStored | ev.OutputStored:
        """The event that gives a file in the object store its holder."""
        if isinstance(sent.sender, Errand):
            job, attempt = admitted(self._live, sent.sender)
            return ev.OutputStored(*job.ref(attempt), sent.file, sent.part)
        if sent.part:
            return ev.PartStored(sent.sender, sent.file, sent.user)
        return ev.FileStored(sent.sender, sent.file, sent.shape, sent.flaw, user=sent.user)

    def _offer(self, _: Caller, offer: lookups.OfferFile, now: Instant) -> Answer[Offered]:
        """What a job has made is taken whatever the quota, as it has been paid for."""
        if isinstance(offer.sender, Errand):
            org = admitted(self._live, offer.sender)[0].org
            # A worker gets its checkpoint back, so it must show that it has a part's bytes.
            known = not offer.part and self._holdings.object_size(org, offer.digest) == offer.size
            if known:
                yield self.record(FileSent(offer.sender, File(offer.digest, offer.size)))
            return Offered(org, known)
        org = offer.sender
        if offer.part and self._holdings.object_size(org, offer.digest):
            return Offered(org, known=True)
        if not offer.part and (yield from self._share(org, offer.user, offer.digest, now)):
            return Offered(org, known=True)
        self._check_size(offer.size)
        self._storage.check_room(org, self._roster.limits, offer.under_way_bytes + offer.size)
        return Offered(org, known=False)

    def _share(self, org: str, user: str, digest: str, now: Instant) -> Answer[bool]:
        """Whether the org has the upload. If so the user holds it too, for the job that follows."""
        if not (stored := self._storage.upload(org, digest)):
            return False
        if (since := self._storage.uploads.since(org, digest, user)) is None:
            is_held = any(each.user == user for each in self._storage.images.made_of(org, digest))
        else:
            is_held = now - since <= self._roster.limits.keep_days * 86400 / 2
        if not is_held:
            yield replace(stored, user=user)
        return True

    def _keep_small(self, _: Caller, sent: FileSent, now: Instant) -> Answer[Recorded]:
        org, digest = sent.sender, sent.file.digest
        if isinstance(org, str) and not (yield from self._share(org, sent.user, digest, now)):
            self._storage.check_room(org, self._roster.limits, sent.file.size)
            yield self.record(replace(sent, file=self._packer.stow(org, UPLOADS, sent.file)))
        return Recorded(kept=True)

    def _join(self, caller: Caller, request: JoinFile, now: Instant) -> Answer[Joined]:
        org = caller.org
        if (yield from self._share(org, caller.user, digest := json_digest(request.parts), now)):
            return Joined(digest)
        found = _gather(request, lambda part: self._holdings.object_size(org, part))
        if isinstance(found, Joined):
            return found
        whole, parts = found
        self._check_size(whole.size)
        yield ev.FileStored(org, whole, flaw=_NOT_AN_ARRAY, parts=parts, user=caller.user)
        return Joined(whole.digest)

    def _save_checkpoint(
        self, worker: Caller, request: work.SaveCheckpoint, now: Instant
    ) -> Answer[Joined]:
        job, attempt = admitted(self._live, Errand(worker.user, request.job, request.attempt))
        if worker.user != attempt.grant.lead or attempt.started_at is None:
            raise PodyardError(Code.FORBIDDEN, f"Only the lead of {job.id} saves its checkpoint.")
        last = job.checkpoint and job.checkpoint.file
        sizes = self._holdings.parts_of(job.org, last.digest) if last else []
        unchanged, holder = (
            {part.digest: part.size for part in sizes},
            checkpoint_holders(job.id)[0],
        )

        def size_of(part: str) -> int | None:
            return unchanged.get(part) or self._holdings.object_size(job.org, part, holder)

        if isinstance(found := _gather(request.archive, size_of), Joined):
            return found
        whole, parts = found
        if whole != last:
            yield ev.CheckpointSaved(*job.ref(attempt), whole, parts)
        return Joined(whole.digest)

    def _check_size(self, size: int) -> None:
        if size > (most := self._roster.limits.file_mib * MIB):
            raise PodyardError(
                Code.TOO_LARGE,
                f"The file is {size:,} bytes, and this yard takes up to {format_size(most)}.",
            )


def _gather(
    request: JoinFile, size_of: Callable[[str], int | None]
) -> tuple[File, tuple[Part, ...]] | Joined:
    """The whole and its parts, or the reply that some are missing."""
    parts = tuple(Part(digest, size_of(digest) or 0) for digest in request.parts)
    if missing := [at for at, part in enumerate(parts) if not part.size]:
        return Joined(None, missing)
    return File(json_digest(request.parts), sum(part.size for part in parts)), parts
