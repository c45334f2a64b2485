"""Who a user is, and the bearer token that says so over HTTP."""

from datetime import datetime

from podyard.messages.facts import Role
from podyard.messages.replies import Reply


class Identity(Reply, frozen=True):
    org: str
    """Empty for the operator."""
    user: str
    role: Role
    http_url: str


class Token(Identity, frozen=True):
    token: str
    expires_at: datetime
