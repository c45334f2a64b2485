"""`podyard compute networks`, `networks subnets`, `network-profiles` and `firewall-rules`."""

from dataclasses import dataclass

from cyclopts import App, Parameter

from podyard_cli.compute.collection import Collection, add_commands, field, location
from podyard_cli.compute.session import (
    COMMON,
    Columns,
    Common,
    Description,
    Document,
    bad_flag,
    commas,
    constant,
    create,
    given,
)
from podyard_cli.options import Whole

networks = App(name="networks", help="VPC networks. They are recorded, and carry no packets.")
subnets = networks.command(App(name="subnets", help="The subnets of networks."))
profiles = App(name="network-profiles", help="The kinds of RDMA network that each zone has.")
firewalls = App(name="firewall-rules", help="Firewall rules. They are recorded, not enforced.")
APPS = networks, profiles, firewalls


def _traffic(document: Document) -> str:
    action = "allowed" if "allowed" in document else "denied"
    rules = (
        f"{each['IPProtocol']}:{ports}".rstrip(":")
        for each in document[action]
        for ports in each.get("ports", [""])
    )
    return f"{action} {','.join(rules)}"


_NETWORK_COLUMNS: Columns = {
    "name": field("name"),
    "subnet mode": lambda each: "auto" if each["autoCreateSubnetworks"] else "custom",
    "mtu>": field("mtu"),
    "profile": field("networkProfile"),
}
_SUBNET_COLUMNS: Columns = {
    "name": field("name"),
    "region": location,
    "network": field("network"),
    "stack": field("stackType"),
    "range": lambda each: each.get("ipCidrRange") or each.get("internalIpv6Prefix"),
}
_PROFILE_COLUMNS: Columns = {
    "name": field("name"),
    "zone": field("location.name"),
    "type": field("profileType.rdmaSubtype"),
}
_FIREWALL_COLUMNS: Columns = {
    **{name: field(name) for name in ("name", "network", "direction")},
    "priority>": field("priority"),
    "traffic": _traffic,
    "sources": field("sourceRanges"),
}
add_commands(networks, Collection("networks", "networks", _NETWORK_COLUMNS))
add_commands(subnets, Collection("networks subnets", "subnetworks", _SUBNET_COLUMNS))
add_commands(firewalls, Collection("firewall-rules", "firewalls", _FIREWALL_COLUMNS))
add_commands(
    profiles, Collection("network-profiles", "networkProfiles", _PROFILE_COLUMNS), deletable=False
)


@networks.command(name="create")
async def create_network(
    name: str,
    /,
    *,
    subnet_mode: str = "auto",
    mtu: Whole | None = None,
    enable_ula_internal_ipv6: bool = False,
    internal_ipv6_range: str | None = None,
    network_profile: str | None = None,
    bgp_routing_mode: str | None = None,
    description: Description = None,
    common: Common = COMMON,
) -> None:
    """Make a network.

    Example: `podyard compute networks create hosts --subnet-mode=custom --mtu=8896`

    Parameters
    ----------
    subnet_mode
        `auto` makes a subnet in each region; with `custom`, you make them.
    mtu
        From 1300 to 8896 bytes. By default 1460.
    enable_ula_internal_ipv6
        Allow subnets with internal IPv6.
    internal_ipv6_range
        A /48 in fd20::/20. By default the yard picks one.
    network_profile
        Makes it an RDMA network, such as `us-central1-a-vpc-roce-metal`.
    bgp_routing_mode
        `regional` or `global`. Only recorded.
    """
    if constant(subnet_mode) not in ("AUTO", "CUSTOM"):
        raise bad_flag("--subnet-mode", f"Use auto or custom, not {subnet_mode!r}.")
    body = {
        "name": name,
        "description": description,
        "autoCreateSubnetworks": constant(subnet_mode) == "AUTO",
        "mtu": mtu,
        "enableUlaInternalIpv6": enable_ula_internal_ipv6,
        "internalIpv6Range": internal_ipv6_range,
        "networkProfile": network_profile,
        "routingConfig": {"routingMode": constant(bgp_routing_mode)},
    }
    await create(common, "global/networks", body)


