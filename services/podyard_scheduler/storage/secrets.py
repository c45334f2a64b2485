"""Each org's secrets. The journal has their names, and their values lie sealed beside it."""

from collections.abc import Callable, Mapping
from typing import Any

from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.names import check_secret_name, check_variable_name
from podyard.base.units import KIB, Instant, format_size, to_datetime
from podyard.domain.core import Answer, Handler
from podyard.domain.payloads import SECRETS, Packer, small_file
from podyard.domain.sealing import Sealer
from podyard.messages import events as ev
from podyard.messages import secrets
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import File
from podyard.messages.replies import Done
from podyard.messages.requests import Nothing
from podyard.messages.secrets import RemoveSecret, Secret, SetSecret
from podyard_scheduler.stage import Stage, on
from podyard_scheduler.state import SchedulerState, SecretRecord
from podyard_scheduler.storage.garbage import Garbage

_MAX_SECRETS = 1000
_MAX_BYTES = 64 * KIB


class Secrets(Stage):
    def __init__(
        self,
        state: SchedulerState,
        packer: Packer,
        sealer: Sealer,
        garbage: Garbage,
        new_id: Callable[[], str],
    ) -> None:
        self._secrets, self._garbage = state.secrets, garbage
        self._packer, self._sealer, self._new_id = packer, sealer, new_id

    @on(ev.SecretSet)
    def _add(self, event: ev.SecretSet, at: Instant) -> None:
        self._drop(event.org, key := _key(None if event.shared else event.user, event.name))
        self._secrets.setdefault(event.org, {})[key] = SecretRecord(event, at)

    @on(ev.SecretRemoved)
    def _forget(self, event: ev.SecretRemoved, at: Instant) -> None:
        self._drop(event.org, _key(event.owner, event.name))

    @on(ev.UserRemoved)
    def _forget_a_users(self, event: ev.UserRemoved, at: Instant) -> None:
        for key in [] if event.renewed else list(self._secrets.get(event.org, ())):
            if key.startswith(_key(event.user, "")):
                self._drop(event.org, key)

    @on(ev.YardRestored)
    def _forget_all(self, event: ev.YardRestored, at: Instant) -> None:
        for org, named in self._secrets.items() if event.secrets_lost else ():
            for key in list(named):
                self._drop(org, key)

    def _drop(self, org: str, key: str) -> None:
        if (dropped := self._secrets.get(org, {}).pop(key, None)) and dropped.made.file.pack:
            self._garbage.add_pack(dropped.made.file.pack)

    def sealed(self, org: str, user: str, name: str) -> File:
        return self._require(org, user, name).made.file

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {secrets.SET: self._set, secrets.LIST: self._list, secrets.REMOVE: self._remove}

    def _set(self, caller: Caller, request: SetSecret, now: Instant) -> Answer[Secret]:
        org, name, variables = caller.org, check_secret_name(request.name), request.variables
        for variable, value in variables.items():
            if "\0" in value:
                raise PodyardError(Code.BAD_REQUEST, f"{variable} cannot hold a NUL character.")
            check_variable_name(variable)
        sealed = self._sealer.seal(org, self._new_id(), variables)
        if len(sealed) > _MAX_BYTES + KIB:
            raise PodyardError(Code.TOO_LARGE, f"A secret holds up to {format_size(_MAX_BYTES)}.")
        known = self._secrets.get(org, {})
        if earlier := known.get(key := _key(None if request.shared else caller.user, name)):
            _check_keeper(caller, earlier)
        elif len(known) >= _MAX_SECRETS:
            raise PodyardError(
                Code.QUOTA_EXCEEDED, f"{org} has {_MAX_SECRETS:,} secrets. Remove some first."
            )
        file = self._packer.stow(org, SECRETS, small_file(sealed), sealed=True)
        yield ev.SecretSet(org, name, caller.user, request.shared, tuple(sorted(variables)), file)
        return _view(self._secrets[org][key])

    def _list(self, caller: Caller, _: Nothing, now: Instant) -> secrets.Secrets:
        found = map(_view, self._open_to(caller.org, caller.user))
        return secrets.Secrets(sorted(found, key=lambda each: (each.name, each.shared)))

    def _remove(self, caller: Caller, request: RemoveSecret, now: Instant) -> Answer[Done]:
        owner = None if request.shared else caller.user
        secret = self._require(caller.org, owner, request.name)
        if secret.made.shared and not request.shared:
            raise PodyardError(
                Code.NOT_FOUND,
                f"{caller.user} has no secret {request.name!r} of their own. To remove the one "
                f"that all of {caller.org} shares, add --shared.",
            )
        _check_keeper(caller, secret)
        yield ev.SecretRemoved(caller.org, request.name, owner, caller.user)
        return Done()

    def _require(self, org: str, user: str | None, name: str) -> SecretRecord:
        """A user's own comes before a shared one of the same name."""
        known = self._secrets.get(org, {})
        if found := known.get(_key(user, name)) or known.get(_key(None, name)):
            return found
        hint = suggestion(name, [each.made.name for each in self._open_to(org, user)])
        raise PodyardError(
            Code.NOT_FOUND,
            f"{user or org} has no secret {name!r}.{hint} `podyard secret list` shows them, and "
            "`podyard secret set NAME` makes one.",
        )

    def _open_to(self, org: str, user: str | None) -> list[SecretRecord]:
        known = self._secrets.get(org, {}).values()
        return [each for each in known if each.made.shared or each.made.user == user]


def _key(owner: str | None, name: str) -> str:
    return f"{owner or ''}/{name}"


def _check_keeper(caller: Caller, secret: SecretRecord) -> None:
    if caller.role != "admin" and caller.user != secret.made.user:
        raise PodyardError(
            Code.FORBIDDEN,
            f"Only {secret.made.user}, who shared {secret.made.name!r}, or an admin may change it.",
        )


def _view(secret: SecretRecord) -> Secret:
    made = secret.made
    return Secret(
        made.name, list(made.variables), made.user, made.shared, to_datetime(secret.made_at)
    )
