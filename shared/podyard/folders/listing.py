"""What a folder on the user's machine holds, as an image or as an input."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from podyard.base.errors import Code, PodyardError
from podyard.folders import ignore_rules
from podyard.folders.archives import MAX_DEPTH, MAX_FILES, unreadable
from podyard.folders.credential_files import holds_credentials
from podyard.folders.ignore_rules import Rule

IGNORE_FILE = ".podyardignore"

Skips = Callable[[str, bool], bool]
"""Whether to leave out a path, which is a folder or not, with all that is in it."""

_NAMED = 12
_GIT_IGNORE_FILE, _GIT_EXCLUDE_FILE = ".gitignore", ".git/info/exclude"
_IGNORED_UNLESS_NAMED = (".git", ".venv", "__pycache__", IGNORE_FILE)


@dataclass
class Listing:
    entries: dict[str, Path] = field(default_factory=dict)
    """Each file, link and folder, by its path in the archive."""
    outside: set[Path] = field(default_factory=set)
    """The other folders into which links were followed."""
    credentials: list[str] = field(default_factory=list)
    """What stays behind as it may hold credentials."""
    ignored_by_git: list[str] = field(default_factory=list)
    """What else stays behind though no `.podyardignore` lists it, which its owner might miss."""

    def remark_on_an_image(self) -> str | None:
        if not (left_out := self.credentials + self.ignored_by_git):
            return None
        return (
            f"left out of the image: {_some_of(left_out)}. A {IGNORE_FILE} takes the place of "
            f"{_GIT_IGNORE_FILE}, and {self._way_in()}."
        )

    def remarks_on_data(self, folder: Path) -> list[str]:
        remarks = [f"following links from {folder} into {each}" for each in sorted(self.outside)]
        if self.credentials:
            remarks.append(
                f"left out of {folder}, as your org could read any credentials there: "
                f"{_some_of(self.credentials)}. With a {IGNORE_FILE}, {self._way_in()}."
            )
        return remarks

    def _way_in(self) -> str:
        name = Path(self.credentials[0]).name if self.credentials else ".env"
        return f"the line `!{_printable(name)}` in it sends that too"


def _some_of(paths: list[str]) -> str:
    more = f" and {len(paths) - _NAMED:,} more" if paths[_NAMED:] else ""
    return ", ".join(map(_printable, paths[:_NAMED])) + more


def _printable(path: str) -> str:
    return ascii(path)[1:-1]


def list_image(folder: Path) -> Listing:
    """Credentials stay behind. With no `.podyardignore` at the top, so does what git ignores.
    A link that leaves the folder is refused."""
    return _list(folder, is_image=True)


def list_data(folder: Path, skips: Skips | None = None) -> Listing:
    """For an input or a volume, whose files git usually ignores. Credentials stay behind, and
    links are followed out of it."""
    return _list(folder, is_image=False, skips=skips)


def _list(folder: Path, *, is_image: bool, skips: Skips | None = None) -> Listing:
    if not folder.is_dir():
        lack = "is not a folder" if folder.exists() else "does not exist"
        raise PodyardError(Code.BAD_FILE, f"{folder} {lack}.")
    walk = _Walk(folder, is_image, skips)
    try:
        walk.visit(folder, prefix="", rules=[], followed_from=())
    except OSError as error:
        raise unreadable(error) from None
    outside = walk.found.outside
    walk.found.outside = {each for each in outside if outside.isdisjoint(each.parents)}
    return walk.found


class _Walk:
    def __init__(self, folder: Path, is_image: bool, skips: Skips | None) -> None:
        self.found, self._skips = Listing(), skips
        self._folder, self._root = folder, folder.resolve()
        self._follow_links = not is_image
        self._asks_git = is_image and not (folder / IGNORE_FILE).is_file()
        self._let_in: tuple[str, ...] = ()
        """The folders of credentials that a rule names, and that so go with all that they hold."""

    def visit(
        self, here: Path, prefix: str, rules: list[Rule], followed_from: tuple[Path, ...]
    ) -> None:
        """`followed_from` has the real folder of each link that was followed to get here."""
        for name in (_GIT_EXCLUDE_FILE, _GIT_IGNORE_FILE) if self._asks_git else ():
            if (here / name).is_file():
                rules = rules + ignore_rules.read_rules(here / name, prefix)
        if (here / IGNORE_FILE).is_file():
            rules = rules + ignore_rules.read_rules(here / IGNORE_FILE, prefix)
        with os.scandir(here) as scan:
            children = sorted(scan, key=lambda child: child.name)
        for child in children:
            name, path, links = prefix + child.name, here / child.name, followed_from
            leaves = child.is_symlink() and (bool(links) or not self._stays_inside(path))
            follows = leaves and self._follow_links
            is_folder = path.is_dir() if follows else child.is_dir(follow_symlinks=False)
            if self._leaves_out(rules, name, is_folder, follows):
                continue
            if leaves:
                links = (*links, here.resolve())
                path = self._follow(path, links)
            self._add(name, path)
            if is_folder:
                self.visit(path, f"{name}/", rules, links)

    def _leaves_out(self, rules: list[Rule], path: str, is_folder: bool, follows: bool) -> bool:
        if self._skips and self._skips(path, is_folder):
            return True
        name, ignored = path.rpartition("/")[2], ignore_rules.is_ignored(rules, path, is_folder)
        if name in _IGNORED_UNLESS_NAMED:
            return ignored or not ignore_rules.is_kept_by_name(rules, path, is_folder)
        if ignored and not self._asks_git:
            return True
        shown = path + "/" * is_folder
        if self._holds_credentials(path, is_folder, follows):
            if self._asks_git or not ignore_rules.is_kept_by_name(rules, path, is_folder):
                self.found.credentials.append(shown)
                return True
            self._let_in += (f"{path}/",)
        if ignored:
            self.found.ignored_by_git.append(shown)
        return ignored

    def _holds_credentials(self, path: str, is_folder: bool, follows: bool) -> bool:
        if path.startswith(self._let_in):
            return False
        if holds_credentials(place := self._root / path, is_folder):
            return True
        if not follows:
            return False
        target = Path(os.path.realpath(place))
        entered = (each for each in target.parents if not self._root.is_relative_to(each))
        return holds_credentials(target, is_folder) or any(
            holds_credentials(each, is_folder=True) for each in entered
        )

    def _add(self, name: str, path: Path) -> None:
        if len(self.found.entries) == MAX_FILES:
            raise PodyardError(
                Code.TOO_LARGE,
                f"{self._folder} holds more than {MAX_FILES:,} files and folders. List some in "
                f"{IGNORE_FILE}, or pack them into one file.",
            )
        if name.count("/") == MAX_DEPTH:
            raise PodyardError(
                Code.BAD_FILE, f"The folders in {self._folder} lie more than {MAX_DEPTH} deep."
            )
        self.found.entries[name] = path

    def _follow(self, link: Path, followed_from: tuple[Path, ...]) -> Path:
        what = f"{link} is a link to {link.readlink()}"
        if not self._follow_links:
            raise PodyardError(
                Code.BAD_FILE,
                f"{what}, and in an image a link must be a relative path within {self._folder}. "
                f"Copy in what it points to, or list it in {IGNORE_FILE}.",
            )
        if not link.exists():
            raise PodyardError(
                Code.BAD_FILE,
                f"{what}, which does not exist. Mend it, or list it in {IGNORE_FILE}.",
            )
        real = link.resolve()
        if any(folder.is_relative_to(real) for folder in followed_from):
            raise PodyardError(
                Code.BAD_FILE, f"{what}, which leads back to the link. List it in {IGNORE_FILE}."
            )
        if not real.is_relative_to(self._root):
            self.found.outside.add(real if real.is_dir() else real.parent)
        return real

    def _stays_inside(self, link: Path) -> bool:
        """Both as it is spelled, since the folder will move, and by way of any other links."""
        spelled = link.parent.relative_to(self._folder) / link.readlink()
        if spelled.is_absolute() or Path(os.path.normpath(spelled)).parts[:1] == ("..",):
            return False
        return Path(os.path.realpath(link)).is_relative_to(self._root)
