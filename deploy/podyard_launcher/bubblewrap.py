"""Getting bubblewrap from Debian into the user's cache, where the machine has none."""

import os
import platform
import tempfile
from pathlib import Path

from podyard import bubblewrap, disk
from podyard.errors import PodyardError
from podyard_launcher import debian
from podyard_launcher.nats_server import Say

_WITHOUT = "Commands will be refused until bubblewrap 0.8 or newer is installed."


def provide(say: Say) -> None:
    """A yard starts without it all the same: kernel jobs need no sandbox."""
    if bubblewrap.find():
        return
    if chosen := os.environ.get(bubblewrap.SETTING):
        say(f"{bubblewrap.SETTING} names {chosen}, which is no bubblewrap. {_WITHOUT}")
    elif not debian.is_debian():
        say(f"There is no bubblewrap on PATH. {_WITHOUT}")
    else:
        target = bubblewrap.cached()
        say(f"There is no bubblewrap on PATH. Getting Debian's package into {target.parent}.")
        try:
            _fetch(target)
        except PodyardError as error:
            say(f"That failed: {error} {_WITHOUT}")


def _fetch(target: Path) -> None:
    disk.make_folder(target.parent)
    # The machine's own release, whose libraries it has.
    suite = platform.freedesktop_os_release().get("VERSION_CODENAME", "stable")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        (debian.unpack("bubblewrap", suite, Path(folder)) / "usr/bin/bwrap").replace(target)
