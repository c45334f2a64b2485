"""Matmul and conv2d jobs: operands into device memory, the numba core, and `result.npy` out."""

import math
import tempfile
import time
from contextlib import AsyncExitStack
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from podyard import kernels, pod
from podyard.base import npy
from podyard.base.errors import PodyardError
from podyard.base.shapes import Shape, spell
from podyard.base.stacks import Dimensions
from podyard.base.units import KIB, format_size
from podyard.domain.payloads import INLINE_BYTES
from podyard.hardware.model import format_time
from podyard.hardware.plans import Convolution, Plan, Product, Work, best_plan, mesh_bytes, on_mesh
from podyard.hardware.topology import topology_of
from podyard.messages.facts import RESULT_NAME, File, Operands
from podyard.messages.tasks import TO_HWIO, TO_NCHW, TO_NHWC, Conv2d, Kernel
from podyard_worker.attempt.machine import AttemptMachine
from podyard_worker.devices.memory import device_bytes
from podyard_worker.materials.store import AttemptFiles
from podyard_worker.threads import in_thread
from podyard_worker.workloads import loading
from podyard_worker.workloads.workload import Resources, TaskFailed, Workload

# A job within both takes a fraction of a millisecond: less than waking a thread for it would.
_TRIVIAL_BYTES = 48 * KIB
_TRIVIAL_FLOPS = 2_000_000
_TRIVIAL_RESULT_BYTES = INLINE_BYTES - 256
"""With its header, it goes along with the report."""

_Floats = NDArray[np.float32]

_topology_of = lru_cache(maxsize=4096)(topology_of)


