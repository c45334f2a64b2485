"""`Volume.batch_upload`: files that are gathered in a `with` block, and sent as it ends."""

import errno
import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from pathlib import Path, PurePath
from typing import BinaryIO, Self

from podyard.base.errors import PodyardError
from podyard.client.notes import to_stderr
from podyard.exception import InvalidError
from podyard.folders.guarded import steps
from podyard.folders.listing import list_data
from podyard.sdk import background, values
from podyard.sdk.volume_access import Access

_Path = str | os.PathLike[str]


class BatchUpload:
    def __init__(
        self, access: Callable[[], AbstractAsyncContextManager[Access]], force: bool
    ) -> None:
        self._access, self._force = access, force
        self._entries: dict[str, Path] = {}
        self._copies = ExitStack()

    def put_file(
        self, local_file: _Path | BinaryIO, remote_path: str | PurePath, mode: int | None = None
    ) -> None:
        """A path, or a binary file object. Of `mode`, a volume keeps whether it is executable."""
        if not (place := inner_path(remote_path)) or str(remote_path).endswith("/"):
            raise InvalidError(f"put_file needs the file's own path, not {str(remote_path)!r}.")
        if not isinstance(local_file, str | os.PathLike):
            if local_file.seekable():
                local_file.seek(0)
            self._entries[place] = self._copy(local_file, mode or 0)
            return
        with (path := Path(local_file).expanduser()).open("rb") as file:
            self._entries[place] = path.resolve() if mode is None else self._copy(file, mode)

    def put_directory(
        self, local_path: _Path, remote_path: str | PurePath, recursive: bool = True
    ) -> None:
        """A folder's contents, as `podyard volume put` would send them."""
        folder, top = Path(local_path).expanduser().absolute(), inner_path(remote_path)
        try:
            listing = list_data(folder, lambda _, is_folder: is_folder and not recursive)
        except PodyardError as refusal:
            raise values.as_exception(refusal) from None
        for remark in listing.remarks_on_data(folder):
            to_stderr(remark)
        self._entries |= {posixpath.join(top, k): path for k, path in listing.entries.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        background.wait_for(self.__aexit__(raised))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, raised: object, *_: object) -> None:
        with self._copies:
            if raised:
                return
            async with self._access() as volume:
                if not self._force:
                    files = {place for place, path in self._entries.items() if not path.is_dir()}
                    await _refuse_to_replace(volume, files)
                await volume.put(self._entries)

    def _copy(self, source: BinaryIO, mode: int) -> Path:
        descriptor, name = tempfile.mkstemp(prefix="podyard-")
        self._copies.callback(os.unlink, name)
        with os.fdopen(descriptor, "wb") as copy:
            os.fchmod(descriptor, 0o700 if mode & 0o111 else 0o600)
            shutil.copyfileobj(source, copy)
        return Path(name)


def inner_path(path: str | PurePath) -> str:
    """From the top of a volume, with no slash at either end."""
    try:
        return "/".join(steps(str(path)))
    except PodyardError as refusal:
        raise InvalidError(refusal.message) from None


async def _refuse_to_replace(volume: Access, files: Collection[str]) -> None:
    for folder in sorted({posixpath.dirname(place) for place in files}):
        with suppress(FileNotFoundError):
            async for entry in volume.entries(folder, deep=False):
                if entry.path in files:
                    says = "The volume has this path already. force=True replaces it"
                    raise FileExistsError(errno.EEXIST, says, entry.path)