@networks.command(name="update")
async def update_network(
    name: str,
    /,
    *,
    mtu: Whole | None = None,
    enable_ula_internal_ipv6: bool | None = None,
    common: Common = COMMON,
) -> None:
    """Change a network's MTU, or give it internal IPv6.

    Example: `podyard compute networks update hosts --mtu=8896`
    """
    patch = given(mtu=mtu, enableUlaInternalIpv6=enable_ula_internal_ipv6)
    async with common.session() as session:
        await session.save("Updated", "PATCH", f"global/networks/{name}", patch)


@subnets.command(name="create")
async def create_subnet(
    name: str,
    /,
    *,
    network: str,
    region: str,
    range: str | None = None,
    stack_type: str | None = None,
    ipv6_access_type: str | None = None,
    enable_private_ip_google_access: bool | None = None,
    description: Description = None,
    common: Common = COMMON,
) -> None:
    """Make a subnet.

    Example: `podyard compute networks subnets create hosts-0 --network=hosts --region=us-central1
    --range=10.0.0.0/24`

    Parameters
    ----------
    range
        Its IPv4 addresses. An IPV6_ONLY subnet has none.
    stack_type
        IPV4_ONLY (the default), IPV4_IPV6 or IPV6_ONLY.
    ipv6_access_type
        INTERNAL or EXTERNAL, for a subnet with IPv6.
    enable_private_ip_google_access
        Only recorded.
    """
    body = {
        "name": name,
        "description": description,
        "network": network,
        "ipCidrRange": range,
        "stackType": constant(stack_type),
        "ipv6AccessType": constant(ipv6_access_type),
        "privateIpGoogleAccess": enable_private_ip_google_access,
    }
    await create(common, f"regions/{region}/subnetworks", body)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _Rule:
    rules: str | None = None
    """PROTOCOL[:PORT[-PORT]], with commas between. A protocol may be a number."""
    allow: str | None = None
    """Short for `--action=ALLOW --rules`."""
    priority: Whole | None = None
    """From 0, the first, to 65535. By default 1000."""
    source_ranges: str | None = None
    """Address ranges, with commas between."""
    destination_ranges: str | None = None
    source_tags: str | None = None
    target_tags: str | None = None
    disabled: bool | None = None
    description: Description = None

    def fields(self, side: str) -> Document:
        """`side` is where its `--rules` go: `allowed` or `denied`."""
        if self.allow and self.rules:
            raise bad_flag("--allow", "It cannot go with --rules.")
        rules = [rule.partition(":") for rule in commas(self.allow or self.rules) or ()]
        traffic = [{"IPProtocol": name, "ports": commas(ports)} for name, _, ports in rules]
        return given(
            **{"allowed" if self.allow else side: traffic or None},
            priority=self.priority,
            sourceRanges=commas(self.source_ranges),
            destinationRanges=commas(self.destination_ranges),
            sourceTags=commas(self.source_tags),
            targetTags=commas(self.target_tags),
            disabled=self.disabled,
            description=self.description,
        )


_NO_RULE = _Rule()
_SIDES: dict[str | None, str] = {"ALLOW": "allowed", "DENY": "denied"}


@firewalls.command(name="create")
async def create_firewall(
    name: str,
    /,
    *,
    network: str = "default",
    action: str | None = None,
    direction: str | None = None,
    rule: _Rule = _NO_RULE,
    common: Common = COMMON,
) -> None:
    """Make a firewall rule.

    Example: `podyard compute firewall-rules create ssh --action=ALLOW --rules=tcp:22`

    Parameters
    ----------
    action
        ALLOW or DENY, for the traffic in `--rules`.
    direction
        INGRESS (the default) or EGRESS.
    """
    side = _SIDES.get(constant(action))
    if bool(rule.allow) == bool(side and rule.rules) or (rule.allow and action):
        raise bad_flag("--action", "Give ALLOW or DENY together with --rules, or else --allow.")
    body = {"name": name, "network": network, "direction": constant(direction)}
    await create(common, "global/firewalls", body | rule.fields(side or "allowed"))


@firewalls.command(name="update")
async def update_firewall(name: str, /, *, rule: _Rule = _NO_RULE, common: Common = COMMON) -> None:
    """Change a firewall rule.

    Example: `podyard compute firewall-rules update ssh --source-ranges=10.0.0.0/8`
    """
    path = f"global/firewalls/{name}"
    async with common.session() as session:
        side = "denied" if "denied" in await session.get(path) else "allowed"
        await session.save("Updated", "PATCH", path, rule.fields(side))
