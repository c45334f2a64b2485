"""The fields that each resource may have. Any other is refused by name.

Those marked as echoed are kept and shown, and change nothing in a simulated machine.
"""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from podyard.base.decoding import explain
from podyard.base.errors import Code, PodyardError

Document = dict[str, Any]
Text = Annotated[str, Meta(max_length=2048)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
StackType = Literal["IPV4_ONLY", "IPV4_IPV6", "IPV6_ONLY"]

_S = TypeVar("_S", bound="Part")
_COMPUTED = frozenset({"status", "currentActions", "instanceGroup", "subnetworks"})
"""Worked out at each reading, so dropped when a client sends back what it read."""
_USERS_TEXT = frozenset({"labels", "resourceManagerTags"})


class Part(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    pass


class Resource(Part, frozen=True, kw_only=True):
    name: Text
    description: Text | None = None
    # The yard sets these.
    kind: Text = ""
    id: Text = ""
    creation_timestamp: Text = ""
    self_link: Text = ""
    region: Text | None = None
    zone: Text | None = None
    fingerprint: Text | None = None


class RoutingConfig(Part, frozen=True):
    routing_mode: Literal["REGIONAL", "GLOBAL"] | None = None


class Network(Resource, frozen=True, kw_only=True):
    auto_create_subnetworks: bool | None = None
    mtu: Annotated[int, Meta(ge=1300, le=8896)] = 1460
    enable_ula_internal_ipv6: bool = False
    internal_ipv6_range: Text | None = None
    network_profile: Text | None = None
    routing_config: RoutingConfig | None = None  # Echoed.


class LogConfig(Part, frozen=True):
    enable: bool | None = None
    metadata: Text | None = None


class Subnetwork(Resource, frozen=True, kw_only=True):
    network: Text
    ip_cidr_range: Text | None = None
    stack_type: StackType = "IPV4_ONLY"
    ipv6_access_type: Literal["INTERNAL", "EXTERNAL"] | None = None
    internal_ipv6_prefix: Text | None = None
    # Echoed.
    purpose: Literal["PRIVATE"] | None = None
    private_ip_google_access: bool | None = None
    enable_flow_logs: bool | None = None
    log_config: LogConfig | None = None


class Traffic(Part, frozen=True):
    protocol: Text = field(name="IPProtocol")
    ports: tuple[Text, ...] = ()


class Firewall(Resource, frozen=True, kw_only=True):
    network: Text = "default"
    allowed: tuple[Traffic, ...] = ()
    denied: tuple[Traffic, ...] = ()
    direction: Literal["INGRESS", "EGRESS"] = "INGRESS"
    priority: Annotated[int, Meta(ge=0, le=65535)] = 1000
    source_ranges: tuple[Text, ...] = ()
    destination_ranges: tuple[Text, ...] = ()
    # Echoed.
    source_tags: tuple[Text, ...] = ()
    target_tags: tuple[Text, ...] = ()
    source_service_accounts: tuple[Text, ...] = ()
    target_service_accounts: tuple[Text, ...] = ()
    disabled: bool = False
    log_config: LogConfig | None = None


class Location(Part, frozen=True):
    name: str
    scope: str = "ZONE"


class ProfileType(Part, frozen=True):
    rdma_subtype: Literal["ROCE", "ROCE_METAL"]
    network_type: str = "RDMA"


class NetworkProfile(Resource, frozen=True, kw_only=True):
    location: Location
    profile_type: ProfileType


class WorkloadPolicy(Part, frozen=True):
    type: Literal["HIGH_THROUGHPUT"]
    accelerator_topology: Literal["1x72"] | None = None
    accelerator_topology_mode: Literal["AUTO_CONNECT"] | None = None
    max_topology_distance: Literal["SUBBLOCK", "BLOCK", "CLUSTER"] | None = None


class PlacementPolicy(Part, frozen=True):
    collocation: Literal["COLLOCATED"]
    gpu_topology: Literal["1x72"] | None = None
    max_distance: Annotated[int, Meta(ge=1, le=3)] | None = None


class ResourcePolicy(Resource, frozen=True, kw_only=True):
    workload_policy: WorkloadPolicy | None = None
    group_placement_policy: PlacementPolicy | None = None


class AccessConfig(Part, frozen=True):
    kind: Text | None = None
    name: Text | None = None
    type: Text | None = None
    network_tier: Text | None = None


class Interface(Part, frozen=True):
    network: Text | None = None
    subnetwork: Text | None = None
    nic_type: Literal["GVNIC", "IDPF", "MRDMA", "VIRTIO_NET"] | None = None
    stack_type: StackType | None = None
    # Echoed.
    kind: Text | None = None
    name: Text | None = None
    queue_count: Count | None = None
    access_configs: tuple[AccessConfig, ...] = ()
    ipv6_access_configs: tuple[AccessConfig, ...] = ()


class DiskParameters(Part, frozen=True):
    disk_size_gb: Count | Annotated[str, Meta(pattern=r"^[0-9]{1,9}\Z")] | None = None
    disk_type: Text | None = None
    disk_name: Text | None = None
    source_image: Text | None = None
    labels: dict[Text, Text] | None = None


class Disk(Part, frozen=True):
    kind: Text | None = None
    boot: bool | None = None
    auto_delete: bool | None = None
    index: Count | None = None
    device_name: Text | None = None
    interface: Text | None = None
    mode: Text | None = None
    type: Text | None = None
    initialize_params: DiskParameters | None = None


class ServiceAccount(Part, frozen=True):
    email: Text | None = None
    scopes: tuple[Text, ...] = ()


class Item(Part, frozen=True):
    key: Text
    value: str | None = None


class Metadata(Part, frozen=True):
    kind: Text | None = None
    fingerprint: Text | None = None
    items: tuple[Item, ...] = ()


class Tags(Part, frozen=True):
    fingerprint: Text | None = None
    items: tuple[Text, ...] = ()


class Shielding(Part, frozen=True):
    enable_secure_boot: bool | None = None
    enable_vtpm: bool | None = None
    enable_integrity_monitoring: bool | None = None


class Affinity(Part, frozen=True):
    consume_reservation_type: Literal[
        "ANY_RESERVATION", "NO_RESERVATION", "SPECIFIC_RESERVATION"
    ] = "ANY_RESERVATION"
    key: Literal["compute.googleapis.com/reservation-name"] | None = None
    values: tuple[Text, ...] = ()


class Scheduling(Part, frozen=True):
    provisioning_model: Literal["STANDARD", "SPOT", "FLEX_START", "RESERVATION_BOUND"] = "STANDARD"
    preemptible: bool = False
    # Echoed: a group recreates its instances whatever these say.
    instance_termination_action: Literal["DELETE", "STOP"] | None = None
    on_host_maintenance: Literal["TERMINATE", "MIGRATE"] | None = None
    automatic_restart: bool | None = None


class Properties(Part, frozen=True):
    machine_type: Text
    network_interfaces: Annotated[tuple[Interface, ...], Meta(max_length=16)] = ()
    reservation_affinity: Affinity = Affinity()
    scheduling: Scheduling = Scheduling()
    resource_policies: Annotated[tuple[Text, ...], Meta(max_length=1)] = ()
    # Echoed.
    description: Text | None = None
    disks: tuple[Disk, ...] = ()
    service_accounts: tuple[ServiceAccount, ...] = ()
    metadata: Metadata | None = None
    labels: dict[Text, Text] | None = None
    resource_manager_tags: dict[Text, Text] | None = None
    tags: Tags | None = None
    can_ip_forward: bool | None = None
    min_cpu_platform: Text | None = None
    shielded_instance_config: Shielding | None = None


class Template(Resource, frozen=True, kw_only=True):
    properties: Properties


class Version(Part, frozen=True):
    instance_template: Text
    name: Text | None = None


class GroupPolicies(Part, frozen=True):
    workload_policy: Text | None = None


class ZoneChoice(Part, frozen=True):
    zone: Text


class Distribution(Part, frozen=True):
    zones: tuple[ZoneChoice, ...] = ()
    target_shape: Literal["EVEN", "ANY", "ANY_SINGLE_ZONE"] | None = None


class SizePolicy(Part, frozen=True):
    mode: Literal["INDIVIDUAL"] | None = None


class NamedPort(Part, frozen=True):
    name: Text
    port: Annotated[int, Meta(ge=1, le=65535)]


class UpdatePolicy(Part, frozen=True):
    type: Literal["OPPORTUNISTIC"] | None = None
    instance_redistribution_type: Literal["NONE"] | None = None


class Manager(Resource, frozen=True, kw_only=True):
    """A managed instance group."""

    target_size: Count
    instance_template: Text = ""
    versions: Annotated[tuple[Version, ...], Meta(max_length=1)] = ()
    base_instance_name: Text = ""
    resource_policies: GroupPolicies = GroupPolicies()
    distribution_policy: Distribution | None = None
    instance_flexibility_policy: Any = None
    """Never saved. It is read so that its refusal can name the rule."""
    # Echoed.
    target_size_policy: SizePolicy | None = None
    update_policy: UpdatePolicy | None = None
    named_ports: tuple[NamedPort, ...] = ()
    list_managed_instances_results: Literal["PAGELESS", "PAGINATED"] | None = None


class InstanceNames(Part, frozen=True):
    instances: tuple[Text, ...]
    skip_instances_on_validation_error: bool = False


class InstanceChoice(Part, frozen=True):
    instance_state: Literal["ALL", "RUNNING"] = "ALL"


def read(body: Document, kind: type[_S]) -> _S:
    """As in Google's JSON, a number may come as a string, and an empty field is an absent one."""
    given = _pruned({name: value for name, value in body.items() if name not in _COMPUTED})
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        place, problem = explain(error, kind)
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in place)
    if missing := re.fullmatch(r"The field '(.*)' is missing\.", problem):
        raise required(f"{path}.{missing[1]}".lstrip("."))
    if problem.startswith("Unknown field"):
        hint = re.search(r" Did you mean .*|$", problem)
        raise unmodelled(f"the field 'resource{path}'", hint[0] if hint else "")
    raise invalid(path.lstrip("."), problem)


def write(part: Part) -> Document:
    document: Document = _pruned(msgspec.to_builtins(part))
    return document


def _pruned(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_pruned(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    parts = ((k, v if k in _USERS_TEXT else _pruned(v)) for k, v in value.items())
    return {name: inner for name, inner in parts if inner not in (None, [], {})}


def required(path: str, why: str = "") -> PodyardError:
    message = f"Required field 'resource.{path}' not specified. {why}"
    return PodyardError(Code.BAD_REQUEST, message.rstrip())


def invalid(path: str, problem: str) -> PodyardError:
    return PodyardError(Code.BAD_REQUEST, f"Invalid value for field 'resource.{path}': {problem}")


def bad_parameter(name: str, value: str, advice: str) -> PodyardError:
    return PodyardError(
        Code.BAD_REQUEST, f"Invalid value for field '{name}': {value[:200]!r}. {advice}"
    )


def unmodelled(what: str, advice: str = "") -> PodyardError:
    return PodyardError(
        Code.BAD_REQUEST, f"Podyard does not model {what}, and to ignore it would mislead.{advice}"
    )
