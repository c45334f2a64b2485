"""An org's images and its quota, as tenants ask about them."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError
from podyard.base.names import image_name, is_a_digest
from podyard.base.units import Instant
from podyard.domain.core import Answer, Handler
from podyard.domain.payloads import image_digest
from podyard.messages import events as ev
from podyard.messages import programs
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import Container
from podyard.messages.programs import Image, ImageName, Images, PutImage, Usage
from podyard.messages.replies import Done
from podyard.messages.requests import Nothing
from podyard_scheduler.stage import Stage
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.storage.images import BASE

_MAX_IMAGES = 1000


class StorageRequests(Stage):
    def __init__(self, state: SchedulerState, storage: Storage) -> None:
        self._roster, self._storage, self._images = state.roster, storage, storage.images

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            programs.PUT_IMAGE: self.put_image,
            programs.REMOVE_IMAGE: self.remove_image,
            programs.LIST_IMAGES: self.list_images,
            programs.USAGE: self.usage,
        }

    def put_image(self, caller: Caller, request: PutImage, now: Instant) -> Answer[Image]:
        name, org = _own_name(request.name), caller.org
        if is_a_digest(name):
            raise PodyardError(Code.BAD_REQUEST, f"{name} is a digest, so it cannot be a name.")
        stored = self._storage.require_upload(org, request.file)
        file = stored.file
        container = self._images.base(org, request.base) if request.base else None
        if request.origin:
            programs.check_architecture(request.origin.architecture, self._roster.architectures())
            container = Container(file, request.origin)
        pushed = ev.ImagePushed(org, name, caller.user, file, container)
        images = {image.name: image for image in self._images.of_org(org)}
        if name not in images and len(images) > _MAX_IMAGES:
            raise PodyardError(
                Code.QUOTA_EXCEEDED, f"{org} has {_MAX_IMAGES:,} images. Remove some first."
            )
        wanted = image_digest(pushed.folder, container), container.origin if container else None
        if name not in images or (images[name].digest, images[name].origin) != wanted:
            if earlier := self._images.named(org, name):
                caller.check_owns(earlier.user, f"The image {name}", "push over")
            # The image takes the place of its pusher's upload, and must not take another's.
            if self._storage.uploads.since(org, file.digest, caller.user) is None:
                yield replace(stored, user=caller.user)
            yield pushed
        return next(image for image in self._images.of_org(org) if image.name == name)

    def remove_image(self, caller: Caller, request: ImageName, now: Instant) -> Answer[Done]:
        org, name = caller.org, _own_name(request.name)
        if (pushed := self._images.named(org, name)) is None:
            self._images.contents(org, name)  # It refuses all but a digest.
            raise PodyardError(Code.BAD_REQUEST, "An image is removed by its NAME:TAG.")
        caller.check_owns(pushed.user, f"The image {name}", "remove")
        yield ev.ImageRemoved(org, name, caller.user)
        return Done()

    def list_images(self, caller: Caller, request: Nothing, now: Instant) -> Images:
        return Images(self._images.of_org(caller.org), self._roster.architectures())

    def usage(self, caller: Caller, request: object, now: Instant) -> Usage:
        return self._storage.usage(caller.org, self._roster.limits)


def _own_name(given: str) -> str:
    if (name := image_name(given)) == BASE.name:
        raise PodyardError(Code.BAD_REQUEST, f"{name} is the yard's own image, and stays as it is.")
    return name
