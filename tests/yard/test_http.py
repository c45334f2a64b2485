import base64
import json
from itertools import pairwise

import httpx
import jsonschema
import openapi_spec_validator
import pytest

from podyard.messages.schemas import bus_schemas
from real_yard import matmul, sleep, until

NAME = '<img src=x onerror="alert(1)"> =Straße'
FILE = 'a "page"; é.html'
SCRIPT = f"echo out; echo err >&2; yes '<script>' | head -c 1200000 > $PODYARD_OUTPUT/'{FILE}'"


class Api:
    """A client that holds every JSON reply to the schema that the OpenAPI document gives for it."""

    def __init__(self, yard, *who):
        issued = yard.json("token", *who)
        self.org = issued["org"]
        headers = {"Authorization": f"Bearer {issued['token']}"}
        self.http = httpx.Client(
            base_url=f"{issued['http_url']}/api/v1", headers=headers, timeout=60
        )
        self.document = self.http.get("/openapi.json").json()

    def __call__(self, route, body=None, status=200, id=None, **query):
        method, path = route.split()
        reply = self.http.request(method, path.format(id=id), params=query, json=body)
        assert reply.status_code == status, reply.text
        responses = self.document["paths"][f"/api/v1{path}"][method.lower()]["responses"]
        content = responses.get(str(status), responses["default"])["content"]
        schema = content[reply.headers["content-type"].partition(";")[0]].get("schema")
        if schema is None:
            return reply
        whole = schema | {"components": self.document["components"]}
        jsonschema.Draft202012Validator(whole).validate(reply.json())
        return reply.json()

    def settled(self, job):
        return until(lambda: (now := self("GET /jobs/{id}", id=job["id"]))["settled"] and now)

    def names(self, **query):
        return [job["name"] for job in self("GET /jobs", **query)["jobs"]]


@pytest.fixture(scope="module")
def clients(yard):
    made = [Api(yard, "--org", yard.new_org()), Api(yard), Api(yard, "--operator")]
    yield made
    for each in made:
        each.http.close()


@pytest.fixture(scope="module")
def job(clients):
    task = {"kind": "command", "argv": ["sh", "-c", SCRIPT]}
    return clients[0].settled(clients[0]("POST /jobs", {"gpu": "l4", "name": NAME, "task": task}))


def test_a_job_leaves_a_log_a_certificate_and_files_that_no_browser_would_run(clients, job):
    own = clients[0]
    assert (job["state"], job["name"]) == ("succeeded", NAME)
    page = own("GET /jobs/{id}/log", id=job["id"])
    log = base64.b64decode(page["data"])
    assert [log[start:end] for start, end in page["stderr"]] == [b"err\n"]

    file = own("GET /jobs/{id}/file", id=job["id"], name=f"outputs/{FILE}")
    assert file.content == (b"<script>\n" * 140_000)[:1_200_000]
    assert file.headers["content-type"] == "application/octet-stream"
    assert file.headers["content-disposition"] == (
        "attachment; filename*=UTF-8''a%20%22page%22%3B%20%C3%A9.html"
    )
    assert file.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in file.headers["content-security-policy"]
    own("GET /jobs/{id}/file", status=404, id=job["id"], name="outputs/other")

    certificate = own("GET /jobs/{id}/certificate", id=job["id"])
    for anyone in clients:
        proof = anyone("POST /verify", certificate)
        assert (proof["simulated"], proof["predicate"]["job"]) == (True, job["id"])
    certificate["publicKey"] = certificate["publicKey"][::-1]
    assert own("POST /verify", certificate, status=400)["error"]["code"] == "not_verified"


def test_a_tenant_sees_its_own_org_and_the_operator_all(clients, job):
    own, other, operator = clients
    for route in ("", "/log", "/files", "/certificate"):
        other("GET /jobs/{id}" + route, status=404, id=job["id"])
        assert operator("GET /jobs/{id}" + route, id=job["id"])
    other("GET /jobs/{id}/file", status=404, id=job["id"], name="job.log")
    other("POST /jobs/{id}/stop", status=404, id=job["id"])
    other("GET /jobs", status=403, org=own.org)
    other("GET /orgs", status=403)
    own("POST /jobs/{id}/bump", status=403, id=job["id"])
    assert operator("GET /jobs/find", name=job["id"][:-2])["id"] == job["id"]
    operator("POST /jobs/{id}/bump", status=400, id=job["id"])
    assert [each.names(name="STRASSE") for each in clients] == [[NAME], [], [NAME]]
    assert operator.names(name="STRASSE", org="demo") == []
    assert "?org=" in operator("GET /balance", status=400)["error"]["message"]
    assert operator("GET /balance", org=own.org)["spent_ticks"] >= job["charge_ticks"] > 0
    reserved = [
        {block["reservation"] for block in each("GET /fleet")["blocks"]} for each in clients
    ]
    assert reserved == [{None}, {None, "demo-a4x"}, {None, "demo-a4x"}]


