"""What stand-ins cannot show: a yard on this machine's own NVIDIA card, with its real driver.

These fill the card, so they run only when asked for, on a card that nobody else is using:

    ON_A_CARD=1 pytest -s tests/yard/real/test_on_a_card.py

The Python that runs them needs a PyTorch for CUDA. Figures are printed, and not asserted.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from container_images import docker_archive, layer, provide_tools, system
from podyard.runtime import bubblewrap
from programs import ended, folder_of, python, run, shell, started
from real_yard import RealYard, until

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not os.environ.get("ON_A_CARD"), reason="ON_A_CARD is not set"),
]

GIB = 2**30
MULTIPLIES = textwrap.dedent("""
    import time, torch
    a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    for _ in range(10):
        a @ a
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(2000):
        a @ a
    torch.cuda.synchronize()
    print(2000 * 2 * 8192**3 / (time.perf_counter() - began) / 1e12)
""")
TAKES_THE_CARD = textwrap.dedent("""
    import torch
    free, _ = torch.cuda.mem_get_info()
    memory = torch.empty(free - 2**30, dtype=torch.uint8, device="cuda")
""")
SUMS_IN_CUDA = """
#include <stdio.h>
__global__ void add(int *total) { atomicAdd(total, threadIdx.x); }
int main() {
    int *on_card, total = 0;
    if (cudaError_t error = cudaMalloc(&on_card, 4)) return puts(cudaGetErrorName(error)), 1;
    cudaMemset(on_card, 0, 4);
    add<<<1, 100>>>(on_card);
    cudaMemcpy(&total, on_card, 4, cudaMemcpyDeviceToHost);
    printf("%d\\n", total);
}
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yard = RealYard(tmp_path_factory.mktemp("lab"))
    try:
        yield yard.up("--this-machine")
        yard.assert_audit_is_clean()
    finally:
        yard.close()


async def on_the_card(lab, source, **fields):
    async with lab.client() as client:
        return await run(client, python(source, gpu="any", **fields))


def smi(field):
    query = "nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"
    return subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()


def test_the_doctor_finds_the_card_sound(own_yard):
    assert "CUDA ran on it in a sandbox" in own_yard.cli("doctor").stdout


async def test_a_model_trains_and_its_certificate_names_the_card(lab):
    source = """
        import torch
        from torch import nn
        torch.manual_seed(0)
        images = torch.randn(2048, 1, 8, 8)
        labels = (images.mean((1, 2, 3)) > 0).long()
        data = torch.utils.data.TensorDataset(images, labels)
        batches = torch.utils.data.DataLoader(data, 128, num_workers=2, pin_memory=True)
        model = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.Flatten(), nn.Linear(512, 2)).cuda()
        optimiser = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(10):
            for x, y in batches:
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(x.cuda()), y.cuda()).backward()
                optimiser.step()
        print((model(images.cuda()).argmax(1).cpu() == labels).float().mean().item())
        print(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    """
    ran = await on_the_card(lab, source)
    accuracy, uuid = ran.text.split()
    assert float(accuracy) > 0.9
    said = lab.json("verify", ran.job.id, "--require-hardware")["predicate"]
    hardware = said["hardware"][ran.job.hosts[0]]
    assert [card["uuid"] for card in hardware["cards"]] == [uuid]
    assert hardware["driver"] == smi("driver_version")[0]
    assert said["reset"]["zeroedBytes"] > said["reset"]["totalBytes"] - 2 * GIB
    print(json.dumps(said["reset"]), json.dumps(said["sandbox"]))


async def test_its_use_of_the_card_is_measured(lab):
    inside, outside = [], []
    for _ in range(2):
        ran = await on_the_card(lab, MULTIPLIES)
        inside.append(round(float(ran.text)))
        outside.append(round(float(subprocess.check_output([sys.executable, "-c", MULTIPLIES]))))
    (used,) = ran.job.usage.cards
    assert used.utilisation_percent > 0 and used.energy_j > 0
    assert used.peak_memory_bytes > 2 * 8192**2 * 2
    print(f"TFLOP/s in a job: {inside}, and with no sandbox: {outside}. {used}")


async def test_compilers_and_nccl_work_in_the_sandbox(lab):
    source = """
        import torch, torch.distributed as distributed
        distributed.init_process_group("nccl", "tcp://127.0.0.1:29500", rank=0, world_size=1)
        x = torch.arange(4.0, device="cuda")
        distributed.all_reduce(x)
        print(torch.compile(lambda x: (x * x + 1).sum())(x).item())
        distributed.destroy_process_group()
    """
    assert (await on_the_card(lab, source, limit_s=170)).text.split()[-1] == "18.0"


async def test_the_drivers_own_smi_shows_the_card(lab):
    async with lab.client() as client:
        ran = await run(client, shell("nvidia-smi -L", gpu="any"))
    assert re.findall(r"UUID: ([\w-]+)", ran.text) == [ran.job.usage.cards[0].uuid]


async def test_what_one_job_leaves_on_the_card_the_next_cannot_read(lab):
    plants = f"{TAKES_THE_CARD}print(memory.fill_(0x5A)[-1].item())"
    reads = f"{TAKES_THE_CARD}print(max(part.max().item() for part in memory.split(2**30)))"
    assert (await on_the_card(lab, plants)).text == "90\n"
    assert (await on_the_card(lab, reads)).text == "0\n"
    waits = []
    for _ in range(5):
        began = time.monotonic()
        await on_the_card(lab, "")
        waits.append(time.monotonic() - began)
    print(f"An empty job takes {statistics.median(waits):.1f} s, with its scrub.")


