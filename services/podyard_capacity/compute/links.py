"""A resource's address: `projects/ORG/SCOPE/COLLECTION/NAME`."""

import hashlib
import re
from dataclasses import dataclass

from podyard.base.names import region_of
from podyard_capacity.compute import schema

GLOBAL = "global"
FROM_THE_START = "1970-01-01T00:00:00.000+00:00"
"""When all that the yard provides was made."""

_LINK = re.compile(
    r"(?:https?://[^/]+/compute/\w+/|/)?(?:projects/([^/]+)/)?"
    r"(global|(?:regions?|zones)/[^/]+)/(\w+)/([^/]+)"
)


@dataclass(frozen=True)
class Kind:
    collection: str
    singular: str
    scopes: tuple[str, ...]
    mutable: frozenset[str] = frozenset()
    """The fields that a patch may change."""


def _fields(names: str) -> frozenset[str]:
    return frozenset(["description", *names.split()])


KINDS: dict[type[schema.Resource], Kind] = {
    schema.Network: Kind(
        "networks", "network", (GLOBAL,), _fields("mtu enableUlaInternalIpv6 routingConfig")
    ),
    schema.Subnetwork: Kind(
        "subnetworks",
        "subnetwork",
        ("regions",),
        _fields("privateIpGoogleAccess enableFlowLogs logConfig"),
    ),
    schema.Firewall: Kind(
        "firewalls",
        "firewall",
        (GLOBAL,),
        _fields(
            "allowed denied priority sourceRanges destinationRanges sourceTags targetTags "
            "sourceServiceAccounts targetServiceAccounts disabled logConfig"
        ),
    ),
    schema.NetworkProfile: Kind("networkProfiles", "networkProfile", (GLOBAL,)),
    schema.ResourcePolicy: Kind("resourcePolicies", "resourcePolicy", ("regions",)),
    schema.Template: Kind("instanceTemplates", "instanceTemplate", (GLOBAL, "regions")),
    schema.Manager: Kind(
        "instanceGroupManagers",
        "instanceGroupManager",
        ("zones", "regions"),
        _fields(
            "targetSize instanceTemplate versions resourcePolicies instanceFlexibilityPolicy "
            "baseInstanceName namedPorts updatePolicy listManagedInstancesResults"
        ),
    ),
}
TYPES = {kind.collection: resource for resource, kind in KINDS.items()}


@dataclass(frozen=True)
class Link:
    org: str
    scope: str
    """`global`, `regions/REGION` or `zones/ZONE`."""
    collection: str
    name: str

    @classmethod
    def parse(cls, text: str, org: str = "") -> "Link | None":
        """A URL or a path. Google's own guide writes `region/` for `regions/`, so both do."""
        if not (parts := _LINK.fullmatch(text)):
            return None
        scope = re.sub("^region/", "regions/", parts[2])
        return cls(parts[1] or org, scope, parts[3], parts[4])

    def __str__(self) -> str:
        return f"projects/{self.org}/{self.scope}/{self.collection}/{self.name}"

    @property
    def region(self) -> str | None:
        level, _, place = self.scope.partition("/")
        return region_of(place) if level == "zones" else place or None

    @property
    def zone(self) -> str | None:
        level, _, place = self.scope.partition("/")
        return place if level == "zones" else None


def last(link: str) -> str:
    return link.rpartition("/")[2]


def scope_fields(org: str, scope: str) -> dict[str, str]:
    """The `zone` or `region` of what lies in a scope."""
    level = scope.partition("/")[0]
    return {} if level == GLOBAL else {level.removesuffix("s"): f"projects/{org}/{scope}"}


def digest(*parts: object) -> bytes:
    """Stands in for entropy: ids and names come from what makes a thing unique."""
    return hashlib.sha256(repr(parts).encode()).digest()


def numeric_id(*parts: object) -> str:
    return str(int.from_bytes(digest(*parts)[:8]) >> 1)
