"""Files of credentials stay behind when a folder is sent, unless they are asked for by name."""

import zipfile

import pytest

from podyard.base.home import Home
from podyard.bus.credentials import Credentials, Kind, NKey
from podyard.client.logins import Login
from podyard.folders.listing import list_data, list_image
from podyard_launcher.backups.backup_file import JOURNAL
from podyard_launcher.cluster.membership import Invitation, WorkerMember
from programs import folder_of

SECRET = [
    *(
        ".env",
        "deep/.env.prod",
        "prod.env",
        "me.creds",
        ".netrc",
        ".git-credentials",
        ".pypirc",
        "id_ed25519",
    ),
    *(".ssh/id_rsa", ".aws/credentials", ".docker/config.json", ".cache/huggingface/token"),
    *("home/keys/operator.creds", "home/keys/log.key"),
]
HARMLESS = [
    *(".env.example", "Dockerfile.worker", "addon.node", "data/login.json", "id_rsa.pub"),
    *("config.json", "token", "venv/.env/pyvenv.cfg"),
]

each_way = pytest.mark.parametrize("list_it", [list_image, list_data])


def files_in(listing):
    return {name for name, path in listing.entries.items() if not path.is_dir()}


@each_way
def test_they_stay_behind_and_their_likes_do_not(tmp_path, list_it):
    folder_of(tmp_path, dict.fromkeys(SECRET + HARMLESS, "x"))
    creds = Credentials("jwt", NKey.generate(Kind.USER)).text
    Invitation(WorkerMember("rig", "tls://localhost"), {}).save(tmp_path / "rig.worker")
    Login("lab", "ana", "tls://localhost", "key", creds).save(Home(tmp_path / "laptop"))
    assert files_in(list_it(tmp_path)) == {*HARMLESS, "laptop/login-ca.pem"}


@each_way
def test_only_a_line_that_spells_out_the_name_sends_one(tmp_path, list_it):
    folder_of(tmp_path, dict.fromkeys(SECRET, "x") | {".podyardignore": "!*\n!.ssh\n!me.creds\n"})
    assert files_in(list_it(tmp_path)) == {".ssh/id_rsa", "me.creds"}


def test_a_link_does_not_bring_one_in_and_what_stays_is_named(tmp_path):
    folder_of(tmp_path, {".netrc": "x", "data/.aws/config": "x", "data/rows": "x"})
    (tmp_path / "data/auth").symlink_to(tmp_path / ".netrc")
    listing = list_data(tmp_path / "data")
    (remark,) = listing.remarks_on_data(tmp_path / "data")
    assert files_in(listing) == {"rows"}
    assert ".aws/, auth." in remark and "`!.aws`" in remark


def test_nor_does_a_link_to_something_inside_a_folder_of_credentials(tmp_path):
    inside = [
        ".aws/credentials",
        ".ssh/keys/work",
        ".config/gcloud/default.json",
        "home/keys/log.key",
    ]
    folder_of(tmp_path, dict.fromkeys([*inside, "home/keys/operator.creds", "rows", "d/own"], "x"))
    for at, target in enumerate([*inside, ".ssh/keys", "home/keys", "rows"]):
        (tmp_path / f"d/{at}").symlink_to(tmp_path / target)
    assert files_in(list_data(tmp_path / "d")) == {"own", "6"}


@each_way
def test_a_yards_backup_stays_behind_and_another_zip_does_not(tmp_path, list_it):
    for name, first in {"yard.zip": JOURNAL, "photos.zip": "cat.png"}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(first, "x")
    assert files_in(list_it(tmp_path)) == {"photos.zip"}
