"""All that the gateway folds: who may come in over HTTP, and what the fleet is."""

import msgspec

from podyard.base.units import Instant
from podyard.domain.core import Core, CoreState
from podyard.messages import events as ev
from podyard_gateway.http.tokens import Users


class GatewayState(CoreState):
    users: Users = msgspec.field(default_factory=Users)


class Gateway(Core[GatewayState]):
    state_type = GatewayState
    only_reads = True
    ignores = frozenset(
        kind
        for kind in ev.EVENT_TYPES
        if issubclass(kind, ev.JobEvent) and kind is not ev.AttemptRejected  # It quarantines hosts.
    )

    def apply(self, event: ev.Event, at: Instant) -> None:
        self.state.roster.apply(event)
        if isinstance(event, ev.UserAdded | ev.UserRemoved):
            self.state.users.apply(event)
