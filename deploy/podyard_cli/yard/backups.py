"""`podyard admin backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from podyard.base.home import Home
from podyard_cli import output
from podyard_cli.options import Json
from podyard_launcher.backups import restore as restoring
from podyard_launcher.backups.backup import Options, back_up
from podyard_launcher.backups.backup_file import FIRST_FORMAT, Manifest
from podyard_launcher.backups.passphrase import read_passphrase
from podyard_launcher.cluster.membership import member_of

PassphraseFile = Annotated[
    Path | None, Parameter(help="A file with the passphrase for the key to secrets and variables.")
]


async def backup(
    file: Path,
    /,
    *,
    passphrase_file: PassphraseFile = None,
    no_volumes: Annotated[bool, Parameter(help="Leave out volumes and checkpoints.")] = False,
    json: Json = False,
) -> None:
    """Write the journal, files, volumes and keys to one secret file. The yard may be running.

    An earlier backup of this yard is replaced, unless it has parts that the new one would lack.

    Example: `podyard admin backup yard.zip --passphrase-file passphrase.txt`
    """
    options = Options(read_passphrase(passphrase_file), volumes=not no_volumes)
    with output.waiting("backing up"):
        manifest = await back_up(Home.locate(), file, output.tell, options)
    _show("Backed up", manifest, file, json)
    output.tell(f"{file} holds the yard's keys and tenants' files, and is not encrypted.")
    if manifest.format == FIRST_FORMAT:
        output.tell("It is release 0.1.0's yard, so it has jobs' variables in clear text.")
    elif not manifest.secrets:
        output.tell("Secrets and jobs' variables are left out, as there is no --passphrase-file.")


async def restore(
    file: Path, /, *, passphrase_file: PassphraseFile = None, json: Json = False
) -> None:
    """Put a backup into an empty home, or into a new cluster that runs only its bus.

    Example: `podyard admin restore yard.zip`
    """
    home, passphrase = Home.locate(), read_passphrase(passphrase_file)
    with output.waiting("restoring"):
        manifest = await restoring.restore(home, file, output.tell, passphrase)
    _show("Restored", manifest, file, json)
    if manifest.format != FIRST_FORMAT and not (manifest.secrets and passphrase):
        cause = (
            "there is no --passphrase-file" if manifest.secrets else "the backup had no passphrase"
        )
        output.tell(
            f"Secrets and jobs' variables are left out, as {cause}. Users must set them again."
        )
    if manifest.folders is None:
        output.tell("The backup has no volumes or checkpoints. Any that their root lacks is empty.")
    elif manifest.folders and not manifest.root and member_of(home):
        output.tell(f"Its volumes are in {home.volumes}. Copy that to a shared [volumes] root.")
    output.tell(
        "All that came after the backup is undone. Repeat later top-ups, and remove again any user "
        "or worker that you had removed since: their credentials work once more."
    )
    output.tell("Start the yard. Jobs that were running run again, and that attempt is free.")
    output.tell("Tell its tenants: `podyard verify` asks them to confirm that it was restored.")


def _show(done: str, manifest: Manifest, file: Path, json: bool) -> None:
    if json:
        output.print_json({"file": file.absolute(), **msgspec.structs.asdict(manifest)})
    else:
        files = f"{manifest.files:,} file{'s' * (manifest.files != 1)}"
        folders = f", with {manifest.folders:,} volumes and checkpoints" if manifest.folders else ""
        output.show(f"{done} {manifest.entries:,} journal entries and {files}{folders}.")
