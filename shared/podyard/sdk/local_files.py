"""Files of the program's machine that an image puts in its instances."""

import importlib.util
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from podyard.exception import InvalidError, NotFoundError
from podyard.sdk.patterns import FilePatternMatcher, Predicate


@dataclass(frozen=True)
class LocalFile:
    local: Path
    remote: str

    def entries(self) -> dict[str, Path]:
        """By their paths from the top of the instance."""
        if not self.local.is_file():
            lack = "is not a file" if self.local.exists() else "does not exist"
            raise InvalidError(f"Image.add_local_file: {self.local} {lack}.")
        return {self.remote.lstrip("/"): self.local.resolve()}


@dataclass(frozen=True)
class LocalFolder:
    local: Path
    remote: str
    ignore: Predicate

    def entries(self) -> dict[str, Path]:
        """By their paths from the top of the instance."""
        return _listed(self.local, self.remote.lstrip("/"), self.ignore)


@dataclass(frozen=True)
class LocalModule:
    name: str
    ignore: Predicate

    def entries(self) -> dict[str, Path]:
        """By their paths from a folder on `sys.path`."""
        try:
            spec = importlib.util.find_spec(self.name)
        except (ImportError, ValueError):
            spec = None
        place = self.name.replace(".", "/")
        if spec and spec.submodule_search_locations:
            folders = reversed(list(spec.submodule_search_locations))
            return merged(_listed(Path(folder), place, self.ignore) for folder in folders)
        if spec and spec.has_location and spec.origin:
            file = Path(spec.origin)
            return {posixpath.join(posixpath.dirname(place), file.name): file.resolve()}
        raise NotFoundError(
            f"Image.add_local_python_source: the program can import no file as {self.name!r}."
        )


def merged(layers: Iterable[Mapping[str, Path]]) -> dict[str, Path]:
    """A later layer's file replaces an earlier one's."""
    entries = {place: path for layer in layers for place, path in layer.items()}
    for folder in {str(above) for place in entries for above in PurePosixPath(place).parents}:
        if (path := entries.get(folder)) and (path.is_symlink() or not path.is_dir()):
            raise InvalidError(f"The image has {path} at /{folder}, and also files within that.")
    return entries


def _listed(folder: Path, place: str, ignore: Predicate) -> dict[str, Path]:
    from podyard.client.notes import to_stderr
    from podyard.folders.listing import list_data

    def skips(name: str, is_folder: bool) -> bool:
        if is_folder:
            return isinstance(ignore, FilePatternMatcher) and ignore.takes_all_of(Path(name))
        try:
            return bool(ignore(Path(name)))
        except Exception as error:
            raise InvalidError(f"The ignore= for {folder} raised {error!r} on {name}.") from None

    listing = list_data(folder, skips)
    for remark in listing.remarks_on_data(folder):
        to_stderr(remark)
    entries = {
        posixpath.join(place, name): path
        for name, path in listing.entries.items()
        if path.is_symlink() or not path.is_dir()
    }
    return ({place: folder.resolve()} if place else {}) | entries
