import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compute_yard import GROUPS, REGION, ZONE, ComputeYard, reserved
from podyard.base.errors import PodyardError

NETWORKS, FIREWALLS = "global/networks", "global/firewalls"
SUBNETS, TEMPLATES = f"{REGION}/subnetworks", f"{REGION}/instanceTemplates"
POLICIES = f"{REGION}/resourcePolicies"
RDMA = {"nicType": "MRDMA", "subnetwork": "default-subnet-1-rdma"}


def networked():
    yard = ComputeYard()
    custom = {"autoCreateSubnetworks": False}
    yard.call("POST", NETWORKS, {"name": "hosts", **custom})
    yard.call(
        "POST", NETWORKS, {"name": "rdma", "networkProfile": "west-a-vpc-roce-metal", **custom}
    )
    yard.call(
        "POST", SUBNETS, {"name": "hosts-0", "network": "hosts", "ipCidrRange": "10.0.0.0/24"}
    )
    return yard


@pytest.fixture
def yard():
    return networked()


@pytest.fixture(scope="module")
def unchanged():
    return networked()


def subnet(**fields):
    return SUBNETS, {"network": "hosts", **fields}


def rule(*allowed, **fields):
    return FIREWALLS, {"allowed": list(allowed or [{"IPProtocol": "tcp"}]), **fields}


def template(reservation="big", **properties):
    return TEMPLATES, {"properties": reserved(reservation, **properties)}


def nics(*interfaces):
    return template(networkInterfaces=list(interfaces))


def group(path=GROUPS, **fields):
    return path, {"targetSize": 1, "instanceTemplate": "a4x", **fields}


