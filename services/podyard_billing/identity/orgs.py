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


class Directory(Struct):
    orgs: dict[str, Members] = {}

    def apply(self, event: ev.OrgAdded | ev.UserAdded | ev.UserRemoved) -> None:
        members = self.orgs.setdefault(event.org, Members())
        if isinstance(event, ev.UserAdded):
            members.users[event.user] = User(event.role, event.public_key)
        elif isinstance(event, ev.UserRemoved) and event.user in members.users:
            members.revoked.append(members.users.pop(event.user).public_key)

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
        if existing is None:
            yield ev.UserAdded(request.org, request.user, request.role, request.public_key)
        elif existing != User(request.role, request.public_key):
            raise PodyardError(
                Code.ALREADY_EXISTS,
                f"{request.org} has a user {request.user!r} already. To give them a new role or "
                "new credentials, remove them first.",
            )

    def remove_user(self, request: RemoveUser) -> Iterator[ev.Event]:
        users = self.require(request.org).users
        if request.user not in users:
            hint = suggestion(request.user, users)
            raise PodyardError(Code.NOT_FOUND, f"{request.org} has no user {request.user!r}.{hint}")
        yield ev.UserRemoved(request.org, request.user)