def test_filters_and_pages_span_live_and_settled_jobs(clients):
    own, _, operator = clients
    for name, labels in [
        ("puce-1", {"hue": "1", "b": "1"}),
        ("puce-2", {"hue": "1"}),
        ("blue", {"hue": "2"}),
    ]:
        own.settled(own("POST /jobs", sleep(name=name, labels=labels)))
    live = own("POST /jobs", sleep(600, name="Puce-3", labels={"hue": "1"}))
    for each in (own, operator):
        a = {"labels[hue]": "1"}
        assert each.names(name="puce-") == each.names(**a) == ["Puce-3", "puce-2", "puce-1"]
        assert each.names(**a, **{"labels[b]": "1"}) == each.names(**a, name="-1") == ["puce-1"]
        assert each.names(**a, state="succeeded", name="puce") == ["puce-2", "puce-1"]
        assert each.names(**a, state="failed") == []
        assert each.names(**a, before=each("GET /jobs", **a, limit=2)["next"]) == ["puce-1"]

    (host,) = until(lambda: own("GET /jobs/{id}", id=live["id"])["hosts"])
    noted = {each["name"]: each for each in own("GET /hosts", idle=False)["hosts"]}
    assert [use["id"] for use in noted[host]["uses"]] == [live["id"]]
    assert all(each["uses"] or each["health"] != "up" for each in noted.values())
    operator("POST /jobs/{id}/stop", id=live["id"])
    assert own.settled(live)["reason"] == "Stopped by operator."


def test_the_feed_has_only_the_orgs_own_jobs(clients):
    own, other, _ = clients
    with own.http.stream("GET", "/events") as stream:
        lines = stream.iter_lines()
        assert (next(lines), next(lines)) == (": alive", "")
        assert stream.headers["content-type"].startswith("text/event-stream")
        assert stream.headers["cache-control"] == "no-store"
        other.settled(other("POST /jobs", sleep()))
        submitted = own("POST /jobs", sleep())
        for before, line in pairwise(lines):
            if line.startswith("data: "):
                assert before == "event: job"
                heard = json.loads(line.removeprefix("data: "))
                assert heard["org"] == own.org
                if heard["id"] == submitted["id"] and heard["settled"]:
                    return
    pytest.fail("the feed ended")


def test_anyone_gets_a_quote_and_only_the_operator_corrects_money(clients):
    own, _, operator = clients
    quote = own("POST /bookings/quote", {"gpu": "l4", "start": "+1h", "for_s": 3600})
    assert (quote["charge"], own("GET /bookings")["bookings"]) == ("4.550000", [])
    paid = own.settled(own("POST /jobs", sleep()))
    refund = {"id": paid["id"], "key": "k"}
    debit = {"org": own.org, "cents": 1, "reason": "a slip", "key": "k"}
    for route, body in (("POST /refunds", refund), ("POST /debits", debit), ("GET /usage", None)):
        own(route, body, status=403)
    assert operator("POST /refunds", refund)["amount_ticks"] == paid["charge_ticks"]
    assert operator("POST /debits", debit)["amount"] == "0.010000"
    assert own.org in {row["org"] for row in operator("GET /usage", by="user")["rows"]}


def test_documents_are_those_of_the_command_line(yard, clients, job):
    own = clients[0]
    for form in ("csv", "focus"):
        printed = yard.cli("statement", "--org", own.org, "--format", form).stdout
        assert own("GET /statement.csv", format=form).text.splitlines() == printed.splitlines()
    month = own("GET /statement")["month"]
    invoice = own("GET /invoice.html", month=month, buyer="<b>")
    assert invoice.text == yard.cli("invoice", month, "--org", own.org, "--buyer", "<b>").stdout
    assert invoice.headers["content-disposition"].startswith("attachment;")