REFUSED = {
    "lower-case letters": (NETWORKS, {"name": "Hosts", "autoCreateSubnetworks": True}),
    "'resource.mtu': Expected `int` <= 8896": (NETWORKS, {"mtu": 9000}),
    "legacy network": (NETWORKS, {}),
    "field 'resource.mtU', and to ignore it would mislead. Did you mean 'mtu'": (
        NETWORKS,
        {"mtU": 1500},
    ),
    "Did you mean 'projects/demo/global/networkProfiles/west-a-vpc-roce-metal'": (
        NETWORKS,
        {"autoCreateSubnetworks": False, "networkProfile": "west-a-vpc-roce"},
    ),
    "Required field 'resource.ipCidrRange'": subnet(),
    "overlaps 10.0.0.0/24 of hosts-0": subnet(ipCidrRange="10.0.0.0/16"),
    "has host bits set": subnet(ipCidrRange="10.1.0.1/24"),
    "needs enableUlaInternalIpv6": subnet(stackType="IPV6_ONLY", ipv6AccessType="INTERNAL"),
    "only its automatic subnet": subnet(network="rdma", ipCidrRange="10.1.0.0/24"),
    "no region 'wets'. Did you mean 'west'": ("regions/wets/subnetworks", {"network": "hosts"}),
    "'70000' is not a port": rule({"IPProtocol": "tcp", "ports": ["70000"]}),
    "58 has no ports": rule({"IPProtocol": "58", "ports": ["1"]}),
    "'resource.sourceRanges[0]'": rule(sourceRanges=["IP_RANGE"]),
    "not for both": rule(sourceRanges=["10.0.0.0/8", "fd20::/20"]),
    "'2x72' is not '1x72'": (
        POLICIES,
        {"workloadPolicy": {"type": "HIGH_THROUGHPUT", "acceleratorTopology": "2x72"}},
    ),
    "Did you mean 'a4x-maxgpu-4g-metal'": template(machineType="a4x-maxgpu-4g"),
    "needs a specific reservation": template(reservationAffinity={}),
    "not what this template is for": template(machineType="g6.xlarge"),
    "reservationBlocks/rack'?": template("big/reservationBlocks/racks"),
    "is not like [projects/OWNER": template("big/rack"),
    "'resource.properties.scheduling.maxRunDuration'": template(
        scheduling={"maxRunDuration": {"seconds": 60}}
    ),
    "the metadata 'startup-script'": template(metadata={"items": [{"key": "startup-script"}]}),
    "Did you mean 'projects/demo/regions/west/subnetworks/hosts-0'": nics(
        {"subnetwork": "projects/demo/region/west/subnetworks/hosts-sub-0"}
    ),
    "hosts has custom subnets": nics({"network": "hosts"}),
    "hosts-0 is in hosts, not default": nics({"network": "default", "subnetwork": "hosts-0"}),
    "its subnet is IPV4_ONLY": nics({"subnetwork": "hosts-0", "stackType": "IPV6_ONLY"}),
    "Interface 1 is MRDMA, and default has none": nics({}, {"nicType": "MRDMA"}),
    "first interface cannot be for RDMA": nics(RDMA),
    "not GVNIC": nics({"nicType": "GVNIC"}),
    "'projects/other/global/networks/default' was not found": nics(
        {"network": "projects/other/global/networks/default"}
    ),
    "Required field 'resource.targetSize'": (GROUPS, {"instanceTemplate": "a4x"}),
    "Required field 'resource.instanceTemplate'": (GROUPS, {"targetSize": 1}),
    "'resource.targetSize': Expected `int`": group(targetSize="TARGET_SIZE"),
    "at most 1000 instances": group(targetSize=1001),
    "'resource.autoHealingPolicies'": group(autoHealingPolicies=[{"initialDelaySec": 1}]),
    "'BULK' is not 'INDIVIDUAL'": group(targetSizePolicy={"mode": "BULK"}),
    "1x72 is for A4X Max": group(
        instanceTemplate="l4", resourcePolicies={"workloadPolicy": "domain"}
    ),
    "has no a4x-maxgpu-4g-metal in east-a": group("zones/east-a/instanceGroupManagers"),
    "east-a is not in west": group(
        f"{REGION}/instanceGroupManagers", distributionPolicy={"zones": [{"zone": "zones/east-a"}]}
    ),
    "Reservations can only be read": (f"{ZONE}/reservations", {}),
    "Did you mean 'networks'": ("global/network", {}),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_names_its_cause_and_makes_nothing(unchanged, words):
    path, body = REFUSED[words]
    assert words in unchanged.refusal("POST", path, {"name": "new"} | body)[1]


def test_harmless_fields_are_echoed_and_a_resource_can_be_sent_back(yard):
    labels = {"team": "", "network": "projects/x"}
    disks = [{"boot": True, "initializeParams": {"diskSizeGb": "200"}}]
    yard.template("t", reserved(labels=labels, disks=disks, guestAccelerators=[]))
    found = yard.call("GET", "global/instanceTemplates/t")
    assert (found["properties"]["labels"], found["properties"]["disks"]) == (labels, disks)
    yard.call("POST", "global/instanceTemplates", found | {"name": "copy"})

    yard.group("a", "2", template=found["id"])
    read = yard.call("GET", f"{GROUPS}/a")
    assert (read["targetSize"], read["instanceTemplate"]) == (2, found["selfLink"])
    yard.call("PATCH", f"{GROUPS}/a", read | {"targetSize": 3})
    assert len(yard.hosts("a")) == 3
    assert yard.refusal("PATCH", f"{GROUPS}/a", read)[0] == "stale"


def test_a_patch_changes_only_what_may_change(yard):
    yard.call("PATCH", f"{NETWORKS}/hosts", {"mtu": 8896})
    assert yard.call("GET", f"{NETWORKS}/hosts")["mtu"] == 8896
    for patch in ({"name": "other"}, {"autoCreateSubnetworks": True}):
        assert "cannot be changed" in yard.refusal("PATCH", f"{NETWORKS}/hosts", patch)[1]
    assert (
        "cannot be changed"
        in yard.refusal("PATCH", f"{NETWORKS}/rdma", {"networkProfile": None})[1]
    )
    assert "is the yard's" in yard.refusal("PATCH", f"{NETWORKS}/default", {"mtu": 1500})[1]

    yard.group("a", 1)
    yard.template("next", reserved(description="The same hosts."))
    yard.template(
        "narrow", reserved("big/reservationBlocks/rack/reservationSubBlocks/rack-subblock-0002")
    )
    yard.call("POST", f"{GROUPS}/a/setInstanceTemplate", {"instanceTemplate": "next"})
    assert not yard.call("GET", f"{GROUPS}/a")["status"]["versionTarget"]["isReached"]
    assert "no instances" in yard.refusal("PATCH", f"{GROUPS}/a", {"instanceTemplate": "narrow"})[1]


def test_an_automatic_subnet_lives_and_dies_with_its_network(yard):
    automatic = f"{SUBNETS}/default-subnet-1-rdma"
    yard.call("POST", TEMPLATES, {"name": "t"} | nics({}, RDMA)[1])
    assert yard.refusal("DELETE", automatic)[0] == "in_use"
    assert "instanceTemplates/t'" in yard.refusal("DELETE", f"{NETWORKS}/rdma")[1]
    yard.call("DELETE", f"{TEMPLATES}/t")
    yard.call("DELETE", f"{NETWORKS}/rdma")
    assert yard.refusal("GET", automatic)[0] == "not_found"


def test_an_org_sees_nothing_of_anothers_but_a_shared_reservation(yard):
    big = f"projects/demo/{ZONE}/reservations/big"
    sub_blocks = f"{big}/reservationBlocks/rack/reservationSubBlocks"
    assert yard.refusal("GET", f"{NETWORKS}/hosts", org="friend")[0] == "not_found"
    assert yard.refusal("GET", f"projects/demo/{NETWORKS}", org="friend")[0] == "forbidden"
    assert yard.call("GET", "aggregated/operations", org="friend")["items"] == {}
    assert "hosts" not in yard.call("GET", sub_blocks, org="friend")["items"][0]
    assert len(yard.call("GET", sub_blocks)["items"][0]["hosts"]) == 18
    assert yard.refusal("GET", big, org="stranger") == (
        "not_found",
        f"The resource '{big}' was not found.",
    )


def test_pages_neither_skip_nor_repeat_while_the_list_changes(yard):
    for name in "bdfh":
        yard.call("POST", FIREWALLS, {"name": name} | rule(priority=ord(name))[1])
        yard.advance(1)

    def names(**query):
        page = yard.call("GET", FIREWALLS, **query)
        return "".join(each["name"] for each in page["items"]), page.get("nextPageToken")

    first, token = names(maxResults=2)
    yard.call("DELETE", f"{FIREWALLS}/b")
    assert (first, names(maxResults=2, pageToken=token)) == ("bd", ("fh", None))
    assert names(orderBy="creationTimestamp desc")[0] == "hfd"
    assert names(filter='(network = "default") AND (priority != 102)')[0] == "dh"
    assert names(filter="allowed.IPProtocol:tc name=f*")[0] == "f"
    for bad in ({"filter": "a=b OR"}, {"pageToken": "é"}, {"maxResults": -1}, {"dryRun": 1}):
        code, message = yard.refusal("GET", FIREWALLS, **bad)
        assert code == "bad_request" and next(iter(bad)) in message


_ODD = st.sampled_from(
    [
        None,
        "",
        "/",
        "x" * 3000,
        "projects//",
        "é\n",
        -1,
        2**70,
        1.5,
        True,
        [],
        [[]],
        [None],
        {"a": 1},
    ]
)


@settings(max_examples=150)
@given(st.data())
def test_any_value_in_any_field_is_taken_or_refused_cleanly(unchanged, data):
    def spoil(value):
        if not (value and isinstance(value, dict | list)) or data.draw(st.integers(0, 5)) == 0:
            return data.draw(_ODD)
        at = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else [0]))
        return value | {at: spoil(value[at])} if isinstance(value, dict) else [spoil(value[0])]

    path, body = data.draw(st.sampled_from(list(REFUSED.values())))
    body, written = spoil({"name": "new"} | body), len(unchanged.events)
    try:
        made = unchanged.call("POST", path, body if isinstance(body, dict) else {})
    except PodyardError:
        assert len(unchanged.events) == written
    else:
        unchanged.call("DELETE", made["targetLink"])


