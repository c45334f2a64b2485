import email
import json

import httpx
import pytest

from podyard.base.errors import Code, PodyardError
from podyard_gateway.http import compute_api

NETWORKS = "/compute/v1/projects/demo/global/networks"


def client(yard, *flags, **how):
    issued = yard.json("token", *flags, **how)
    headers = {"Authorization": f"Bearer {issued['token']}"}
    return httpx.Client(base_url=issued["http_url"], headers=headers, trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def http(yard):
    with client(yard) as opened:
        yield opened


def refusal(response):
    error = response.json()["error"]
    assert error["code"] == response.status_code
    return response.status_code, error["errors"][0]["reason"], error["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{\n  "name": "a"\n  "mtu": 1500\n}', "Expecting ',' delimiter at line 3, column 3"),
        (b'{"name": "a", "name": "b"}', "'name' is given twice"),
        (b'{"name": "\xff"}', "Byte 10 is not UTF-8"),
        (b'{"name": "\\ud800"}', "not valid text"),
        (b'{"mtu": NaN}', "NaN is not a JSON value"),
        (b'{"name": "a", "mtu": 1e999}', "1e999 is too large"),
        (b"[]", "must be an object"),
        pytest.param(b'{"a":' * 500 + b"1" + b"}" * 500, "nests too deeply", id="deep"),
        pytest.param(b"[" * 100_000, "nests too deeply", id="deeper"),
    ],
)
def test_a_body_that_is_not_json_gets_400_and_the_place(http, body, words):
    status, _, message = refusal(http.post(NETWORKS, content=body))
    assert status == 400 and words in message


def test_a_body_that_is_too_large_gets_413(http):
    for size in (500_000, 2_000_000):
        assert refusal(http.post(NETWORKS, json={"description": "x" * size}))[0] == 413


def test_links_lead_back_to_the_yard(http):
    default = http.get(f"{NETWORKS}/default").json()
    assert default["selfLink"] == f"{str(http.base_url).rstrip('/')}{NETWORKS}/default"
    assert http.get(default["subnetworks"][0]).json()["network"] == default["selfLink"]


def test_a_missing_or_wrong_token_gets_401_and_another_project_403(http):
    for header in ("", "Basic abc", "Bearer nonsense", http.headers["Authorization"][:-1]):
        response = http.get(NETWORKS, headers={"Authorization": header})
        assert refusal(response)[:2] == (401, "authError")
        assert response.headers["WWW-Authenticate"] == "Bearer"
    assert refusal(http.get(NETWORKS.replace("demo", "other")))[:2] == (403, "forbidden")


def test_a_removed_users_token_stops_at_once(yard):
    creds = yard.json("admin", "user", "add", "demo", "leaver", "--role", "viewer")["creds"]
    with client(yard, env={"PODYARD_CREDS": creds}) as leaver:
        assert leaver.get(NETWORKS).status_code == 200
        yard.cli("admin", "user", "remove", "demo", "leaver")
        assert refusal(leaver.get(NETWORKS))[0] == 401


def test_the_operator_reads_any_org_that_exists(yard):
    with client(yard, "--operator") as operator:
        assert operator.get(f"{NETWORKS}/default").json()["name"] == "default"
        assert refusal(operator.get(NETWORKS.replace("demo", "nobody")))[0] == 404


@pytest.mark.parametrize("host", ["a:b", "a:99999999", "["])
def test_an_odd_host_header_is_no_error_of_the_yards(http, host):
    assert http.get(NETWORKS, headers={"Host": host}).status_code == 200


def test_the_operator_reads_an_image_whose_project_is_no_org(yard):
    with client(yard, "--operator") as operator:
        image = operator.get("/compute/v1/projects/debian-cloud/global/images/family/debian-12")
        assert image.json()["status"] == "READY"


def test_a_refusal_for_rate_has_googles_reason():
    status, body = compute_api.refusal(PodyardError(Code.RATE_LIMITED, "Wait."), NETWORKS)
    assert (status, body["error"]["errors"][0]["reason"]) == (429, "rateLimitExceeded")


def batch(http, *requests, end="--edge--", **headers):
    parts = (
        f"--edge\r\nContent-Type: application/http\r\nContent-ID: <call+{at}>\r\n\r\n{request}\r\n"
        for at, request in enumerate(requests)
    )
    headers["Content-Type"] = 'multipart/mixed; boundary="edge"'
    return http.post("/batch/compute/v1", content="".join(parts) + end, headers=headers)


def test_each_call_of_a_batch_gets_its_own_answer(http):
    network = json.dumps({"name": "batched", "autoCreateSubnetworks": False, "description": "é"})
    response = batch(
        http,
        f"POST {NETWORKS} HTTP/1.1\r\nContent-Type: application/json\r\n\r\n{network}",
        f"GET {NETWORKS}?filter=name+eq+%22bat.%2A%22 HTTP/1.1\n\n",
        f"GET {NETWORKS.replace('demo', 'other')}",
        f"POST {NETWORKS} HTTP/1.1\r\n\r\n{{",
        f"DELETE {NETWORKS}/batched HTTP/1.1",
    )
    head = f"Content-Type: {response.headers['Content-Type']}\r\n\r\n"
    parts = email.message_from_string(head + response.text).get_payload()
    assert [part["Content-ID"] for part in parts] == [f"<response-call+{at}>" for at in range(5)]
    answers = [part.get_payload() for part in parts]
    assert [each.split()[1] for each in answers] == ["200", "200", "403", "400", "200"]
    (listed,) = json.loads(answers[1].partition("\r\n\r\n")[2])["items"]
    assert listed["description"] == "é"


def test_a_bad_batch_is_refused_whole(http):
    make = f'POST {NETWORKS}\r\n\r\n{{"name": "never", "autoCreateSubnetworks": false}}'
    assert "Part 2" in refusal(batch(http, make, "GET /metrics HTTP/1.1"))[2]
    assert "closing boundary" in refusal(batch(http, make, make, end=""))[2]
    assert "multipart/mixed" in refusal(http.post("/batch/compute/v1", json={}))[2]
    assert "up to 1000 calls" in refusal(batch(http, *[make] * 1001))[2]
    assert refusal(batch(http, make, Authorization="Bearer nonsense"))[0] == 401
    assert http.get(f"{NETWORKS}/never").status_code == 404
