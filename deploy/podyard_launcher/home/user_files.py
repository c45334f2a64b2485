"""What a user's credentials file says of the yard, so that it is all that they need."""

from contextlib import suppress
from dataclasses import replace

from podyard.base import disk
from podyard.base.errors import PodyardError
from podyard.base.home import Home
from podyard.bus.credentials import Credentials


def with_directions(credentials: Credentials, home: Home) -> Credentials:
    address = home.address()
    return replace(
        credentials,
        url=address.url,
        console_url=address.console_url,
        log_key=disk.read_text(home.pinned_key).strip(),
    )


def update_directions(home: Home) -> None:
    """In the files that were written before the yard had this address."""
    for path in home.orgs.glob("*.creds"):
        with suppress(PodyardError):  # One that is damaged must not keep the yard from starting.
            old = Credentials.load(path)
            if (new := with_directions(old, home)) != old:
                new.save(path)
