"""Many machines on loopback, each a home of its own, set up by the commands in the manual."""

import asyncio
import json
import os
import re
import shlex
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from pathlib import Path

import podyard
from podyard.base.sockets import reserve_port
from podyard.bus.jetstream import persist
from podyard.journal.stream import STREAM, Journal
from podyard_launcher.admin import operate
from real_yard import PODYARD, SMALL_FLEET, RealYard, until

MANUAL = Path(__file__).parents[2] / "docs" / "cluster.md"

FLEET = f"""{SMALL_FLEET}
[[blocks]]
name = "rack"
zone = "lab-b"
machine = "g6.xlarge"
hosts = 2
"""


def cluster_file(names):
    with ExitStack() as held:

        def port():
            reserve_port(listener := held.enter_context(socket.create_server(("127.0.0.1", 0))))
            return listener.getsockname()[1]

        return "".join(
            f'[[nodes]]\nname = "{name}"\nhost = "127.0.0.1"\n'
            f"port = {port()}\nroute_port = {port()}\nhttp_port = {port()}\n"
            f"https_port = {port()}\n"
            for name in names
        )


class RealCluster:
    """The machines share a working folder, which stands in for copying files between them."""

    def __init__(self, folder, nodes="abc", https=False):
        self.folder, self.machines = folder, {}
        (folder / "cluster.toml").write_text("https = true\n" * https + cluster_file(nodes))
        (folder / "fleet.toml").write_text(FLEET)

    def __getitem__(self, name):
        if name not in self.machines:
            self.machines[name] = machine = RealYard(self.folder / name)
            machine.folder = self.folder
        return self.machines[name]

    def follow(self, heading):
        """Run each command under one of the manual's headings, on the machines that it names."""
        section = MANUAL.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        steps = re.findall(r"^podyard (.*?)( &)? +# on (.*)$", section, re.MULTILINE)
        assert steps
        for command, background, where in steps:
            words, machines = shlex.split(command), [self[name] for name in where.split(", ")]
            if background:
                for machine in machines:
                    machine.spawn(PODYARD, *words)
                for machine in machines:
                    until(machine.pids)
                continue
            with ThreadPoolExecutor() as pool:
                outputs = list(pool.map(lambda machine, w=words: machine.cli(*w).stdout, machines))
            if (written := Path(outputs[0].strip())).suffix == ".worker":
                shutil.copy(written, self.folder)

    def client(self, org="acme"):
        home = self["a"].home
        return podyard.connect(url=home.address().url, creds=home.creds(org))

    async def journal_leader(self):
        """The node that leads the journal's stream."""
        async with operate(self["a"].home) as operator:
            js = Journal(operator.bus).stream.js
            while not (name := (await persist(lambda: js.stream_info(STREAM))).cluster.leader):
                await asyncio.sleep(0.1)
            return name

    async def until_every_node_is_current(self):
        # The leader calls a node current for a while after it has lost everything.
        streams = STREAM, "OBJ_files", "KV_leases"
        for name, stream in product("abc", streams):
            while not any(self[name].home.bus.glob(f"jetstream/*/streams/{stream}")):
                await asyncio.sleep(0.2)
        async with operate(self["a"].home) as operator:
            js = Journal(operator.bus).stream.js
            for stream in streams:
                while True:
                    info = (await persist(partial(js.stream_info, stream))).cluster
                    if info.leader and [peer.current for peer in info.replicas] == [True, True]:
                        break
                    await asyncio.sleep(0.2)

    def leader_of(self, process):
        """The node whose copy of a process was the last to take over."""
        return max(
            (line["time"], name)
            for name in "abc"
            for line in map(
                json.loads, (self[name].home.logs / f"{process}.jsonl").read_text().splitlines()
            )
            if line["event"] in ("leading", "joined")
        )[1]

    def signal(self, machine, number):
        """The whole machine, its supervisor first."""
        pids = self[machine].pids()
        for pid in (pids.pop("supervisor"), *pids.values()):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def close(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(RealYard.close, self.machines.values()))
