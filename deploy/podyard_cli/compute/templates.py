"""`podyard compute resource-policies` and `instance-templates`."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import App, Parameter

from podyard.base.errors import either
from podyard.base.units import MIB, parse_size
from podyard_cli.compute.collection import (
    ANYWHERE,
    Collection,
    Place,
    add_commands,
    field,
    location,
)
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
    dig,
)
from podyard_cli.options import Whole, pairs

policies = App(name="resource-policies", help="Workload and placement policies.")
templates = App(name="instance-templates", help="What a group's instances are made from.")
APPS = policies, templates

_create_policy = policies.command(App(name="create", help="Make a policy."))
_update_policy = policies.command(App(name="update", help="A policy cannot be updated."))

_POLICY_COLUMNS: Columns = {
    "name": field("name"),
    "region": location,
    "kind": lambda each: "workload" if "workloadPolicy" in each else "placement",
    "topology": field("workloadPolicy.acceleratorTopology"),
}
_TEMPLATE_COLUMNS: Columns = {
    "name": field("name"),
    "location": location,
    "machine type": field("properties.machineType"),
    "nics>": lambda each: len(dig(each, "properties.networkInterfaces")),
    "reservation": field("properties.reservationAffinity.values"),
}
_POLICIES = Collection("resource-policies", "resourcePolicies", _POLICY_COLUMNS)
add_commands(policies, _POLICIES)
add_commands(templates, Collection("instance-templates", "instanceTemplates", _TEMPLATE_COLUMNS))

_AFFINITIES: dict[str | None, str] = {
    "ANY": "ANY_RESERVATION",
    "NONE": "NO_RESERVATION",
    "SPECIFIC": "SPECIFIC_RESERVATION",
}
_INTERFACE_KEYS = {
    "network": "network",
    "subnet": "subnetwork",
    "nic-type": "nicType",
    "stack-type": "stackType",
    "queue-count": "queueCount",
}


@_create_policy.command(name="workload-policy")
async def create_workload_policy(
    name: str,
    /,
    *,
    type: str,
    region: str,
    accelerator_topology: str | None = None,
    max_topology_distance: str | None = None,
    description: Description = None,
    common: Common = COMMON,
) -> None:
    """Make a policy that keeps a group's instances close together.

    Example: `podyard compute resource-policies create workload-policy domain
    --type=high-throughput --accelerator-topology=1x72 --region=us-central1`

    Parameters
    ----------
    type
        `high-throughput`.
    accelerator_topology
        `1x72` gives each group a sub-block of its own, and at most 18 instances.
    max_topology_distance
        Keep each group in one `subblock`, `block` or `cluster`.
    """
    policy = {
        "type": constant(type),
        "acceleratorTopology": accelerator_topology,
        "maxTopologyDistance": constant(max_topology_distance),
    }
    body = {"name": name, "description": description, "workloadPolicy": policy}
    await create(common, f"regions/{region}/resourcePolicies", body)


@_create_policy.command(name="group-placement")
async def create_placement_policy(
    name: str,
    /,
    *,
    collocation: str,
    region: str,
    gpu_topology: str | None = None,
    max_distance: Whole | None = None,
    description: Description = None,
    common: Common = COMMON,
) -> None:
    """Make a placement policy, for a template.

    Example: `podyard compute resource-policies create group-placement near
    --collocation=collocated --region=us-central1`

    Parameters
    ----------
    collocation
        `collocated`.
    gpu_topology
        `1x72` keeps a group in one sub-block.
    max_distance
        1 keeps a group in one sub-block, 2 (the default) in a block, and 3 in a zone.
    """
    policy = {
        "collocation": constant(collocation),
        "gpuTopology": gpu_topology,
        "maxDistance": max_distance,
    }
    body = {"name": name, "description": description, "groupPlacementPolicy": policy}
    await create(common, f"regions/{region}/resourcePolicies", body)


@_update_policy.command(name="workload-policy")
async def update_workload_policy(
    name: str,
    /,
    *,
    type: str | None = None,
    accelerator_topology: str | None = None,
    place: Place = ANYWHERE,
    common: Common = COMMON,
) -> None:
    """Ask to change a workload policy, which the yard refuses as Google does.

    Example: `podyard compute resource-policies update workload-policy domain`
    """
    patch = {"type": constant(type), "acceleratorTopology": accelerator_topology}
    async with common.session() as session:
        path = await _POLICIES.locate(session, name, place)
        await session.save("Updated", "PATCH", path, {"workloadPolicy": patch})


@Parameter(name="*", group="Only recorded")
@dataclass(frozen=True, kw_only=True)
class _Recorded:
    image: str | None = None
    image_family: str | None = None
    image_project: str | None = None
    boot_disk_type: str | None = None
    boot_disk_size: str | None = None
    scopes: str | None = None
    service_account: str | None = None
    labels: str | None = None
    tags: str | None = None
    metadata: str | None = None
    instance_termination_action: str | None = None
    maintenance_policy: str | None = None
    restart_on_failure: Annotated[bool | None, Parameter(negative="--no-restart-on-failure")] = None

    def properties(self) -> Document:
        scopes = [
            scope if "/" in scope else f"https://www.googleapis.com/auth/{scope}"
            for scope in commas(self.scopes) or ()
        ]
        account = {"email": self.service_account or "default", "scopes": scopes}
        items = [{"key": k, "value": v} for k, v in pairs(commas(self.metadata)).items()]
        return {
            "disks": [{"boot": True, "autoDelete": True, "initializeParams": self._disk()}],
            "serviceAccounts": [account] if scopes or self.service_account else None,
            "labels": pairs(commas(self.labels)),
            "tags": {"items": commas(self.tags)},
            "metadata": {"items": items},
        }

    def scheduling(self) -> Document:
        return {
            "instanceTerminationAction": constant(self.instance_termination_action),
            "onHostMaintenance": constant(self.maintenance_policy),
            "automaticRestart": self.restart_on_failure,
        }

    def _disk(self) -> Document:
        image = f"family/{self.image_family}" if self.image_family else self.image
        project = f"projects/{self.image_project}/" if self.image_project else ""
        size_gb = None
        if size := self.boot_disk_size:  # To Compute Engine, a GB is a GiB.
            binary = size.upper().removesuffix("B").removesuffix("I")
            size_gb = -(-parse_size(binary, bare="g") // (1024 * MIB))
        return {
            "sourceImage": image and f"{project}global/images/{image}",
            "diskType": self.boot_disk_type,
            "diskSizeGb": size_gb,
        }


_NOTHING_RECORDED = _Recorded()


@templates.command(name="create")
async def create_template(
    name: str,
    /,
    *,
    machine_type: str,
    instance_template_region: str | None = None,
    network_interface: list[str] | None = None,
    network: str | None = None,
    subnet: str | None = None,
    region: str | None = None,
    reservation_affinity: str = "any",
    reservation: str | None = None,
    provisioning_model: str | None = None,
    resource_policies: str | None = None,
    description: Description = None,
    recorded: _Recorded = _NOTHING_RECORDED,
    common: Common = COMMON,
) -> None:
    """Make an instance template.

    Example: `podyard compute instance-templates create quick --machine-type=a4x-maxgpu-4g-metal
    --network-interface=nic-type=IDPF --reservation-affinity=specific --reservation=demo-a4x
    --provisioning-model=RESERVATION_BOUND`

    Parameters
    ----------
    machine_type
        One that the fleet has, such as `a4x-maxgpu-4g-metal` or `g6.xlarge`.
    instance_template_region
        Makes it regional. Without this it is global.
    network_interface
        KEY=VALUE with commas between: network, subnet, nic-type, stack-type, queue-count and
        no-address. Repeat it for each interface.
    network
        That of its only interface. By default `default`.
    subnet
        That of its only interface.
    region
        The region of a global template's subnets.
    reservation_affinity
        `specific` to use `--reservation`. With `any` or `none`, instances are paid from credit.
    reservation
        `NAME`, then optionally `/reservationBlocks/BLOCK`, then `/reservationSubBlocks/SUB-BLOCK`.
        Put `projects/OWNER/reservations/` before one that is shared with you.
    provisioning_model
        STANDARD (the default) or RESERVATION_BOUND.
    resource_policies
        A placement policy.
    """
    if (affinity := _AFFINITIES.get(constant(reservation_affinity))) is None:
        raise bad_flag("--reservation-affinity", "Use any, none or specific.")
    if network_interface and (network or subnet):
        raise bad_flag("--network-interface", "It cannot go with --network or --subnet.")
    interfaces = [_interface(text) for text in network_interface or ()]
    interfaces = interfaces or [{"network": network, "subnetwork": subnet}]
    for interface in interfaces:
        if region and "/" not in (interface.get("subnetwork") or "/"):
            interface["subnetwork"] = f"regions/{region}/subnetworks/{interface['subnetwork']}"
    properties = recorded.properties() | {
        "machineType": machine_type,
        "networkInterfaces": interfaces,
        "reservationAffinity": {
            "consumeReservationType": affinity,
            "key": reservation and "compute.googleapis.com/reservation-name",
            "values": commas(reservation),
        },
        "scheduling": recorded.scheduling() | {"provisioningModel": constant(provisioning_model)},
        "resourcePolicies": commas(resource_policies),
    }
    scope = f"regions/{instance_template_region}" if instance_template_region else "global"
    body = {"name": name, "description": description, "properties": properties}
    await create(common, f"{scope}/instanceTemplates", body)


def _interface(text: str) -> Document:
    interface = {}
    for key, _, value in (part.partition("=") for part in commas(text) or ()):
        if key == "no-address":  # No instance has one.
            continue
        if key not in _INTERFACE_KEYS or not value:
            known = either([*(f"{each}=" for each in _INTERFACE_KEYS), "no-address"])
            raise bad_flag("--network-interface", f"Podyard takes {known}, not {key!r} as given.")
        interface[_INTERFACE_KEYS[key]] = constant(value) if key.endswith("-type") else value
    return interface