async def test_the_driver_refuses_a_job_that_lacks_the_cards_node(lab):
    """Two jobs on one machine both have the driver's common nodes, so only a card's own node
    keeps them apart."""
    source = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"

    def starts_cuda_with(nodes):
        binds = [word for node in nodes for word in ("--dev-bind", node, node)]
        walls = [
            "--unshare-all",
            "--cap-drop",
            "ALL",
            "--ro-bind",
            "/",
            "/",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
        ]
        argv = bubblewrap.find().path, *walls, *binds, sys.executable, "-c", source
        return subprocess.check_output(argv, text=True) == "0\n"

    common = ["/dev/nvidiactl", "/dev/nvidia-uvm"]
    assert starts_cuda_with([*common, *Path("/dev").glob("nvidia[0-9]*")])
    assert not starts_cuda_with(common)
    async with lab.client() as client:
        asks = "import torch; print(torch.cuda.is_available())"
        request = python(asks, gpu="none", env={"NVIDIA_VISIBLE_DEVICES": "all"})
        assert (await run(client, request)).text == "False\n"


async def test_a_job_that_ignores_sigterm_is_killed_and_its_memory_is_freed(lab):
    source = TAKES_THE_CARD + textwrap.dedent("""
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("ready", flush=True)
        while True:
            memory.add_(1)[0].item()
    """)
    async with lab.client() as client:
        job = await started(client, python(source, gpu="any"))
        await client.stop(job.id)
        assert (await ended(client, job)).job.state == "stopped"
    assert (await on_the_card(lab, f"{TAKES_THE_CARD}print(len(memory) > 2**30)")).text == "True\n"


async def test_a_programs_own_fault_is_named_and_the_card_stays(lab):
    source = """
        import torch
        torch.zeros(4, device="cuda")[torch.tensor([99], device="cuda")].item()
    """
    job = (await on_the_card(lab, source)).job
    assert (job.state, job.attempts) == ("failed", 1)
    assert "XID 43" in job.reason
    assert (await on_the_card(lab, "print('fine')")).text == "fine\n"


async def test_pinned_memory_counts_against_a_jobs_memory(lab):
    source = """
        import torch
        kept = [torch.ones(2**28, dtype=torch.uint8, pin_memory=True) for _ in range(48)]
    """
    job = (await on_the_card(lab, source, job={"memory_mib": 6144})).job
    assert job.state == "failed"
    assert "memory" in job.reason


async def test_a_job_keeps_its_card_through_a_restart_of_the_yard(lab):
    source = """
        import os, time, torch
        count = torch.zeros(1, device="cuda")
        print("ready", flush=True)
        while not os.path.exists("/tmp/enough"):
            count += 1
            time.sleep(0.01)
        print(count.item() > 0)
    """
    async with lab.client() as client:
        job = await started(client, python(source, gpu="any"))
    lab.cli("restart")
    lab.cli("exec", job.id, "--", "touch", "/tmp/enough")
    async with lab.client() as client:
        ran = await ended(client, job)
    assert (ran.text, ran.job.attempts) == ("ready\nTrue\n", 1)


async def test_a_card_that_somebody_else_is_using_is_not_given_out(lab):
    if len(smi("uuid")) > 1:
        pytest.skip("the job would get another card")
    source = "import torch; x = torch.ones(1, device='cuda'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    (stranger := lab.spawn(sys.executable, "-c", source, **pipes)).stdout.readline()
    until(lambda: f"{stranger.pid}" in lab.cli("admin", "hosts").stdout)
    async with lab.client() as client:
        job = await client.submit(shell("true", gpu="any"))
        assert (await client.get(job.id)).state == "queued"
        stranger.communicate(b"\n")
        assert (await client.wait(job)).state == "succeeded"


def test_a_python_function_runs_on_the_card(lab):
    app = """
        import podyard
        app = podyard.App("card")

        @app.function(gpu="any")
        def total(n: int) -> int:
            import torch
            return torch.arange(n, device="cuda").sum().item()

        @app.local_entrypoint()
        def main():
            print(list(total.map([10, 100])))
    """
    folder_of(lab.folder, {"app/card.py": textwrap.dedent(app)})
    assert "[45, 4950]" in lab.cli("run", "app/card.py").stdout


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_a_container_with_no_driver_of_its_own_runs_cuda(lab):
    provide_tools()
    (lab.folder / "sum.cu").write_text(SUMS_IN_CUDA)
    subprocess.run(["nvcc", "-o", "sum", "sum.cu"], cwd=lab.folder, check=True)
    needs = subprocess.check_output(["ldd", "sum", shutil.which("nvidia-smi")], cwd=lab.folder)
    files = {
        name: Path("/", name).read_bytes() for name in re.findall(r"\s/(\S+) \(", needs.decode())
    }
    layers = [system(), layer(files | {"bin/sum": (lab.folder / "sum").read_bytes()})]
    lab.cli("push", docker_archive(lab.folder / "image.tar", layers), "sum:1")
    assert lab.cli("run", "--gpu", "any", "sum:1", "--", "/bin/sum").stdout == "4950\n"
    lab.cli("run", "--gpu", "none", "sum:1", "--", "/bin/sum", status=1)
