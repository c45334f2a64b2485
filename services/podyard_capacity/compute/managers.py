"""The rules of a managed instance group, and where they let its instances go."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError, either
from podyard.base.names import region_of
from podyard.config.fleet import Block
from podyard_capacity.compute import reservations
from podyard_capacity.compute.links import last
from podyard_capacity.compute.networks import is_a4x_max
from podyard_capacity.compute.project import Project, broken, check_name
from podyard_capacity.compute.schema import (
    Distribution,
    GroupPolicies,
    Manager,
    Properties,
    ResourcePolicy,
    Template,
    Version,
    WorkloadPolicy,
    ZoneChoice,
    invalid,
    required,
    unmodelled,
)
from podyard_capacity.compute.templates import rdma_zone

MAX_SIZE = 1000
DOMAIN_SIZE = 18
"""The instances in a 1x72 topology: 72 GPUs, four to a host."""

Level = Literal["sub-block", "block", "zone"]
_LEVELS: dict[object, Level] = {"SUBBLOCK": "sub-block", "BLOCK": "block", "CLUSTER": "zone"}
_DISTANCES: dict[object, Level] = {1: "sub-block", 3: "zone"}


@dataclass(frozen=True)
class Plan:
    """Where a group's instances may go."""

    blocks: list[Block]
    sub_block: int | None
    within: Level | None
    """They all go in one of these."""
    alone: bool
    """No other such group may have the same sub-block."""
    even: bool
    """They are dealt evenly to the zones."""

    def places(self) -> dict[str, tuple[str, ...]]:
        """Each sub-block, block or zone that it may choose from, with the globs of its hosts."""
        if self.within == "sub-block":
            names = (
                f"{block.name}/{number}"
                for block in self.blocks
                for number in range(block.sub_blocks)
                if self.sub_block in (None, number)
            )
            return {name: (name,) for name in names}
        if self.within == "block":
            return {block.name: (block.name,) for block in self.blocks}
        zones = dict.fromkeys(block.zone for block in self.blocks)
        return {zone: tuple(b.name for b in self.blocks if b.zone == zone) for zone in zones}


def check_manager(project: Project, manager: Manager) -> Manager:
    for other in project.all(Manager):
        if other.name == manager.name and other.self_link != manager.self_link:
            raise PodyardError(
                Code.ALREADY_EXISTS,
                f"The resource '{other.self_link}' already exists. Jobs find a group by its name "
                "alone, so no two groups of an org share one.",
            )
    base = manager.base_instance_name or manager.name[:58].rstrip("-")
    check_name(base, "baseInstanceName", most=58)
    version = manager.versions[0] if manager.versions else Version(manager.instance_template)
    if not version.instance_template:
        raise required("instanceTemplate")
    template = project.follow(Template, version.instance_template, "instanceTemplate")
    manager = replace(
        manager,
        base_instance_name=base,
        instance_template=template.self_link,
        versions=(replace(version, instance_template=template.self_link),),
        resource_policies=GroupPolicies(_check_policy(project, manager, template)),
    )
    _check_regions(manager, template)
    if manager.instance_flexibility_policy is not None:
        if is_a4x_max(template.properties.machine_type):
            raise broken("A4X Max takes no instance flexibility", "Drop instanceFlexibilityPolicy.")
        raise unmodelled("the field 'resource.instanceFlexibilityPolicy'")
    check_size(project, manager)
    return _with_distribution(project, manager, plan(project, manager))


def check_size(project: Project, manager: Manager) -> None:
    workload = workload_of(project, manager)
    if workload and workload.accelerator_topology and manager.target_size > DOMAIN_SIZE:
        raise broken(
            f"A group with the topology 1x72 has at most {DOMAIN_SIZE} instances",
            f"{manager.target_size} would not fit one sub-block. Make a group for each NVLink "
            "domain; they can share the workload policy.",
        )
    if manager.target_size > MAX_SIZE:
        raise invalid("targetSize", f"A group has at most {MAX_SIZE} instances.")


def check_change(project: Project, old: Manager, new: Manager) -> None:
    """What may not change while a group has instances."""
    remedy = f"Resize {old.name} to zero, and wait until it is stable."
    if old.resource_policies != new.resource_policies:
        raise broken("A group's workload policy can change only while it has no instances", remedy)
    if old.instance_template != new.instance_template and plan(project, old) != plan(project, new):
        raise broken(
            "A group's machine type, reservation and zones can change only while it has no "
            "instances",
            remedy,
        )


def refuse_resize_request(project: Project, manager: Manager) -> PodyardError:
    advice = "Set the group's target size instead."
    if is_a4x_max(properties_of(project, manager).machine_type):
        return broken("A4X Max takes no resize request", advice)
    return unmodelled("a resize request", f" {advice}")


def properties_of(project: Project, manager: Manager) -> Properties:
    return project.get(Template, manager.instance_template).properties


def workload_of(project: Project, manager: Manager) -> WorkloadPolicy | None:
    link = manager.resource_policies.workload_policy
    return project.get(ResourcePolicy, link).workload_policy if link else None


