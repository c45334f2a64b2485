"""The well-known files that hold credentials. Colleagues can read a folder that is sent."""

import re
from contextlib import suppress
from pathlib import Path

from podyard.base.home import Home

_FOLDERS = {".ssh", ".aws", ".azure", ".gnupg", ".kube"}
_FILES = re.compile(
    r"""
      \.env (rc | \.(?!(example|sample|template|dist)\Z).*)?
    | .*\.(creds|env)
    | [._]netrc | \.git-credentials | \.pypirc | \.pgpass | \.s3cfg | kaggle\.json
    | id_(rsa|dsa|ecdsa|ed25519)
    """,
    re.VERBOSE,
)
_BY_THEIR_FOLDER = {
    ".config": {"gcloud", "gh"},
    ".docker": {"config.json"},
    "huggingface": {"token", "stored_tokens"},
}
_MAYBE_PODYARDS = re.compile(r".*\.(worker|node|zip|backup)|login\.json")
"""Other programs use these names too, as in `Dockerfile.worker`, so the contents decide."""
_PODYARDS_CONTENTS = re.compile(
    rb"""
      \A \s* \{ \s* "member" \s* :         # A worker's or a node's file
    | BEGIN\ NATS\ USER\ JWT               # A login
    | \A PK\x03\x04 .{26} journal\.jsonl   # A backup, by its first member
    """,
    re.VERBOSE | re.DOTALL,
)
_START_BYTES = 4096


def holds_credentials(path: Path, is_folder: bool) -> bool:
    """The path is absolute, as some are known by the folder that they are in."""
    if path.name in _BY_THEIR_FOLDER.get(path.parent.name, ()):
        return True
    with suppress(OSError):  # What cannot be read cannot be sent.
        if is_folder:
            return path.name in _FOLDERS or _is_a_yards_home(path)
        if _MAYBE_PODYARDS.fullmatch(path.name) and path.is_file():
            with path.open("rb") as file:
                return bool(_PODYARDS_CONTENTS.search(file.read(_START_BYTES)))
    return not is_folder and bool(_FILES.fullmatch(path.name))


def _is_a_yards_home(folder: Path) -> bool:
    home = Home(folder)
    return home.operator_creds.exists() or home.worker_creds.exists()
