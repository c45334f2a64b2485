"""The client's methods for tenants' own programs: images, storage, secrets and ways in."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.names import image_name
from podyard.bus.connection import Bus, encode
from podyard.client import transfers
from podyard.client.commands import JobStdin, RemoteCommand, start_command
from podyard.client.container_sources import is_a_source, is_in_a_registry, own_name_for
from podyard.client.notes import to_stderr
from podyard.client.streams import Stream, check_access, open_stream
from podyard.client.transfers import Progress
from podyard.domain.payloads import digest_of
from podyard.messages import api, programs, secrets
from podyard.messages.identity import Identity
from podyard.messages.programs import (
    MAX_FREED,
    FreeStorage,
    Image,
    ImageName,
    OpenStream,
    PutImage,
    Usage,
)
from podyard.messages.requests import Nothing
from podyard.messages.secrets import RemoveSecret, Secret, SetSecret
from podyard.messages.terminal import Start, Terminal

_Path = str | os.PathLike[str]

_FREEING_POLL_S = 0.2


class ProgramClient:
    _bus: Bus

    async def whoami(self) -> Identity:
        return await self._bus.ask(api.WHOAMI, Nothing())

    async def push(
        self, source: _Path, name: str, progress: Progress | None = None, *, base: str | None = None
    ) -> Image:
        """Store a folder as the image `NAME:TAG`, less what its ignore files list. With `base`, it
        lies on top of that container image.

        `source` may also be `docker://REFERENCE`, `docker-archive:FILE` or `oci-archive:FILE`.
        """
        name = image_name(name)
        if isinstance(source, str) and is_a_source(source):
            if base:
                raise PodyardError(Code.BAD_REQUEST, "Only a folder can lie on another image.")
            from podyard.client import containers

            return await containers.push(self._bus, source, name, progress)
        if base and is_a_source(base):
            base = (await self.import_container(base, progress)).digest
        digest = await self.upload_image(source, progress)
        return await self._bus.ask(programs.PUT_IMAGE, PutImage(name, digest, base))

    async def import_container(
        self, source: str, progress: Progress | None = None, *, again: bool = False
    ) -> Image:
        """Push a container image under a name made from its source.

        As with `docker run`, a registry is not asked about one that the user has, unless `again`.
        A colleague's is never used: its source is only their claim, and they may push over it.
        """
        user = (await self.whoami()).user
        async with self._imports[source]:  # An app's functions may all ask at once.
            while True:
                images = {image.name: image for image in await self.images()}
                name = own_name_for(source, user, {n: each.user for n, each in images.items()})
                known = images.get(name)
                is_the_same = known and known.origin and known.origin.source == source
                if known and is_the_same and is_in_a_registry(source) and not again:
                    return known
                # A colleague may have pushed the same bytes under that name meanwhile.
                if (pushed := await self.push(source, name, progress)).user == user:
                    return pushed

    @cached_property
    def _imports(self) -> defaultdict[str, asyncio.Lock]:
        return defaultdict(asyncio.Lock)

    async def upload_image(self, folder: _Path, progress: Progress | None = None) -> str:
        """The same with no name. The digest serves as a job's `image`, and expires as an upload."""
        from podyard.folders import requirements
        from podyard.folders.listing import list_image

        listing = await asyncio.to_thread(list_image, Path(folder))
        try:
            needs = requirements.read_needs(Path(folder), listing.entries)
        except PodyardError as refusal:
            raise refusal.at(folder) from None
        for note in filter(None, [listing.remark_on_an_image(), *needs.notes]):
            to_stderr(note)
        return await self._upload_archive(listing.entries, progress, str(folder), Path(folder))

    async def images(self) -> list[Image]:
        return (await self._bus.ask(programs.LIST_IMAGES, Nothing())).images

    async def remove_image(self, name: str) -> None:
        """It takes its pusher or an admin. Jobs that were submitted with it still run."""
        await self._bus.ask(programs.REMOVE_IMAGE, ImageName(name))

    async def upload_folder(
        self,
        folder: _Path,
        progress: Progress | None = None,
        *,
        tell: Callable[[str], None] = to_stderr,
    ) -> str:
        """Store a folder, unless the org has it, and return its digest for `{"folder": ...}`.

        Links that leave the folder are followed, and files of credentials are left out. `tell`
        hears of both first.
        """
        from podyard.folders.listing import list_data

        listing = await asyncio.to_thread(list_data, Path(folder))
        for remark in listing.remarks_on_data(Path(folder)):
            tell(remark)
        return await self._upload_archive(listing.entries, progress, str(folder), Path(folder))

    async def upload_tree(
        self, entries: Mapping[str, Path], progress: Progress | None = None, shown_as: str = "files"
    ) -> str:
        """The same for a folder that would hold each of these files at the path that is its key."""
        real = {place: path.resolve() for place, path in entries.items()}
        linked = {real[place].parent for place, path in entries.items() if path.is_symlink()}
        for outside in sorted(linked - {path.parent.resolve() for path in entries.values()}):
            to_stderr(f"following links into {outside}")
        return await self._upload_archive(real, progress, shown_as)

    async def upload_entries(self, entries: Mapping[str, Path], shown_as: str = "files") -> str:
        """The same for files, folders and links, which stay links."""
        return await self._upload_archive(entries, None, shown_as)

    async def _upload_archive(
        self,
        entries: Mapping[str, Path],
        progress: Progress | None,
        shown_as: str,
        folder: Path | None = None,
    ) -> str:
        """Digests are remembered for `folder`, so that its unchanged files are not read again."""
        from podyard.client.archives import send_in_parts
        from podyard.folders.digest_memory import DigestMemory
        from podyard.folders.parts import CutArchive

        def on_progress(doing: str, done: int, total: int) -> None:
            if progress:
                progress(f"{doing} {shown_as}", done, total)

        put, join = partial(self._bus.ask, api.PUT_FILE), partial(self._bus.ask, api.JOIN_FILE)
        archive = await asyncio.to_thread(CutArchive.of, entries)
        try:
            if len(archive.parts) == 1:
                data = await asyncio.to_thread(archive.render, archive.parts[0])
                await transfers.send_bytes(put, data, digest := digest_of(data))
                return digest
            with closing(DigestMemory("archive", folder)) as memory:
                return await send_in_parts(archive, put, join, memory, on_progress)
        except PodyardError as refusal:
            raise refusal.at(shown_as) from None

    async def storage(self) -> Usage:
        return await self._bus.ask(programs.USAGE, Nothing())

    async def free_storage(
        self, jobs: Iterable[str] = (), *, uploads: bool = False, kept: bool = False
    ) -> Usage:
        """Delete the outputs and logs of ended jobs and arrays, and with `uploads` all that this
        user has uploaded. An admin may name anyone's jobs, and frees all the org's uploads.
        A job that is kept is refused, unless `kept` is true."""
        ids = list(jobs)
        for start in range(0, len(ids) or 1, MAX_FREED):
            batch, is_last = ids[start : start + MAX_FREED], start + MAX_FREED >= len(ids)
            fields = {"jobs": batch, "uploads": uploads and is_last, "kept": kept}
            asked = convert(fields, FreeStorage)
            usage = await self._bus.ask(programs.FREE_STORAGE, asked)
        while usage.freeing:
            await asyncio.sleep(_FREEING_POLL_S)
            usage = await self.storage()
        return usage

    async def check_stream(self, job_id: str, port: int) -> None:
        """Raise if `open_stream` would be refused to this user. It connects to nothing."""
        await check_access(self._bus, job_id, port)

    async def open_stream(self, job_id: str, port: int | None = None) -> Stream:
        """A connection to a TCP port in a job that this user submitted, once the job is running."""
        return await open_stream(self._bus, convert({"id": job_id, "port": port}, OpenStream))

    async def exec(
        self, job_id: str, argv: Sequence[str], *, rank: int = 0, terminal: Terminal | None = None
    ) -> RemoteCommand:
        """Start a command inside a job that this user submitted, once the job is running."""
        return await start_command(self._bus, job_id, rank, Start(tuple(argv), terminal))

    def stdin_of(self, job_id: str, terminal: Terminal | None = None) -> JobStdin:
        """For a job whose task has a `stdin`, and which starts only once this is connected."""
        return JobStdin(self._bus, job_id, terminal)

    async def set_secret(
        self, name: str, variables: Mapping[str, str], *, shared: bool = False
    ) -> Secret:
        asked = convert({"name": name, "variables": dict(variables), "shared": shared}, SetSecret)
        try:
            encode(asked)
        except PodyardError:  # Its message would quote the value.
            raise PodyardError(Code.BAD_REQUEST, "A secret's values must be UTF-8 text.") from None
        return await self._bus.ask(secrets.SET, asked)

    async def secrets(self) -> list[Secret]:
        """This user's own, and the org's shared ones."""
        return (await self._bus.ask(secrets.LIST, Nothing())).secrets

    async def remove_secret(self, name: str, *, shared: bool = False) -> None:
        await self._bus.ask(secrets.REMOVE, convert({"name": name, "shared": shared}, RemoveSecret))
