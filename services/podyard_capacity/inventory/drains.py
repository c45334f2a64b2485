"""Taking hosts out of service, and putting them back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.units import Instant
from podyard.domain.core import Answer, Handler
from podyard.domain.roster import Roster
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.replies import HostList
from podyard.messages.requests import Hosts, Nothing
from podyard.messages.scheduling import Drain


class Drains:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {api.LIST_HOSTS: self.list_hosts, api.DRAIN: self.drain, api.RESUME: self.resume}

    def list_hosts(self, _: Caller, request: Nothing, now: Instant) -> HostList:
        return HostList(self._out_of_service())

    def drain(self, _: Caller, request: Drain, now: Instant) -> Answer[HostList]:
        """A drain by force stays one, so a second drain cannot spare what the first recalls."""
        hosts, roster = self._matching(request.patterns), self._roster
        reason, news = (request.reason or "").strip(), defaultdict[bool, list[str]](list)
        for host in hosts:
            force = request.force or roster.drained.get(host, False)
            has_new_reason = reason and reason != roster.drain_reasons.get(host)
            if force != roster.drained.get(host) or has_new_reason:
                news[force].append(host)
        for force, changed in news.items():
            yield ev.HostsDrained(tuple(changed), force, reason)
        return HostList({host: roster.why_drained(host) for host in hosts})

    def resume(self, _: Caller, request: Hosts, now: Instant) -> Answer[HostList]:
        out = self._out_of_service()
        resumed = {host: out[host] for host in self._matching(request.patterns) if host in out}
        if resumed:
            yield ev.HostsResumed(tuple(resumed))
        return HostList(resumed)

    def _out_of_service(self) -> dict[str, str]:
        """A host that the fleet no longer has is left out."""
        reasons = {host: self._roster.why_drained(host) for host in self._roster.drained}
        reasons |= self._roster.quarantined
        for host in self._roster.real:
            if trouble := self._roster.trouble(host):
                reasons[host] = f"{reasons.get(host, '')} {trouble}".lstrip()
        hosts = self._roster.require_fleet().host_names()
        return {host: reasons[host] for host in hosts if host in reasons}

    def _matching(self, patterns: Sequence[str]) -> list[str]:
        fleet, found = self._roster.require_fleet(), dict[str, None]()
        for glob in (part.strip() for pattern in patterns for part in pattern.split(",")):
            if not (hosts := self._roster.hosts.matching(glob)):
                block, blocks = glob.partition("/")[0], [each.name for each in fleet.blocks]
                hint = "" if block in blocks else suggestion(block, blocks)
                raise PodyardError(
                    Code.NOT_FOUND,
                    f"No host matches {glob!r}. A host is BLOCK/SUB-BLOCK/HOST.{hint}",
                )
            found |= dict.fromkeys(hosts)
        return list(found)
