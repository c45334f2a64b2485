"""What gcloud reads on its way to a change, or to fill in a table."""

import pytest

from compute_yard import A4X, GROUPS, REGION, ZONE, ComputeYard


@pytest.fixture(scope="module")
def yard():
    made = ComputeYard()
    made.group("short", 3, "l4")
    made.group("wide", 2, "l4", scope="regions/east", listManagedInstancesResults="PAGINATED")
    return made


def names(page):
    return [each["name"] for each in page["items"]]


def test_the_project_and_its_places_come_from_the_fleet(yard):
    assert yard.call("GET", "projects/demo")["name"] == "demo"
    assert names(yard.call("GET", "zones")) == ["east-a", "west-a", "west-b"]
    assert names(yard.call("GET", "projects/demo/regions", filter="name eq w.*")) == ["west"]
    assert yard.call("GET", ZONE)["region"] == f"projects/demo/{REGION}"
    assert yard.call("GET", REGION)["zones"] == [f"projects/demo/zones/west-{z}" for z in "ab"]


def test_machine_types_are_those_that_the_org_could_use(yard):
    assert names(yard.call("GET", f"{ZONE}/machineTypes")) == [A4X, "g6.xlarge"]
    assert names(yard.call("GET", f"{ZONE}/machineTypes", org="stranger")) == ["g6.xlarge"]
    (cards,) = yard.call("GET", f"{ZONE}/machineTypes/{A4X}")["accelerators"]
    assert cards == {"guestAcceleratorType": "gb300", "guestAcceleratorCount": 4}
    everywhere = yard.call("GET", "aggregated/machineTypes", filter=f"name={A4X}")["items"]
    assert list(everywhere) == ["zones/west-a", "zones/west-b"]


def test_any_image_of_any_project_is_a_stand_in_that_says_so(yard):
    image = yard.call("GET", "projects/debian-cloud/global/images/family/debian-12")
    assert (image["family"], "stand-in" in image["description"]) == ("debian-12", True)
    assert yard.call("GET", image["selfLink"])["id"] == image["id"]
    assert names(yard.call("GET", "projects/debian-cloud/global/images")) == []


def test_an_instance_group_holds_only_the_instances_that_have_a_host(yard):
    link = yard.call("GET", f"{GROUPS}/short")["instanceGroup"]
    assert yard.call("GET", link)["size"] == 2
    listed = yard.call("POST", f"{link}/listInstances", {"instanceState": "RUNNING"})
    assert names(listed) == names(yard.call("GET", f"{ZONE}/instances"))
    everywhere = yard.call("GET", "aggregated/instanceGroups")["items"]
    assert list(everywhere) == [ZONE, "regions/east"]
    assert yard.call("GET", "aggregated/instanceGroups", org="friend")["items"] == {}
    assert names(yard.call("GET", f"{ZONE}/autoscalers")) == []


def test_a_groups_instances_come_in_pages_only_if_it_is_paginated(yard):
    def page(group):
        found = yard.call("POST", f"{group}/listManagedInstances", maxResults=1)
        return len(found["managedInstances"]), "nextPageToken" in found

    assert page(f"{GROUPS}/short") == (3, False)
    assert page("regions/east/instanceGroupManagers/wide") == (1, True)


@pytest.mark.parametrize(
    ("method", "path", "words"),
    [
        ("GET", "projects/friend", "Yours is 'demo'"),
        ("GET", "projects/friend/zones", "Yours is 'demo'"),
        ("GET", "zones/west-c", "Did you mean 'projects/demo/zones/west-"),
        ("GET", f"{ZONE}/machineTypes/g6.large", "machineTypes/g6.xlarge'?"),
        ("GET", f"{ZONE}/autoscalers/a", "was not found"),
        ("GET", "global/images/a/b", "images/family/NAME"),
        ("POST", f"{ZONE}/autoscalers", "does not model an autoscaler"),
        ("POST", f"{ZONE}/instanceGroups/none/listInstances", "was not found"),
        ("DELETE", f"{ZONE}/instanceGroups/short", "no method DELETE"),
        ("DELETE", "projects/other/global/images/a", "no method DELETE"),
        ("DELETE", "projects/demo", "no method DELETE"),
        ("DELETE", ZONE, "no method DELETE"),
    ],
)
def test_a_refusal_names_its_cause(yard, method, path, words):
    assert words in yard.refusal(method, path)[1]
