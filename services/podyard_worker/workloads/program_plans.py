"""Gathers all that a program needs, and puts it together as a plan for its keeper."""

import asyncio
import platform
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from podyard.base.errors import PodyardError
from podyard.base.units import MIB
from podyard.domain.mounts import overlap
from podyard.messages.facts import Materials, Mount, Outcome, Setting
from podyard.messages.tasks import Command, Function
from podyard.messages.work import MAX_REASON
from podyard.runtime.volume_root import make_passage
from podyard_worker.attempt.gangs import own_interface
from podyard_worker.attempt.machine import (
    AttemptMachine,
)
from podyard_worker.devices.driver import Driver, Loan
from podyard_worker.keeper import protocol as p
from podyard_worker.materials.fetching import Fetcher
from podyard_worker.materials.store import AttemptFiles
from podyard_worker.sandbox import Bind, Caps, Layout, Places, system
from podyard_worker.sandbox.layout import Outbound
from podyard_worker.workloads import environment, function_layout
from podyard_worker.workloads.checkpoints import CheckpointFolder
from podyard_worker.workloads.container_layout import InContainer
from podyard_worker.workloads.programs import Programs
from podyard_worker.workloads.workload import TaskFailed


class ProgramPlanner:
    loan: Loan
    _task: Command | Function

    def __init__(
        self,
        machine: AttemptMachine,
        programs: Programs,
        driver: Driver,
        files: AttemptFiles,
        checkpoint: CheckpointFolder,
        tell: Callable[[str], None],
    ) -> None:
        self._machine, self._job, self._grant = machine, machine.job, machine.grant
        self._programs, self._rules, self._keepers = programs, programs.rules, programs.keepers
        self._driver, self._files, self._checkpoint, self._tell = driver, files, checkpoint, tell
        self.hosts = machine.grant.ranks_of(machine.job.request.task)
        self.mine = [n for n, each in enumerate(self.hosts) if each.worker == files.worker]
        """The numbers of its ranks on this worker."""
        self._variables: dict[str, str] = {}
        self._with_packages = False
        self._container: InContainer | None = None
        self._cores: dict[int, int] = {}
        self._interface: str | None = None

    def borrow(self, held: AsyncExitStack, cores_it_has: dict[int, int] | None = None) -> None:
        """Its devices, and on a real host its cores."""
        instance, cores = self.hosts[self.mine[0]], self._programs.cores
        self.loan = held.enter_context(self._driver.lend(self._machine.id, self._grant, instance))
        if self._grant.physical:
            near = self.loan.near_cores()
            self._cores = cores_it_has or cores.choose(instance.cpu_milli, near)
            held.enter_context(cores.taken(self._cores))

    async def plan(self, task: Command | Function, held: AsyncExitStack) -> p.Plan:
        self._task, programs, rules = task, self._programs, self._rules.sandbox
        materials, leads = self._job.materials or Materials(), self.mine[0] == 0
        if materials.container and not rules.enabled:
            raise TaskFailed("A container image runs in a sandbox, and those are now turned off.")
        if materials.container and (lack := self._keepers.greeting.no_containers):
            raise TaskFailed(lack)
        make_passage(self._keepers.scratch.of(self._machine.id).path)
        if task.env or task.secrets:
            try:
                self._variables = await self._files.variables()
            except PodyardError as refusal:
                raise TaskFailed(refusal.message) from None
        volumes = await asyncio.to_thread(self._binds, materials.mounts) if materials.mounts else ()
        fetcher = Fetcher(
            self._job.org,
            self._rules,
            self._files,
            programs.cache,
            held,
            self._tell,
            programs.unpacker,
        )
        given, wheels = await fetcher.fetch(task, materials)
        self._with_packages = "packages" in given
        self._tell("Fetching its checkpoint.")
        await self._checkpoint.restore()

        layout = Layout(
            checkpoint=str(self._checkpoint.path),
            confined=rules.enabled,
            host_network=rules.network is True or not rules.enabled,
            outbound=await self._outbound(),
            given={place: str(path) for place, path in given.items()},
            volumes=volumes,
            ways=programs.ways(),
            seccomp=rules.seccomp,
        )
        if isinstance(task, Function):
            layout = function_layout.lay_out(task, layout, self._rules)
        if fetcher.container:
            self._container = InContainer(fetcher.container, fetcher.container_python)
            layout = self._container.lay_out(layout)
        host_network, notes = layout.host_network, fetcher.notes
        layout = replace(layout, devices=self.loan.parts(host_network=host_network))
        if len(self.mine) < len(self.hosts) and not host_network:
            lack = "only an outbound network" if layout.outbound else "no network"
            notes.append(
                f"this gang spans workers and jobs here have {lack}, so only ranks "
                "on the same worker can reach each other"
            )
        if self._grant.physical and host_network and len(self.mine) < len(self.hosts):
            self._interface = own_interface(self._files.bus)
        setting = self._setting(layout, wheels)
        limits = self._rules.limits
        return p.Plan(
            argv=self._command(),
            image=task.image,
            layout=layout,
            ranks=tuple(map(self._plan_a_rank, self.mine)),
            is_gang=len(self.hosts) > 1,
            has_door=task.has_door,
            stdin=task.stdin if isinstance(task, Command) else None,
            log_bytes=limits.log_mib * MIB,
            grace_s=limits.stop_grace_s,
            disk=p.DiskRules(
                most_bytes=limits.job_disk_mib * MIB,
                reserve_bytes=limits.disk_reserve_mib * MIB,
                room_bytes=self._machine.assignment.room_bytes,
                counts_checkpoint=leads or not self._checkpoint.is_shared,
                store_is_here=programs.store_is_here,
            ),
            memory_bytes=None if self._grant.physical else programs.memory_bytes,
            notes=tuple(notes) if leads else (),
            unlisted_scripts=frozenset(fetcher.unlisted_scripts),
            memo=p.Memo(setting, tuple(fetcher.cached), self._cores),
        )

    def _command(self) -> tuple[str, ...]:
        return self._container.command(self._task) if self._container else self._task.command()

    async def _outbound(self) -> Outbound | None:
        rules, task = self._rules.sandbox, self._task
        if rules.network != "outbound" or (isinstance(task, Function) and task.block_network):
            return None
        try:
            return await self._programs.outbound.make(rules, self._files.bus.hosts(), self._tell)
        except PodyardError as lack:
            cause = f"This yard's worker cannot make an outbound network. {lack.message}"
            raise TaskFailed(cause[:MAX_REASON]) from None

    def _setting(self, layout: Layout, wheels: dict[str, str]) -> Setting:
        greeting, container = self._keepers.greeting, self._container
        python = container.python_version if container else platform.python_version()
        if not layout.confined:
            return Setting(None, layout.host_network, python, wheels)
        return Setting(
            sandbox=greeting.sandbox,
            network="outbound" if layout.outbound else layout.host_network,
            python=python,
            packages=wheels,
            limits=greeting.limited_by,
            cores=greeting.pinned_by if self._cores else None,
            seccomp=layout.seccomp,
        )

    def _plan_a_rank(self, number: int) -> p.RankPlan:
        limits, host = self._rules.limits, self.hosts[number]
        memory_bytes = host.memory_mib * MIB
        if limits.job_memory_mib:
            memory_bytes = min(memory_bytes, limits.job_memory_mib * MIB)
        elif not self._grant.physical:  # A simulated host may have more than its real machine.
            memory_bytes = min(memory_bytes, self._programs.memory_bytes)
        caps = Caps(memory_bytes, limits.job_processes, tuple(sorted(self._cores)))
        name = f"Its rank {number}, on {host.host}," if len(self.hosts) > 1 else "It"
        return p.RankPlan(number, name, caps)

    def _binds(self, mounts: tuple[Mount, ...]) -> tuple[Bind, ...]:
        """This blocks. The operator may have taken a folder back since the job was submitted."""
        binds, programs = [], self._programs
        in_a_container = self._job.materials and self._job.materials.container
        pythons = [] if in_a_container else system.python_folders()
        for mount in mounts:
            if any(overlap(mount.path, str(needed)) for needed in pythons):
                raise TaskFailed(
                    f"{mount.name!r} cannot be mounted at {mount.path}: Python is there."
                )
            if mount.folder:
                if programs.volume_root.read_mark() != programs.sight.root_mark:
                    raise TaskFailed(
                        "Its worker has lost sight of the volumes.", None, Outcome.LOST
                    )
                source, writable = programs.volume_root.make(self._job.org, mount.folder), True
            elif (
                (folder := self._rules.folders.get(mount.name))
                and self._job.org in folder.orgs
                and programs.may_mount(Path(folder.path))
            ):
                source, writable = Path(folder.path), folder.writable
            else:
                raise TaskFailed(f"The operator no longer offers the folder {mount.name!r}.")
            binds.append(Bind(str(source.resolve()), mount.path, writable and mount.writable))
        return tuple(binds)

    def environment(
        self, rank: int, places: Places, rendezvous: tuple[str, int] | None, door_fd: int | None
    ) -> dict[str, str]:
        ranks = len(self.hosts)
        env = {"PODYARD_JOB": self._job.job, "PODYARD_ORG": self._job.org}
        env["PODYARD_ATTEMPT"] = str(self._machine.number)
        if (index := self._machine.job.index) is not None:
            env["PODYARD_INDEX"] = str(index)
        env |= environment.of_the_sandbox(
            places, self.loan.programs(places), with_packages=self._with_packages
        )
        env |= environment.of_the_allocation(self._grant, rank, ranks)
        env |= self.loan.variables(rank, ranks, places, confined=self._rules.sandbox.enabled)
        if self._interface:
            env |= dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), self._interface)
        if rendezvous:
            env |= environment.of_a_rank(rank, ranks, rendezvous, self._command())
        if door_fd is not None:
            env["PODYARD_DOOR_FD"] = str(door_fd)
        return (self._container.environment(env) if self._container else env) | self._variables
