"""Networks, subnets and firewall rules. They are checked and recorded, and carry no packets."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network, ip_network
from itertools import count

from msgspec.structs import replace

from podyard.base.names import region_of
from podyard.config.fleet import Fleet
from podyard_capacity.compute.links import GLOBAL, digest, last
from podyard_capacity.compute.project import Project, broken
from podyard_capacity.compute.schema import (
    Firewall,
    Location,
    Network,
    NetworkProfile,
    ProfileType,
    Resource,
    Subnetwork,
    Traffic,
    invalid,
    required,
)

_ROCE_MACHINES = ("a3-ultragpu-", "a4-highgpu-")
_PROTOCOLS = ("tcp", "udp", "sctp", "icmp", "esp", "ah", "ipip", "all")
_WITH_PORTS = ("tcp", "udp", "sctp", "6", "17", "132")
_AUTOMATIC_RANGES = IPv4Network("10.128.0.0/9")


def is_a4x_max(machine: str) -> bool:
    return machine.startswith("a4x-maxgpu-")


def provided(project: Project) -> Iterator[tuple[str, Resource]]:
    """What every org has from the start, each with its scope."""
    default = Network(name="default", auto_create_subnetworks=True)
    yield GLOBAL, default
    yield from _subnet_in_each_region(project, default)
    for profile in _profiles(project.fleet):
        yield GLOBAL, profile


def _profiles(fleet: Fleet) -> Iterator[NetworkProfile]:
    for block in fleet.blocks:
        if is_a4x_max(block.machine):
            name, kind = f"{block.zone}-vpc-roce-metal", ProfileType("ROCE_METAL")
        elif block.machine.startswith(_ROCE_MACHINES):
            name, kind = f"{block.zone}-vpc-roce", ProfileType("ROCE")
        else:
            continue
        yield NetworkProfile(name=name, location=Location(block.zone), profile_type=kind)


def profile_of(project: Project, network: Network) -> NetworkProfile | None:
    link = network.network_profile
    return project.get(NetworkProfile, link) if link else None


def check_network(project: Project, network: Network) -> Network:
    if network.auto_create_subnetworks is None:
        raise required("autoCreateSubnetworks", "Without it, this would be a legacy network.")
    has_ula = network.enable_ula_internal_ipv6
    if network.network_profile:
        profile = project.follow(NetworkProfile, network.network_profile, "networkProfile")
        if network.auto_create_subnetworks:
            raise broken("An RDMA network has custom subnets", "Set the subnet mode to custom.")
        network = replace(network, network_profile=profile.self_link)
        has_ula |= profile.profile_type.rdma_subtype == "ROCE_METAL"
    if given := network.internal_ipv6_range:
        block = _range(given, "internalIpv6Range")
        if not has_ula or block.prefixlen != 48 or block[0] not in IPv6Network("fd20::/20"):
            raise invalid(
                "internalIpv6Range",
                f"{given!r}. It is a /48 in fd20::/20, and goes with enableUlaInternalIpv6, "
                "which cannot be turned off again.",
            )
    elif has_ula:
        prefix = 0xFD20 << 32 | int.from_bytes(digest(network.id)[:4]) >> 4
        network = replace(network, internal_ipv6_range=str(IPv6Network((prefix << 80, 48))))
    return network


def automatic_subnets(project: Project, network: Network) -> list[tuple[str, Subnetwork]]:
    """Those that are made with a network and deleted with it, each with its scope."""
    if network.auto_create_subnetworks:
        return list(_subnet_in_each_region(project, network))
    profile = profile_of(project, network)
    if profile is None or profile.profile_type.rdma_subtype != "ROCE_METAL":
        return []
    subnet = Subnetwork(
        name=f"default-subnet-1-{network.name}",
        network=network.self_link,
        stack_type="IPV6_ONLY",
        ipv6_access_type="INTERNAL",
        internal_ipv6_prefix=_free_prefix(network, []),
    )
    return [(f"regions/{region_of(profile.location.name)}", subnet)]


def is_automatic(project: Project, subnet: Subnetwork) -> bool:
    network = project.get(Network, subnet.network)
    if network.auto_create_subnetworks:
        return subnet.name == network.name
    return (network.network_profile or "").endswith("-roce-metal")


def _subnet_in_each_region(project: Project, network: Network) -> Iterator[tuple[str, Subnetwork]]:
    link = str(project.link(Network, GLOBAL, network.name))
    regions = sorted({block.region for block in project.fleet.blocks})
    for region, block in zip(regions, _AUTOMATIC_RANGES.subnets(new_prefix=20), strict=False):
        subnet = Subnetwork(name=network.name, network=link, ip_cidr_range=str(block))
        yield f"regions/{region}", subnet


def check_subnet(project: Project, subnet: Subnetwork) -> Subnetwork:
    network = project.follow(Network, subnet.network, "network")
    if subnet.self_link in project.documents:
        return subnet  # A patch changes only what is echoed.
    if profile := profile_of(project, network):
        if profile.profile_type.rdma_subtype == "ROCE_METAL":
            raise broken(
                "A RoCE network for bare metal has only its automatic subnet",
                f"Use default-subnet-1-{network.name}.",
            )
        if last(subnet.region or "") != region_of(profile.location.name):
            raise broken(
                "An RDMA network's subnets are in its network profile's region",
                f"{network.name} is in {profile.location.name}.",
            )
    others = [each for each in project.all(Subnetwork) if each.network == network.self_link]
    _check_ipv4(subnet, others)
    if subnet.stack_type == "IPV4_ONLY":
        if subnet.ipv6_access_type:
            raise invalid("ipv6AccessType", "An IPV4_ONLY subnet has none.")
    elif subnet.ipv6_access_type is None:
        raise required("ipv6AccessType", "A subnet with IPv6 is INTERNAL or EXTERNAL.")
    internal = subnet.ipv6_access_type == "INTERNAL"
    if internal and not network.internal_ipv6_range:
        raise invalid(
            "ipv6AccessType", f"INTERNAL needs enableUlaInternalIpv6 on the network {network.name}."
        )
    prefix = _free_prefix(network, others) if internal else None
    return replace(subnet, network=network.self_link, internal_ipv6_prefix=prefix)


def _check_ipv4(subnet: Subnetwork, others: list[Subnetwork]) -> None:
    if subnet.stack_type == "IPV6_ONLY":
        if subnet.ip_cidr_range:
            raise invalid("ipCidrRange", "An IPV6_ONLY subnet has no IPv4 range.")
        return
    if not subnet.ip_cidr_range:
        raise required("ipCidrRange", "A subnet with IPv4 needs a range, such as 10.0.0.0/24.")
    block = _range(subnet.ip_cidr_range, "ipCidrRange")
    if block.version != 4 or not 4 <= block.prefixlen <= 29:
        raise invalid("ipCidrRange", f"{block} is not an IPv4 range from /4 to /29.")
    for other in others:
        if other.ip_cidr_range and block.overlaps(ip_network(other.ip_cidr_range)):
            raise invalid("ipCidrRange", f"{block} overlaps {other.ip_cidr_range} of {other.name}.")


def _free_prefix(network: Network, subnets: list[Subnetwork]) -> str:
    first = int(IPv6Network(network.internal_ipv6_range).network_address)
    taken = {subnet.internal_ipv6_prefix for subnet in subnets}
    prefixes = (str(IPv6Network((first + (number << 64), 64))) for number in count())
    return next(prefix for prefix in prefixes if prefix not in taken)


def check_firewall(project: Project, rule: Firewall) -> Firewall:
    network = project.follow(Network, rule.network, "network")
    if bool(rule.allowed) == bool(rule.denied):
        raise invalid("allowed", "A firewall rule has either `allowed` or `denied`.")
    for at, traffic in enumerate(rule.allowed or rule.denied):
        _check_traffic(traffic, f"{'allowed' if rule.allowed else 'denied'}[{at}]")
    ranges = {"sourceRanges": rule.source_ranges, "destinationRanges": rule.destination_ranges}
    versions = {
        _range(text, f"{field}[{at}]", strict=False).version
        for field, texts in ranges.items()
        for at, text in enumerate(texts)
    }
    if len(versions) > 1:
        raise invalid("sourceRanges", "A firewall rule is for IPv4 or for IPv6, not for both.")
    return replace(rule, network=network.self_link)


def _check_traffic(traffic: Traffic, field: str) -> None:
    protocol = traffic.protocol.lower()
    if protocol not in _PROTOCOLS and protocol not in map(str, range(256)):
        raise invalid(
            f"{field}.IPProtocol",
            f"{protocol!r} is not one of {', '.join(_PROTOCOLS)}, or a number up to 255.",
        )
    if traffic.ports and protocol not in _WITH_PORTS:
        raise invalid(f"{field}.ports", f"The protocol {protocol} has no ports.")
    for ports in traffic.ports:
        ends = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", ports)
        if not (ends and int(ends[1]) <= int(ends[2] or ends[1]) <= 65535):
            raise invalid(f"{field}.ports", f"{ports!r} is not a port, or a range like 0-65535.")


def _range(text: str, field: str, strict: bool = True) -> IPv4Network | IPv6Network:
    try:
        return ip_network(text, strict)
    except ValueError as error:
        raise invalid(field, f"{error}.") from None
