"""Google's guide to an A4X Max group, done by Google's own gcloud."""

import subprocess

import pytest

from own_network import in_its_own_network
from real_gcloud import PROGRAM, Gcloud

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not PROGRAM, reason="there is no gcloud in .venv or on the PATH"),
]

ZONE, REGION = "--zone=us-central1-a", "--region=us-central1"
MANAGED = "instance-groups managed"
FROM_THE_TEMPLATE = """
    --template=projects/demo/regions/us-central1/instanceTemplates/a4x
    --workload-policy=projects/demo/regions/us-central1/resourcePolicies/domain
"""


@in_its_own_network
async def test_gcloud_does_the_guide_and_then_lists_filters_resizes_and_deletes(own_yard):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    gcloud = Gcloud(own_yard.up())
    make_the_networks(gcloud)
    make_the_policy_and_the_template(gcloud)
    make_the_groups(gcloud)
    list_and_describe(gcloud)
    filter_lists(gcloud)
    resize(gcloud)
    delete_everything(gcloud)
    own_yard.assert_audit_is_clean()


def make_the_networks(gcloud):
    gcloud.run(
        "networks create idpf-net --subnet-mode=custom --mtu=8896 --enable-ula-internal-ipv6"
    )
    for n in (0, 1):
        gcloud.run(f"""networks subnets create idpf-sub-{n} --network=idpf-net {REGION}
            --stack-type=IPV6_ONLY --ipv6-access-type=INTERNAL""")
    gcloud.run("""firewall-rules create idpf-internal --network=idpf-net --action=ALLOW
        --rules=tcp:0-65535,udp:0-65535,58 --source-ranges=fd20::/20""")
    profiles = gcloud.names('network-profiles list --filter "location.name=us-central1-a"')
    assert "us-central1-a-vpc-roce-metal" in profiles
    gcloud.run("""networks create rdma-net --network-profile=us-central1-a-vpc-roce-metal
        --subnet-mode custom --mtu=8896""")


def make_the_policy_and_the_template(gcloud):
    gcloud.run(f"""resource-policies create workload-policy domain --type=high-throughput
        --accelerator-topology=1x72 {REGION}""")
    idpf = "--network-interface=nic-type=IDPF,network=idpf-net,stack-type=IPV6_ONLY"
    rdma = (
        "--network-interface=subnet=default-subnet-1-rdma-net,stack-type=IPV6_ONLY,nic-type=mrdma"
    )
    (template,) = gcloud.json(f"""instance-templates create a4x --machine-type=a4x-maxgpu-4g-metal
        --image-family=training --image-project=my-images --instance-template-region=us-central1
        --boot-disk-type=hyperdisk-balanced --boot-disk-size=200 --scopes=cloud-platform {REGION}
        {idpf},subnet=idpf-sub-0 {idpf},subnet=idpf-sub-1,no-address {" ".join([rdma] * 8)}
        --reservation-affinity=specific --reservation=projects/demo/reservations/demo-a4x
        --provisioning-model=RESERVATION_BOUND --instance-termination-action=DELETE
        --maintenance-policy=TERMINATE --restart-on-failure""")
    properties = template["properties"]
    kinds = [each["nicType"] for each in properties["networkInterfaces"]]
    assert kinds == ["IDPF"] * 2 + ["MRDMA"] * 8
    image = properties["disks"][0]["initializeParams"]["sourceImage"]
    assert image.endswith("/projects/my-images/global/images/family/training")


def make_the_groups(gcloud):
    gcloud.run(f"{MANAGED} create train {FROM_THE_TEMPLATE} --size=18 {ZONE}")
    gcloud.run(f"{MANAGED} create spare {FROM_THE_TEMPLATE} --size=2 {REGION}")
    gcloud.run(f"{MANAGED} wait-until train --stable {ZONE}")
    gcloud.run(f"{MANAGED} wait-until spare --stable {REGION}")


def list_and_describe(gcloud):
    sizes = {each["name"]: each["size"] for each in gcloud.json(f"{MANAGED} list")}
    assert sizes == {"train": "18", "spare": "2"}
    group = gcloud.json(f"{MANAGED} describe train {ZONE}")
    assert group["status"]["appliedAcceleratorTopologies"][0]["state"] == "ACTIVE"
    members = gcloud.json(f"{MANAGED} list-instances train {ZONE}")
    assert [each["instanceStatus"] for each in members] == ["RUNNING"] * 18
    reservation = gcloud.json(f"reservations describe demo-a4x {ZONE}")
    assert reservation["specificReservation"]["inUseCount"] == "20"
    assert gcloud.json("project-info describe")["name"] == "demo"
    assert gcloud.json("zones describe us-central1-a")["status"] == "UP"
    assert "us-central1" in gcloud.names("regions list")
    machine = gcloud.json(f"machine-types describe a4x-maxgpu-4g-metal {ZONE}")
    assert machine["accelerators"][0]["guestAcceleratorCount"] == 4


def filter_lists(gcloud):
    instances = gcloud.json("instances list --filter='name~^train- AND status=RUNNING'")
    places = [each["resourceStatus"]["physicalHostTopology"]["subblock"] for each in instances]
    assert (len(places), len(set(places))) == (18, 1)
    assert gcloud.names("networks list --filter='name:net AND NOT name:rdma'") == ["idpf-net"]
    assert gcloud.names(f"{MANAGED} list --filter='targetSize>=18 OR name=none'") == ["train"]


def resize(gcloud):
    assert "at most 18 instances" in gcloud.refusal(f"{MANAGED} resize train --size=19 {ZONE}")
    gcloud.run(f"{MANAGED} resize train --size=9 {ZONE}")
    gcloud.run(f"{MANAGED} wait-until train --stable {ZONE}")
    assert len(gcloud.json(f"instance-groups list-instances train {ZONE}")) == 9


def delete_everything(gcloud):
    """A command with two names sends them as one batch."""
    assert "already being used" in gcloud.refusal("networks delete idpf-net rdma-net")
    gcloud.run(f"{MANAGED} delete train {ZONE}")
    gcloud.run(f"{MANAGED} delete spare {REGION}")
    gcloud.run(f"instance-templates delete a4x {REGION}")
    gcloud.run(f"resource-policies delete domain {REGION}")
    gcloud.run("firewall-rules delete idpf-internal")
    gcloud.run(f"networks subnets delete idpf-sub-0 idpf-sub-1 {REGION}")
    gcloud.run("networks delete idpf-net rdma-net")
    assert gcloud.names("networks list") == ["default"]
