"""Orgs and their users."""

from collections.abc import Iterator

from msgspec import Struct

from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.names import check_name
from podyard.messages import events as ev
from podyard.messages.facts import Role
from podyard.messages.quotas import DEFAULT_USER
from podyard.messages.requests import AddUser, RemoveUser


class User(Struct, frozen=True):
    role: Role
    public_key: str


class Members(Struct):
    users: dict[str, User] = {}
    revoked: list[str] = []
    """The public keys of removed users, which the bus must refuse for ever."""
    ever_removed: set[str] = set()
    """Jobs and files go by their owner's name, so none of these is given to somebody new."""


class Directory(Struct):
    orgs: dict[str, Members] = {}

    def apply(self, event: ev.OrgAdded | ev.UserAdded | ev.UserRemoved) -> None:
        members = self.orgs.setdefault(event.org, Members())
        if isinstance(event, ev.UserAdded):
            members.users[event.user] = User(event.role, event.public_key)
        elif isinstance(event, ev.UserRemoved) and event.user in members.users:
            members.revoked.append(members.users.pop(event.user).public_key)
            members.ever_removed.add(event.user)

    def require(self, org: str) -> Members:
        if org not in self.orgs:
            raise PodyardError(
                Code.NOT_FOUND, f"There is no org {org!r}.{suggestion(org, self.orgs)}"
            )
        return self.orgs[org]

    def add_org(self, request: AddUser) -> Iterator[ev.Event]:
        """An org and its first user. Asking again with the same key changes nothing."""
        check_name(request.org, "an org")
        check_name(request.user, "a user")
        if request.org not in self.orgs:
            yield ev.OrgAdded(request.org)
            yield from self.add_user(request)
        elif self.orgs[request.org].users.get(request.user) != User(
            request.role, request.public_key
        ):
            raise PodyardError(Code.ALREADY_EXISTS, f"The org {request.org!r} exists already.")

    def add_user(self, request: AddUser) -> Iterator[ev.Event]:
        existing = self.require(request.org).users.get(check_name(request.user, "a user"))
        if existing is None and request.user == DEFAULT_USER:
            raise PodyardError(
                Code.BAD_REQUEST,
                f"In quotas, {DEFAULT_USER!r} means everyone. Choose another name.",
            )
        if existing is None and request.user in self.orgs[request.org].ever_removed:
            raise PodyardError(
                Code.ALREADY_EXISTS,
                f"{request.org} once had a user {request.user!r}, whose jobs and their variables "
                f"would pass to the new one. Choose another name. If it is the same person, run "
                f"`podyard admin user renew {request.org} {request.user} --role {request.role}`.",
            )
        if existing is None:
            yield ev.UserAdded(request.org, request.user, request.role, request.public_key)
        elif existing != User(request.role, request.public_key):
            raise PodyardError(
                Code.ALREADY_EXISTS,
                f"{request.org} has a user {request.user!r} already. To give them a new role or "
                "new credentials, use `podyard admin user renew`.",
            )

    def renew_user(self, request: AddUser) -> Iterator[ev.Event]:
        """A new key, and perhaps a new role, for somebody who is or was a user."""
        members = self.require(request.org)
        existing = members.users.get(request.user)
        if existing is None and request.user not in members.ever_removed:
            raise _no_such_user(request.org, request.user, members)
        if existing and existing.public_key == request.public_key:
            if existing.role != request.role:
                raise PodyardError(Code.ALREADY_EXISTS, "A renewal was cut short. Try again.")
            return
        if existing:
            yield ev.UserRemoved(request.org, request.user, renewed=True)
        yield ev.UserAdded(request.org, request.user, request.role, request.public_key)

    def remove_user(self, request: RemoveUser) -> Iterator[ev.Event]:
        if request.user not in (members := self.require(request.org)).users:
            raise _no_such_user(request.org, request.user, members)
        yield ev.UserRemoved(request.org, request.user)


def _no_such_user(org: str, user: str, members: Members) -> PodyardError:
    hint = suggestion(user, members.users)
    return PodyardError(Code.NOT_FOUND, f"{org} has no user {user!r}.{hint}")