class KernelJob(Workload):
    task: Kernel
    _result: _Floats | None = None
    _threads = 0
    """None at all for a trivial job, which runs on the event loop."""

    def __init__(self, machine: AttemptMachine, resources: Resources, files: AttemptFiles) -> None:
        super().__init__(machine, resources, files)
        self.is_trivial = (
            not (self.job.inputs or self.job.payload)
            and self.resources.kernels_ready.is_set()
            and not on_mesh(self.work, self.grant.ask.count or 1)
            and self.operands.real_bytes <= _TRIVIAL_BYTES
            and self.flops <= _TRIVIAL_FLOPS
            and 4 * math.prod(self.operands.result) < _TRIVIAL_RESULT_BYTES
        )

    @property
    def operands(self) -> Operands:
        assert self.job.operands
        return self.job.operands

    @cached_property
    def work(self) -> Work:
        return self.task.work(self.operands.shapes)

    @cached_property
    def flops(self) -> int:
        depth = self.work.k if isinstance(self.work, Product) else math.prod(self.work.w[:3])
        return 2 * depth * math.prod(self.operands.result)

    async def prepare(self, held: AsyncExitStack) -> None:
        resources, grant, needed = self.resources, self.grant, self.operands.real_bytes
        self._topology = _topology_of(grant.ask, tuple(grant.hosts), device_bytes(grant))
        try:
            self._plan = best_plan(self.work, self._topology)
        except PodyardError as error:
            raise TaskFailed(error.message) from None
        self._on_mesh = on_mesh(self.work, self._topology.devices)
        if self._on_mesh:
            needed += mesh_bytes(self.work, self._topology)
        if needed > resources.machine.memory_bytes:
            raise TaskFailed(
                f"On {self._topology.name} this job needs {format_size(needed)} of real memory, "
                f"and its worker has {format_size(resources.machine.memory_bytes)}."
            )
        self._files = {
            name: await self._fetch(file, held) for name, file in self.job.inputs.items()
        }
        await resources.kernels_ready.wait()
        if self.task.dtype == "bf16":  # A slow import, which neither start-up nor a bill waits for.
            await in_thread(lambda: import_module("ml_dtypes"))
        if self._on_mesh or needed > _TRIVIAL_BYTES or self.flops > _TRIVIAL_FLOPS:
            cores = math.ceil(sum(instance.cpu_milli for instance in grant.instances) / 1000)
            self._threads = await held.enter_async_context(resources.machine.room(needed, cores))
        self._memories = await held.enter_async_context(self.driver.attach(grant))

    async def run(self) -> None:
        cancel = kernels.Cancel()
        if self._threads:
            self._result = await in_thread(lambda: self._compute(cancel), cancel.set)
        else:
            self._result = self._compute(cancel)

    async def outputs(self) -> dict[str, File]:
        if self._result is None:
            return {}
        data = self._result.reshape(-1).view(np.uint8).data
        parts: list[bytes | memoryview] = [npy.float32_header(self._result.shape), data]
        return {RESULT_NAME: await self.files.put(parts)}

    async def _fetch(self, file: File, held: AsyncExitStack) -> Path | bytes:
        if not file.is_object:
            return await self.files.read(file)
        copy = held.enter_context(tempfile.NamedTemporaryFile(dir=self.resources.scratch))  # noqa: SIM115
        async for page in self.files.pages(file):
            copy.write(page)
        copy.flush()
        return Path(copy.name)

    def _compute(self, cancel: kernels.Cancel) -> _Floats:
        task, shapes, threads = self.task, self.operands.shapes, max(1, self._threads)
        count, device = self._topology.devices, self.grant.device
        where = f"{count if count > 1 else 'a'} simulated {device.title}" if device else "the host"
        self.say(f"{task.kind} of {' and '.join(map(spell, shapes.values()))} on {where}")
        turned = isinstance(task, Conv2d) and task.layout == "nchw"
        first, second = (
            self._load(name, axes if turned else None, cancel)
            for name, axes in zip(shapes, (TO_NHWC, TO_HWIO), strict=True)
        )
        result = self._array(self.operands.result)

        began = time.perf_counter()
        work = self.work
        y = (
            np.empty(work.result, np.float32)
            if turned and isinstance(work, Convolution)
            else result
        )
        (self._spread if self._on_mesh else self._alone)(first, second, y, threads, cancel)
        if turned:
            result[...] = y.transpose(TO_NCHW)
        took_s = time.perf_counter() - began
        self.say(
            f"computed {spell(result.shape)} in {took_s * 1000:,.2f} ms on {threads} real "
            f"core{'s' * (threads > 1)} ({self.flops / took_s / 1e9:,.1f} GFLOP/s)"
        )
        return result

    def _alone(
        self, a: _Floats, b: _Floats, out: _Floats, threads: int, cancel: kernels.Cancel
    ) -> None:
        """One device in float32: the arrays are in its memory already."""
        if isinstance(work := self.work, Product):
            kernels.matmul(a, b, threads=threads, out=out, cancel=cancel)
        else:
            kernels.conv2d(a, b, **work.options, threads=threads, out=out, cancel=cancel)
        if self._topology.spec:
            self.modelled_s = (modelled := self._plan.time).total_s
            took = format_time(modelled.total_s)
            self.say(f"modelled on {self._topology.name}: {took}, limited by {modelled.limit}")

    def _spread(
        self, a: _Floats, b: _Floats, out: _Floats, threads: int, cancel: kernels.Cancel
    ) -> None:
        """Shard the operands as the plan says, and let `podyard.pod` do the rest."""
        work, plan = self.work, self._plan
        mesh = pod.Mesh(
            self._topology,
            plan.mesh,
            lambda device, shape, dtype: self._memories[device].array(shape, dtype),
            threads,
            cancel,
        )
        if isinstance(work, Product):
            _multiply(mesh, work, plan, a, b, out)
        else:
            x = mesh.shard(a, *plan.operands[0], dtype=work.dtype)
            w = mesh.shard(b, *plan.operands[1], dtype=work.dtype)
            pod.conv2d(x, w, **work.options, out=plan.result).numpy(out=out)

        report = mesh.report()
        self.modelled_s = report.modelled_s
        if mesh.size > 1:
            self.sharding = plan.mesh
            self.say(f"sharded on {mesh}")
        self.say(str(report))

    def _array(self, shape: Shape) -> _Floats:
        """On a mesh, whole arrays lie on the host. Otherwise they lie on the one device."""
        return np.empty(shape, np.float32) if self._on_mesh else self._memories[0].array(shape)

    def _load(self, name: str, axes: tuple[int, ...] | None, cancel: kernels.Cancel) -> _Floats:
        """An operand, with its axes in the order `axes`."""
        shape = self.operands.shapes[name]
        array = self._array(tuple(shape[axis] for axis in axes) if axes else shape)
        as_given = array.transpose(np.argsort(axes)) if axes else array
        dtype = loading.load(self.task.arrays()[name], self._files.get(name), as_given, cancel)
        if dtype and self.task.dtype == "float32":
            self.say(f"note: {name} is {dtype}, and lost precision when rounded to float32")
        return array


def _multiply(
    mesh: pod.Mesh, work: Product, plan: Plan, a: _Floats, b: _Floats, out: _Floats
) -> None:
    """`out = a @ b`, in the plan's form: one stack of matrices by another of as many."""
    a_order, b_order, out_order = Dimensions.of(a.shape, b.shape).orders()
    (items, m, n, k), (a_split, b_split) = (work.items, work.m, work.n, work.k), plan.operands
    left = mesh.shard(a.transpose(a_order).reshape(items, m, k), *a_split, dtype=work.dtype)
    right = mesh.shard(b.transpose(b_order).reshape(items, k, n), *b_split, dtype=work.dtype)
    result, target = pod.matmul(left, right, out=plan.result), out.transpose(out_order)
    if target.flags.c_contiguous:
        result.numpy(out=target.reshape(result.shape))
    else:
        target[...] = result.numpy().reshape(target.shape)
