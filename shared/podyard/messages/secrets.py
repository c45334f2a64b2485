"""Secrets: named sets of variables, whose values no reply to a tenant ever holds."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from podyard.messages.api import Endpoint
from podyard.messages.replies import Done, Reply
from podyard.messages.requests import Nothing
from podyard.messages.tasks import Strict

_Text = Annotated[str, Meta(max_length=255)]


class SetSecret(Strict, frozen=True):
    name: _Text
    variables: Annotated[dict[_Text, str], Meta(min_length=1, max_length=100)]
    shared: bool = False


class RemoveSecret(Strict, frozen=True):
    name: _Text
    shared: bool = False
    """The org's, though the asker has one of their own by that name."""


class Secret(Reply, frozen=True):
    name: str
    variables: list[str]
    user: str
    shared: bool
    set_at: datetime


class Secrets(Reply, frozen=True):
    secrets: list[Secret]


SET = Endpoint("secrets.set", SetSecret, Secret, "member")
LIST = Endpoint("secrets.list", Nothing, Secrets, "viewer")
REMOVE = Endpoint("secrets.remove", RemoveSecret, Done, "member")