@pytest.mark.parametrize(
    ("route", "given", "words"),
    [
        ("GET /jobs", {"limit": "many"}, "limit: Expected `int`"),
        ("GET /jobs", {"limit": [1, 2]}, "'limit' twice"),
        ("GET /jobs", {"stat": "failed"}, "Did you mean 'state'?"),
        ("GET /jobs", {"labels": "a=b"}, "labels[KEY]=VALUE"),
        ("GET /invoice", {}, "'month' is missing"),
        ("POST /jobs", {"body": sleep(gpu="h10")}, "h100"),
        ("POST /jobs", {}, "not valid JSON"),
        ("POST /verify", {"body": {}}, "not a certificate"),
    ],
)
def test_bad_input_is_named(clients, route, given, words):
    assert words in clients[0](route, status=400, **given)["error"]["message"]


def test_only_a_header_signs_a_request_in_and_no_other_origin_may_send_one(clients):
    own = clients[0]
    token = own.http.headers["Authorization"].removeprefix("Bearer ")
    url, before = own.http.base_url.join("jobs"), own.names()
    headers = {"Origin": "http://elsewhere.test", "Cookie": f"token={token}"}
    assert (
        httpx.post(url, json=sleep(), params={"token": token}, headers=headers).status_code == 401
    )
    asked = httpx.options(url, headers=headers | {"Access-Control-Request-Method": "POST"})
    assert "access-control-allow-origin" not in asked.headers
    assert own.names() == before
    page = httpx.get(url.join("/"))
    assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]
    assert httpx.get(url.join("/static/absent.js")).json()["error"]["code"] == "not_found"


def test_the_published_schemas_are_sound_and_tell_good_from_bad(yard, clients, job):
    own, schemas = clients[0], bus_schemas()
    openapi_spec_validator.validate(own.document)
    assert (
        own.http.get("/bus.json").json() == yard.json("schemas") == json.loads(json.dumps(schemas))
    )
    submit = schemas["subjects"]["podyard.jobs.submit"]
    request, reply = (
        jsonschema.Draft202012Validator(submit[part] | {"$defs": schemas["$defs"]})
        for part in ("request", "reply")
    )
    assert request.is_valid(matmul()) and reply.is_valid(job)
    assert not request.is_valid(matmul(limit=5)) and not reply.is_valid(job | {"state": "done"})
    for route in ("/me", "/pools", "/images", "/bookings", "/spending"):
        assert own(f"GET {route}")


def test_a_command_runs_inside_its_owners_job(clients):
    own, other, _ = clients
    job = own("POST /jobs", {"gpu": "l4", "task": {"kind": "command", "argv": ["sleep", "100"]}})
    until(lambda: own("GET /jobs/{id}", id=job["id"])["state"] == "running")
    asked = {"id": job["id"], "argv": ["sh", "-c", "printf $PODYARD_JOB; exit 3"]}
    done = own("POST /jobs/exec", asked)
    assert (done["exit_code"], base64.b64decode(done["stdout"]).decode()) == (3, job["id"])
    for endless in ({"argv": ["yes"]}, {"argv": ["sleep", "100"], "limit_s": 0.1}):
        assert own("POST /jobs/exec", asked | endless)["exit_code"] is None
    other("POST /jobs/exec", asked, status=404)
    own.settled(own("POST /jobs/{id}/stop", id=job["id"]))


def test_quotas_arrays_and_extensions(clients):
    own, other, operator = clients
    caps = {"org": own.org, "devices": {"t4": 1}}
    own("POST /orgs/quota", caps, status=403)
    assert operator("POST /orgs/quota", caps)["org_quota"]["devices"] == {"t4": 1}
    own("POST /quotas", {"user": "default", "longest_s": 86400})
    assert own("GET /quotas")["user_quota"]["longest_s"] == 86400
    assert other("GET /quotas")["org_quota"]["devices"] == {}

    array = own("POST /jobs", sleep(600, "t4", limit_s=60, array="4-5"))
    assert own("POST /jobs/extend", {"id": array["id"], "by_s": 30})["limit_s"] == 90
    jobs = own("GET /jobs", array=array["id"])["jobs"]
    assert [(job["index"], job["limit_s"]) for job in jobs] == [(4, 90), (5, 90)]
    assert own("GET /jobs", user="admin")["jobs"][0]["id"] == array["id"]
    assert own("GET /jobs", user="nobody")["jobs"] == []
    assert own.settled(own("POST /jobs/{id}/stop", id=array["id"]))["states"] == {"stopped": 2}
