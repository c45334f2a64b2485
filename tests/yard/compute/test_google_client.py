"""The walkthrough and every rule, through the client that Google publishes."""

import json

import pytest
from google.api_core.exceptions import BadRequest, Conflict, Forbidden, NotFound
from google.cloud import compute_v1

from compute_yard import A4X, FLEET
from google_compute import Google
from real_yard import RealYard, until

pytestmark = pytest.mark.heavy

GLOBAL = {"project": "demo"}
REGION, ZONE = GLOBAL | {"region": "west"}, GLOBAL | {"zone": "west-a"}
TEMPLATE = "projects/demo/regions/west/instanceTemplates/train"
POLICY = "projects/demo/regions/west/resourcePolicies/domain"
ONE_BY_72 = {"type_": "HIGH_THROUGHPUT", "accelerator_topology": "1x72"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    own = RealYard(tmp_path_factory.mktemp("compute"))
    try:
        yield own.up(fleet=FLEET)
        own.assert_audit_is_clean()
    finally:
        own.close()


def client_of(site, *flags, **how):
    issued = site.json("token", *flags, **how)
    return Google(issued["http_url"], issued["token"])


def properties(reservation="big", model="RESERVATION_BOUND", **more):
    affinity = {
        "consume_reservation_type": "SPECIFIC_RESERVATION",
        "key": "compute.googleapis.com/reservation-name",
        "values": [reservation],
    }
    scheduling = {
        "provisioning_model": model,
        "instance_termination_action": "DELETE",
        "on_host_maintenance": "TERMINATE",
        "automatic_restart": True,
    }
    return {"machine_type": A4X, "reservation_affinity": affinity, "scheduling": scheduling, **more}


def finished(operation):
    assert operation.status == compute_v1.Operation.Status.DONE
    operation.result()
    return operation


@pytest.fixture(scope="module")
def google(site):
    """A client of an org that has done the walkthrough as far as the template."""
    google = client_of(site)
    (profile,) = google.NetworkProfiles.list(GLOBAL | {"filter": "location.name=west-a"})
    for network in (
        {"name": "hosts", "enable_ula_internal_ipv6": True},
        {"name": "rdma", "network_profile": profile.self_link},
    ):
        network |= {"auto_create_subnetworks": False, "mtu": 8896}
        finished(google.Networks.insert(**GLOBAL, network_resource=network))
    hosts = "projects/demo/global/networks/hosts"
    for name in ("hosts-0", "hosts-1"):
        subnet = {"name": name, "network": hosts}
        subnet |= {"stack_type": "IPV6_ONLY", "ipv6_access_type": "INTERNAL"}
        finished(google.Subnetworks.insert(**REGION, subnetwork_resource=subnet))
    allowed = [{"I_p_protocol": name, "ports": ["0-65535"]} for name in ("tcp", "udp")]
    rule = {"name": "internal", "network": hosts, "source_ranges": ["fd20::/20"]}
    rule["allowed"] = [*allowed, {"I_p_protocol": "58"}]
    finished(google.Firewalls.insert(**GLOBAL, firewall_resource=rule))
    add_policy(google, "domain", workload_policy=ONE_BY_72)

    nics = [("IDPF", "hosts-0"), ("IDPF", "hosts-1"), *[("MRDMA", "default-subnet-1-rdma")] * 8]
    subnets = "projects/demo/region/west/subnetworks"
    interfaces = [
        {"nic_type": kind, "stack_type": "IPV6_ONLY", "subnetwork": f"{subnets}/{name}"}
        for kind, name in nics
    ]
    interfaces[0] |= {"network": hosts, "access_configs": [{"type_": "ONE_TO_ONE_NAT"}]}
    image = {"disk_size_gb": 200, "source_image": "projects/p/global/images/family/f"}
    whole = properties(
        network_interfaces=interfaces,
        disks=[{"boot": True, "mode": "READ_WRITE", "initialize_params": image}],
        service_accounts=[{"email": "default", "scopes": ["cloud-platform"]}],
    )
    template = {"name": "train", "properties": whole}
    finished(google.RegionInstanceTemplates.insert(**REGION, instance_template_resource=template))
    return google


@pytest.fixture(autouse=True)
def no_groups_are_left(google):
    yield
    for scope, found in google.InstanceGroupManagers.aggregated_list(**GLOBAL):
        for group in found.instance_group_managers:
            client, where = managers(google, REGION if scope.startswith("regions") else ZONE)
            finished(client.delete(**where, instance_group_manager=group.name))
    until(lambda: not reservation(google).specific_reservation.in_use_count)


def reservation(google):
    return google.Reservations.get(**ZONE, reservation="big")


def managers(google, where):
    zonal = "zone" in where
    return google.InstanceGroupManagers if zonal else google.RegionInstanceGroupManagers, where


def add_policy(google, name, region="west", **policy):
    resource = {"name": name, **policy}
    inserted = google.ResourcePolicies.insert(
        **GLOBAL, region=region, resource_policy_resource=resource
    )
    return finished(inserted).target_link


def add_template(google, name, fields, project="demo"):
    resource = {"name": name, "properties": fields}
    inserted = google.InstanceTemplates.insert(project=project, instance_template_resource=resource)
    return finished(inserted).target_link


def add_group(google, name, size, template=TEMPLATE, policy=POLICY, where=ZONE, **more):
    group = {"name": name, "target_size": size, "versions": [{"instance_template": template}]}
    group |= {"resource_policies": {"workload_policy": policy}, **more}
    client, _ = managers(google, where)
    return finished(client.insert(**where, instance_group_manager_resource=group))


def stable(google, name, where=ZONE):
    """The sub-block of each instance, once the group is stable."""
    client, _ = managers(google, where)
    group = where | {"instance_group_manager": name}
    until(lambda: client.get(**group).status.is_stable)
    members = list(client.list_managed_instances(group | {"max_results": 7}))
    assert {(m.current_action, m.instance_status) for m in members} <= {("NONE", "RUNNING")}
    zone, names = {"project": where["project"], "zone": "west-a"}, {m.name for m in members}
    instances = (each for each in google.Instances.list(**zone) if each.name in names)
    return [each.resource_status.physical_host_topology.subblock for each in instances]


async def test_the_walkthrough_ends_with_a_job_on_72_gpus_in_one_domain(site, google):
    operation = add_group(google, "train", 18)
    assert stable(google, "train") == ["rack-subblock-0000"] * 18
    assert google.ZoneOperations.wait(**ZONE, operation=operation.name).target_id == int(
        google.InstanceGroupManagers.get(**ZONE, instance_group_manager="train").id
    )
    template = google.RegionInstanceTemplates.get(**REGION, instance_template="train")
    assert template.properties.network_interfaces[9].network.endswith("/global/networks/rdma")

    assert reservation(google).specific_reservation.in_use_count == 18
    (block,) = google.ReservationBlocks.list(**ZONE, reservation="big")
    assert (block.count, block.reservation_sub_block_in_use_count) == (54, 1)
    parent = "reservations/big/reservationBlocks/rack"
    sub_blocks = google.ReservationSubBlocks.list(**ZONE, parent_name=parent)
    assert [each.in_use_count for each in sub_blocks] == [18, 0, 0]

    async with site.client() as yard:
        request = {"group": "train", "task": {"kind": "sleep", "seconds": 0}}
        job = await yard.wait(await yard.submit(request))
    assert (job.state, job.count, job.charge_ticks, job.certified) == ("succeeded", 72, 0, True)
    assert sorted(job.hosts) == sorted(f"rack/0/{host}" for host in range(18))


def test_1x72_allows_18_instances_and_gives_each_group_its_own_sub_block(google):
    with pytest.raises(BadRequest, match="1x72 has at most 18 instances"):
        add_group(google, "a", 19)
    add_group(google, "a", 1)
    add_group(google, "b", 2)
    with pytest.raises(BadRequest, match="1x72 has at most 18 instances"):
        google.InstanceGroupManagers.resize(**ZONE, instance_group_manager="a", size=19)
    assert stable(google, "a") + stable(google, "b") == [f"rack-subblock-000{n}" for n in (0, 1, 1)]


def test_a_policy_is_never_updated_and_is_swapped_only_in_an_empty_group(google):
    with pytest.raises(BadRequest, match="A policy cannot be updated"):
        google.ResourcePolicies.patch(
            **REGION, resource_policy="domain", resource_policy_resource={"description": "x"}
        )
    other = add_policy(google, "other", workload_policy=ONE_BY_72)
    add_group(google, "a", 1)
    groups, group = google.InstanceGroupManagers, ZONE | {"instance_group_manager": "a"}

    def swap(policies):
        groups.patch(**group, instance_group_manager_resource={"resource_policies": policies})
        return groups.get(**group).resource_policies.workload_policy

    with pytest.raises(BadRequest, match="policy can change only while it has no instances"):
        swap({"workload_policy": other})
    finished(groups.resize(**group, size=0))
    assert stable(google, "a") == []
    assert (swap({"workload_policy": other}), swap({})) == (other, "")


def test_a4x_max_is_reservation_bound_and_has_no_resize_request_or_flexibility(google):
    for model in ("STANDARD", "SPOT", "FLEX_START"):
        with pytest.raises(BadRequest, match="needs the reservation-bound provisioning model"):
            add_template(google, "loose", properties(model=model))
    flexible = {"instance_selections": {"any": {"machine_types": [A4X]}}}
    with pytest.raises(BadRequest, match="A4X Max takes no instance flexibility"):
        add_group(google, "a", 1, where=REGION, instance_flexibility_policy=flexible)
    add_group(google, "a", 0)
    with pytest.raises(BadRequest, match="A4X Max takes no resize request"):
        google.InstanceGroupManagerResizeRequests.insert(
            **ZONE,
            instance_group_manager="a",
            instance_group_manager_resize_request_resource={"name": "more", "resize_by": 1},
        )


def test_a_placement_policy_cannot_go_with_a_workload_policy(google):
    near = add_policy(google, "near", group_placement_policy={"collocation": "COLLOCATED"})
    template = add_template(google, "placed", properties(resource_policies=[near]))
    with pytest.raises(BadRequest, match="placement policy cannot go with a workload policy"):
        add_group(google, "a", 1, template)


def test_a_group_is_in_its_policys_region_and_with_rdma_in_its_profiles_zone(google):
    far = add_policy(google, "far", "east", workload_policy=ONE_BY_72)
    with pytest.raises(BadRequest, match="is in its workload policy's region"):
        add_group(google, "a", 1, policy=far)
    zones = {"zones": [{"zone": "zones/west-a"}, {"zone": "zones/west-b"}]}
    with pytest.raises(BadRequest, match="stays in its network profile's zone"):
        add_group(google, "a", 1, where=REGION, distribution_policy=zones)

    for name in "abcd":  # The fourth would fit in west-b.
        add_group(google, name, 1, where=REGION)
    assert stable(google, "c", REGION) == ["rack-subblock-0002"]
    groups = google.RegionInstanceGroupManagers
    (waiting,) = groups.list_managed_instances(**REGION, instance_group_manager="d")
    assert waiting.current_action == "CREATING"
    assert "All 3 sub-blocks" in waiting.last_attempt.errors.errors[0].message
    (error,) = groups.list_errors(**REGION, instance_group_manager="d")
    assert error.instance_action_details.instance == waiting.instance


def test_a_template_names_a_block_or_a_sub_block_of_a_reservation_that_it_may_use(site, google):
    block = "projects/demo/reservations/big/reservationBlocks/rack"
    add_group(google, "a", 1, add_template(google, "block", properties(block)))
    assert stable(google, "a") == ["rack-subblock-0000"]

    sub_block = properties(f"{block}/reservationSubBlocks/rack-subblock-0002")
    for org in ("friend", "stranger"):
        site.cli("admin", "org", "add", org)
    friend, where = client_of(site, "--org", "friend"), ZONE | {"project": "friend"}
    add_group(friend, "a", 1, add_template(friend, "t", sub_block, "friend"), None, where)
    assert stable(friend, "a", where) == ["rack-subblock-0002"]
    friend.InstanceGroupManagers.delete(**where, instance_group_manager="a")
    with pytest.raises(NotFound, match=r"'projects/demo/reservations/big' was not found\.$"):
        add_template(client_of(site, "--org", "stranger"), "t", sub_block, "stranger")


def test_changes_take_the_admin_role(site, google):
    add_group(google, "a", 0)
    creds = site.json("admin", "user", "add", "demo", "worker-bee", "--role", "member")["creds"]
    member = client_of(site, env={"PODYARD_CREDS": creds})
    assert stable(member, "a") == []
    for change in (
        lambda: add_group(member, "b", 1),
        lambda: member.InstanceGroupManagers.resize(**ZONE, instance_group_manager="a", size=1),
        lambda: member.Firewalls.delete(**GLOBAL, firewall="internal"),
    ):
        with pytest.raises(Forbidden, match="takes the role admin, and worker-bee is a member"):
            change()


def test_what_is_in_use_cannot_be_deleted(google):
    add_group(google, "a", 0)
    for delete in (
        lambda: google.RegionInstanceTemplates.delete(**REGION, instance_template="train"),
        lambda: google.ResourcePolicies.delete(**REGION, resource_policy="domain"),
        lambda: google.Subnetworks.delete(**REGION, subnetwork="hosts-1"),
        lambda: google.Networks.delete(**GLOBAL, network="rdma"),
    ):
        with pytest.raises(BadRequest, match="is already being used by") as caught:
            delete()
        (detail,) = json.loads(caught.value.response.text)["error"]["errors"]
        assert detail["reason"] == "resourceInUseByAnotherResource"


def test_a_missing_template_is_not_found_and_the_nearest_is_named(google):
    with pytest.raises(NotFound, match=f"Did you mean '{TEMPLATE}'"):
        add_group(google, "a", 1, template="train")


def test_a_request_id_makes_a_change_safe_to_repeat(google):
    def insert(name, request_id):
        rule = {"name": name, "allowed": [{"I_p_protocol": "icmp"}]}
        request = GLOBAL | {"firewall_resource": rule, "request_id": request_id}
        return finished(google.Firewalls.insert(request)).name

    first, second = (f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2))
    assert insert("ping", first) == insert("ping", first)
    with pytest.raises(Conflict, match="used for another request"):
        insert("pong", first)
    with pytest.raises(Conflict, match="already exists"):
        insert("ping", second)
    pages = google.Firewalls.list(GLOBAL | {"max_results": 1}).pages
    assert [[rule.name for rule in page.items] for page in pages] == [["internal"], ["ping"]]