def test_an_orgs_instances_are_bounded_together(monkeypatch):
    monkeypatch.setattr("podyard_capacity.compute.changes.MAX_INSTANCES", 10)
    yard = ComputeYard()
    yard.group("first", 8, "l4")
    yard.group("second", 2, "l4")
    code, message = yard.refusal("POST", f"{GROUPS}/second/resize", size=3)
    assert (code, "up to 10 instances" in message) == ("too_large", True)
    yard.resize("second", 1)


def test_an_orgs_resources_are_bounded_in_bytes_and_a_long_search_goes_on(monkeypatch):
    monkeypatch.setattr("podyard_capacity.compute.changes.MAX_RESOURCES_BYTES", 10**6)
    monkeypatch.setattr("podyard_capacity.compute.listing._MAX_STEPS", 1000)
    yard = ComputeYard()

    def template(name):
        metadata = {"items": [{"key": "k", "value": "a" * 200_000 + f"[?{name}"}]}
        return {"name": name, "properties": {"machineType": "g6.xlarge", "metadata": metadata}}

    for name in "bcde":
        yard.call("POST", "global/instanceTemplates", template(name))
    assert yard.refusal("POST", "global/instanceTemplates", template("f"))[0] == "too_large"

    query, found, pages = {"filter": "properties.metadata.items.value:a*a[?d"}, [], 0
    while pages == 0 or query["pageToken"]:
        page, pages = yard.call("GET", "global/instanceTemplates", **query), pages + 1
        found += [each["name"] for each in page["items"]]
        query["pageToken"] = page.get("nextPageToken")
    assert (found, pages > 2) == (["d"], True)
