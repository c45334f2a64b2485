"""Resources as they are read: what was saved, and how things stand."""

from collections import Counter, defaultdict
from functools import cached_property

from podyard.config.fleet import Block
from podyard_capacity.compute import managers, reservations
from podyard_capacity.compute.links import numeric_id, scope_fields
from podyard_capacity.compute.members import Group, Member, Members, Status
from podyard_capacity.compute.project import Project
from podyard_capacity.compute.reconciler import Reconciler
from podyard_capacity.compute.schema import Document, InstanceChoice, Manager, write
from podyard_capacity.compute.survey import Survey

_ACTIONS = ("NONE", "CREATING", "RECREATING", "DELETING")
_NO_ROOM, _NO_CREDIT = "ZONE_RESOURCE_POOL_EXHAUSTED", "QUOTA_EXCEEDED"
_SHARED = ("name", "description", "creationTimestamp", "zone", "region", "namedPorts")
"""What an instance group has from its manager."""


class Views:
    def __init__(
        self, project: Project, members: Members, survey: Survey, reconciler: Reconciler
    ) -> None:
        self._project, self._members = project, members
        self._survey, self._reconciler = survey, reconciler

    def resource(self, document: Document) -> Document:
        match document["kind"]:
            case "compute#network":
                return document | {"subnetworks": sorted(self._subnets[document["selfLink"]])}
            case "compute#resourcePolicy":
                return document | {"status": "READY"}
            case "compute#instanceGroupManager":
                manager = self._project.get(Manager, document["selfLink"])
                return document | self._progress(manager) | {"instanceGroup": _group_link(manager)}
        return document

    @cached_property
    def _subnets(self) -> defaultdict[str, list[str]]:
        by_network = defaultdict(list)
        for link, document in self._project.documents.items():
            if document["kind"] == "compute#subnetwork":
                by_network[document["network"]].append(link)
        return by_network

    def managed_instances(self, manager: Manager) -> list[Document]:
        group = self._members.group(self._project.org, manager.name)
        return [self._managed(manager, group, member) for member in group.members.values()]

    def errors(self, manager: Manager) -> list[Document]:
        return [
            {
                "name": each["name"],
                "error": each["lastAttempt"]["errors"]["errors"][0],
                "instanceActionDetails": {
                    field: each[source]
                    for field, source in (("action", "currentAction"), ("instance", "instance"))
                    if source in each
                },
            }
            for each in self.managed_instances(manager)
            if "lastAttempt" in each
        ]

    def instances(self) -> list[Document]:
        """Those of all the org's groups that have a host."""
        found = []
        for manager in self._project.all(Manager):
            members = self._members.group(self._project.org, manager.name).members.values()
            hosted = [(member, member.host) for member in members if member.host]
            properties = write(managers.properties_of(self._project, manager)) if hosted else {}
            found += [
                properties | self._instance(manager, member, host)
                for member, host in hosted
                if self._zone(manager, member)
            ]
        return found

    def instance_groups(self) -> list[Document]:
        """Google shows each managed group a second time, as the plain set of its instances."""
        found = []
        for manager in self._project.all(Manager):
            saved, link = self._project.documents[manager.self_link], _group_link(manager)
            members = self._members.group(self._project.org, manager.name).members.values()
            first = managers.properties_of(self._project, manager).network_interfaces[0]
            document = {
                "kind": "compute#instanceGroup",
                "id": numeric_id(link, manager.id),
                "selfLink": link,
                "size": sum(1 for member in members if member.host),
                "network": first.network,
            }
            if first.subnetwork:
                document["subnetwork"] = first.subnetwork
            found.append(document | {name: saved[name] for name in _SHARED if name in saved})
        return found

    def group_instances(self, manager: Manager, choice: InstanceChoice) -> list[Document]:
        return [
            {"name": each["name"], "instance": each["instance"], "status": each["instanceStatus"]}
            for each in self.managed_instances(manager)
            if each.keys() >= {"instance", "instanceStatus"}
            and choice.instance_state in ("ALL", each["instanceStatus"])
        ]

    def _progress(self, manager: Manager) -> Document:
        members = self._members.group(self._project.org, manager.name).members.values()
        actions = Counter(map(_action, members))
        reached = all(member.template == manager.instance_template for member in members)
        status: Document = {
            "isStable": actions["NONE"] == len(members),
            "versionTarget": {"isReached": reached},
        }
        workload = managers.workload_of(self._project, manager)
        if workload and (topology := workload.accelerator_topology):
            state = "ACTIVE" if actions["NONE"] == managers.DOMAIN_SIZE else "INCOMPLETE"
            applied = {"acceleratorTopology": topology, "state": state}
            status["appliedAcceleratorTopologies"] = [applied]
        return {"currentActions": {a.lower(): actions[a] for a in _ACTIONS}, "status": status}

    def _managed(self, manager: Manager, group: Group, member: Member) -> Document:
        document: Document = {
            "name": member.name,
            "currentAction": _action(member),
            "version": {"instanceTemplate": member.template},
        }
        if zone := self._zone(manager, member):
            document["instance"] = f"{zone}/instances/{member.name}"
        if member.job:
            document["job"] = member.job
        if member.host:
            document |= {"id": numeric_id(member.job), "host": member.host}
            document["instanceStatus"] = _status(member)
        if reason := self._reconciler.reason(group, member):
            code = _NO_CREDIT if reason == self._members.shortfall(group) else _NO_ROOM
            document["lastAttempt"] = {"errors": {"errors": [{"code": code, "message": reason}]}}
        return document

    def _instance(self, manager: Manager, member: Member, host: str) -> Document:
        block = self._block(host)
        assert block
        zone = scope_fields(self._project.org, f"zones/{block.zone}")["zone"]
        return {
            "kind": "compute#instance",
            "id": numeric_id(member.job),
            "name": member.name,
            "selfLink": f"{zone}/instances/{member.name}",
            "zone": zone,
            "status": _status(member),
            "resourceStatus": {"physicalHostTopology": reservations.topology(block, host)},
            "group": manager.name,
            "job": member.job,
        }

    def _zone(self, manager: Manager, member: Member) -> str | None:
        if member.host:
            block = self._block(member.host)
            return f"projects/{self._project.org}/zones/{block.zone}" if block else None
        zones = manager.distribution_policy.zones if manager.distribution_policy else ()
        return zones[0].zone if len(zones) == 1 else manager.zone

    def _block(self, host: str) -> Block | None:
        return self._survey.blocks.get(host.partition("/")[0])


def _group_link(manager: Manager) -> str:
    return manager.self_link.replace("/instanceGroupManagers/", "/instanceGroups/")


def _action(member: Member) -> str:
    if member.removed:
        return "DELETING"
    if member.status == Status.RUNNING and not member.dismissed:
        return "NONE"
    return "RECREATING" if member.has_run else "CREATING"


def _status(member: Member) -> str:
    return "STOPPING" if member.dismissed else member.status.value
