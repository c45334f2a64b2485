"""An app with an image, volumes, secrets and concurrent functions, for the Python API's tests."""

import asyncio
import os
import threading
import time
from itertools import count
from pathlib import Path

import podyard as modal

HERE = Path(__file__).parent
VALUE = "".join(reversed("eulav-terces-a"))

data = modal.Volume.from_name("data", create_if_missing=True)
image = (
    modal.Image.debian_slim(python_version="3.2")
    .env({"FROM_IMAGE": "image", "STORED": "image"})
    .entrypoint(["/start.sh"])
    .add_local_file(HERE / "equipment" / "start.sh", "/start.sh")
    .add_local_dir(HERE / "equipment", "/root/equipment", ignore=["*.sh"])
    .workdir("/app/run")
    .add_local_file(HERE / "equipment" / "words.txt", "relative.txt")
    .add_local_python_source("odd_files")
)
app = modal.App("equipped", secrets=[modal.Secret.from_dict({"OF_APP": VALUE, "LATER": "app"})])

with modal.Image.debian_slim().imports():
    import in_no_image  # noqa: F401


def job():
    return os.environ["PODYARD_JOB"]


@app.function(
    image=image,
    volumes={"/root/.cache/data": data, "/read-only": data.read_only()},
    secrets=[
        modal.Secret.from_name("stored", required_keys=["STORED"]),
        modal.Secret.from_dict({"LAST": "dict", "UNSET": None}),
    ],
    memory=8,
    ephemeral_disk=1024,
    gpu="a10g",
    region=["nowhere", "sydney"],
    nonpreemptible=True,
    block_network=True,
    max_containers=1,
)
def inside(function, /, *args):
    return function(*args)


@app.cls(max_containers=1)
@modal.concurrent(max_inputs=3)
class Busy:
    @modal.enter()
    def open(self):
        self.threads, self.tasks = threading.Barrier(3), asyncio.Barrier(3)
        self.running = self.most = self.produced = 0
        self.unwound = asyncio.Event()

    @modal.method()
    def meet(self):
        self.threads.wait()
        return threading.get_ident(), job()

    @modal.method()
    async def meet_async(self):
        self.running += 1
        self.most = max(self.most, self.running)
        await self.tasks.wait()
        self.running -= 1
        return threading.get_ident(), self.most

    @modal.method()
    async def doze(self):
        try:
            yield "asleep"
            await asyncio.sleep(3600)
        finally:
            self.unwound.set()

    @modal.method()
    async def until_unwound(self):
        return await self.unwound.wait()

    @modal.method()
    def flood(self):
        for self.produced in count(1):
            yield bytes(2**20)

    @modal.method()
    def progress(self):
        return self.produced

    @modal.method()
    def divide(self, a, b):
        return a / b


@app.function(max_containers=1, timeout=2, startup_timeout=60)
@modal.concurrent(max_inputs=2)
def nap(seconds, status=None):
    time.sleep(seconds)
    if status:
        os._exit(status)
    return job()


@app.function(max_containers=2)
@modal.concurrent(max_inputs=2)
async def linger(seconds):
    await asyncio.sleep(seconds)
    return job()


@app.function(single_use_containers=True)
def once():
    return job()
