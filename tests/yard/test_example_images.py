"""The images in `deploy/examples`, run as their first lines say."""

import json
import re
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from programs import EXAMPLES, command, run, started
from real_yard import PODYARD


def test_smoke_as_typed(yard):
    yard.cli("push", EXAMPLES / "smoke", "smoke:v1")
    done = yard.cli("run", "--gpu", "l4-fraction", "smoke:v1", "--", "nvidia-smi", "-L")
    assert done.stdout.startswith("GPU 0: NVIDIA L4 (simulated)")
    verified = yard.cli("verify", re.search(r"job-\w+", done.stderr)[0]).stdout
    assert ("smoke:v1" in verified, "a new sandbox" in verified) == (True, True)


@pytest.mark.heavy
async def test_smoke_computes(yard):
    async with yard.client() as client:
        await client.push(EXAMPLES / "smoke", "smoke:v1")
        assert "within" in (await run(client, command("python", "smoke.py", image="smoke:v1"))).text


async def test_a_model_is_trained_and_then_used(yard):
    infer = {"image": "model:v1", "gpu": "trn2"}
    async with yard.client() as client:
        await client.push(EXAMPLES / "train", "train:v2")
        await client.push(EXAMPLES / "model", "model:v1")
        trained = await run(client, command("python", "train.py", image="train:v2", gpu="h100"))
        own = await run(client, command("python", "infer.py", **infer))
        inputs = {"trained": {"job": trained.job.id}}
        given = await run(client, command("python", "infer.py", inputs=inputs, **infer))
    assert float(re.search(r"accuracy ([\d.]+)%", trained.text)[1]) > 95
    assert given.text.startswith("/podyard/input/trained/model.json on trn2")
    assert all(min(map(ran.text.count, "#+.")) > 100 for ran in (own, given))
    assert all(ran.job.certified and ran.job.charge_ticks for ran in (trained, own, given))


async def test_resnet_names_the_same_classes_as_a_job_and_by_itself(yard):
    async with yard.client() as client:
        await client.push(EXAMPLES / "resnet", "resnet:v1")
        ran = await run(client, command("python", "resnet.py", image="resnet:v1"))
    alone = subprocess.check_output([sys.executable, EXAMPLES / "resnet" / "resnet.py"], text=True)
    classes = re.findall(r"class +\d+", ran.text)
    assert len(classes) == 5
    assert classes == re.findall(r"class +\d+", alone)


async def test_a_server_answers_through_forward_until_its_job_ends(yard):
    async with yard.client() as client:
        await client.push(EXAMPLES / "server", "server:v3")
        job = await started(client, command("python", "serve.py", image="server:v3"), b"listening")
        forward = yard.spawn(
            PODYARD, "forward", job.id, "0:8000", stderr=subprocess.PIPE, text=True
        )
        url = "http://" + re.search(r"127\.0\.0\.1:\d+", forward.stderr.readline())[0]
        fetch = build_opener(ProxyHandler({})).open
        assert json.load(fetch(url))["job"] == job.id
        for _ in range(10):
            assert json.load(fetch(url, b'{"a": [[1, 2]], "b": [[3], [4]]}')) == {"product": [[11]]}
        await client.stop(job.id)
    assert forward.wait() == 0


@pytest.mark.heavy
@pytest.mark.timeout(900)
async def test_jax_sees_a_slice_and_shards_over_it(yard):
    async with yard.client() as client:
        await client.push(EXAMPLES / "jax", "jax:v1")
        ran = await run(client, command("python", "sharded.py", image="jax:v1", gpu="v5p-16"))
    assert ran.text.splitlines() == [
        "8 devices on v5p-16",
        "the gradient lies on 8 devices, and matches one device's",
        "XLA joined the shards with all-reduce",
    ]