def plan(project: Project, manager: Manager) -> Plan:
    """It is refused if no host could ever do, which a new fleet file can bring about too."""
    properties, workload = properties_of(project, manager), workload_of(project, manager)
    machine, zones = properties.machine_type, _zones(project, manager, properties)
    named = properties.reservation_affinity.values
    usable = reservations.Reserved([b for b in project.fleet.blocks if not b.reservation])
    if named:
        usable = reservations.resolve(project.fleet, project.org, named[0])
    having = [block for block in usable.blocks if block.machine == machine]
    blocks = sorted((block for block in having if block.zone in zones), key=lambda b: b.order)
    if not blocks:
        source = f"The reservation {named[0]}" if named else "Outside reservations, this yard"
        elsewhere = sorted({block.zone for block in having})
        hint = f" It has some in {either(elsewhere)}." if elsewhere else ""
        raise PodyardError(Code.NEVER_FITS, f"{source} has no {machine} in {either(zones)}.{hint}")

    shape = manager.distribution_policy.target_shape if manager.distribution_policy else None
    alone = bool(workload and workload.accelerator_topology)
    levels: set[Level | None] = {
        "sub-block" if alone or usable.sub_block is not None else None,
        _LEVELS.get(workload and workload.max_topology_distance),
        _placement_level(project, properties),
        "block" if named else None,
        "zone" if shape == "ANY_SINGLE_ZONE" else None,
    }
    within = next((level for level in _LEVELS.values() if level in levels), None)
    return Plan(blocks, usable.sub_block, within, alone, even=not within and shape != "ANY")


def _placement_level(project: Project, properties: Properties) -> Level | None:
    for link in properties.resource_policies:
        if placement := project.get(ResourcePolicy, link).group_placement_policy:
            distance = 1 if placement.gpu_topology else placement.max_distance
            return _DISTANCES.get(distance, "block")
    return None


def _zones(project: Project, manager: Manager, properties: Properties) -> list[str]:
    chosen = _chosen_zones(manager)
    if rdma := rdma_zone(project, properties):
        if chosen not in ([], [rdma]) or region_of(rdma) != _region(manager):
            others = [zone for zone in chosen if zone != rdma] or [_region(manager)]
            raise broken(
                "A group with RDMA stays in its network profile's zone",
                f"That is {rdma}, not {either(others)}.",
            )
        return [rdma]
    return chosen or sorted({b.zone for b in project.fleet.blocks if b.region == _region(manager)})


def _chosen_zones(manager: Manager) -> list[str]:
    if manager.zone:
        if manager.distribution_policy:
            raise invalid("distributionPolicy", "Only a regional group has one.")
        return [last(manager.zone)]
    choices = manager.distribution_policy.zones if manager.distribution_policy else ()
    zones = sorted({last(choice.zone) for choice in choices})
    for zone in zones:
        if region_of(zone) != _region(manager):
            raise invalid("distributionPolicy.zones", f"{zone} is not in {_region(manager)}.")
    return zones


def _with_distribution(project: Project, manager: Manager, planned: Plan) -> Manager:
    """A regional group says in which zones it may be, and how it is spread over them."""
    if manager.zone:
        return manager
    zones = sorted({block.zone for block in planned.blocks})
    for zone in _chosen_zones(manager):
        project.check_scope(f"zones/{zone}")
        if zone not in zones:
            raise invalid("distributionPolicy.zones", f"{zone} has no host for this template.")
    shape = manager.distribution_policy.target_shape if manager.distribution_policy else None
    if shape == "EVEN" and planned.within and len(zones) > 1:
        raise invalid(
            "distributionPolicy.targetShape",
            f"This group stays in one {planned.within}, so it cannot be spread evenly over zones.",
        )
    choices = tuple(ZoneChoice(f"projects/{project.org}/zones/{zone}") for zone in zones)
    shape = shape or ("ANY_SINGLE_ZONE" if planned.within else "EVEN")
    return replace(manager, distribution_policy=Distribution(choices, shape))


def _check_policy(project: Project, manager: Manager, template: Template) -> str | None:
    if not (text := manager.resource_policies.workload_policy):
        return None
    field, region = "resourcePolicies.workloadPolicy", _region(manager)
    policy = project.follow(ResourcePolicy, text, field, f"regions/{region}")
    if policy.workload_policy is None:
        raise invalid(field, f"{policy.name} is a placement policy, which goes on a template.")
    if (found := last(policy.region or "")) != region:
        raise broken(
            "A group is in its workload policy's region",
            f"{policy.name} is in {found}, and {manager.name} would be in {region}.",
        )
    if placement := template.properties.resource_policies:
        raise broken(
            "A template with a placement policy cannot go with a workload policy",
            f"{template.name} has {last(placement[0])}.",
        )
    machine = template.properties.machine_type
    if policy.workload_policy.accelerator_topology and not is_a4x_max(machine):
        raise broken("The topology 1x72 is for A4X Max", f"{template.name} is for {machine}.")
    return policy.self_link


def _check_regions(manager: Manager, template: Template) -> None:
    properties, region = template.properties, _region(manager)
    subnets = (interface.subnetwork for interface in properties.network_interfaces)
    for link in (template.self_link, *subnets, *properties.resource_policies):
        if link and link.split("/")[2] == "regions" and link.split("/")[3] != region:
            raise broken(
                "A group is in the region of its template, and of what that refers to",
                f"{manager.name} would be in {region}, and uses '{link}'.",
            )


def _region(manager: Manager) -> str:
    return region_of(last(manager.zone)) if manager.zone else last(manager.region or "")
