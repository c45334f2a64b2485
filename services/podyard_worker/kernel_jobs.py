"""Matmul and conv2d jobs: operands into device memory, the numba core, and `result.npy` out."""

import math
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from podyard import kernels, npy
from podyard.messages.facts import RESULT_NAME, File, Operands
from podyard.messages.tasks import TO_HWIO, TO_NCHW, TO_NHWC, Conv2d, Kernel, Matmul
from podyard.shapes import spell
from podyard.units import KIB, format_size
from podyard_worker import loading
from podyard_worker.threads import in_thread
from podyard_worker.workload import TaskFailed, Workload

# A job within both takes a fraction of a millisecond: less than waking a thread for it would.
_TRIVIAL_BYTES = 48 * KIB
_TRIVIAL_FLOPS = 2_000_000

_Floats = NDArray[np.float32]


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, so that no job pays for it."""
    kernels.matmul(np.ones((2, 2)), np.ones((2, 2)))
    kernels.conv2d(np.ones((1, 2, 2, 1)), np.ones((1, 1, 1, 1)))


class KernelJob(Workload):
    _result: _Floats | None = None
    _threads = 0
    """None at all for a trivial job, which runs on the event loop."""

    @property
    def task(self) -> Kernel:
        assert isinstance(self.job.request.task, Kernel)
        return self.job.request.task

    @property
    def operands(self) -> Operands:
        assert self.job.operands
        return self.job.operands

    @property
    def flops(self) -> int:
        shapes, task = self.operands.shapes, self.task
        if isinstance(task, Matmul):
            depth = shapes["b"][0]
        else:
            depth = math.prod(shapes["w"][1:] if task.layout == "nchw" else shapes["w"][:3])
        return 2 * depth * math.prod(self.operands.result)

    async def prepare(self, held: AsyncExitStack) -> None:
        means, instance, needed = self.means, self.grant.instances[0], self.operands.real_bytes
        if needed > means.machine.memory_bytes:
            raise TaskFailed(
                f"This job needs {format_size(needed)} of real memory, "
                f"and its worker has {format_size(means.machine.memory_bytes)}."
            )
        self._files = {
            name: await self._fetch(file, held) for name, file in self.job.inputs.items()
        }
        await means.kernels_ready.wait()
        if needed > _TRIVIAL_BYTES or self.flops > _TRIVIAL_FLOPS:
            cores = math.ceil(instance.cpu_milli / 1000)
            self._threads = await held.enter_async_context(means.machine.room(needed, cores))
        self._memory = await held.enter_async_context(means.driver.attach(self.grant, instance))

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
        return {RESULT_NAME: await self.means.files.put(self.job.org, parts)}

    async def _fetch(self, file: File, held: AsyncExitStack) -> Path | bytes:
        if file.data is not None:
            return file.data
        copy = held.enter_context(tempfile.NamedTemporaryFile(dir=self.means.scratch))  # noqa: SIM115
        async for page in self.means.files.pages(self.job.org, file):
            copy.write(page)
        copy.flush()
        return Path(copy.name)

    def _compute(self, cancel: kernels.Cancel) -> _Floats:
        task, shapes, threads = self.task, self.operands.shapes, max(1, self._threads)
        device = f"a simulated {self.grant.device.title}" if self.grant.device else "the host"
        self.say(f"{task.kind} of {' and '.join(map(spell, shapes.values()))} on {device}")
        turned = isinstance(task, Conv2d) and task.layout == "nchw"
        try:
            first, second = (
                self._load(name, axes if turned else None, cancel)
                for name, axes in zip(shapes, (TO_NHWC, TO_HWIO), strict=True)
            )
            result = self._memory.array(self.operands.result)
        except MemoryError as error:
            raise TaskFailed(str(error)) from None

        began = time.perf_counter()
        if isinstance(task, Matmul):
            kernels.matmul(first, second, threads=threads, out=result, cancel=cancel)
        else:
            out = None if turned else result
            y = kernels.conv2d(
                first, second, task.stride, task.padding, threads=threads, out=out, cancel=cancel
            )
            if turned:
                result[...] = y.transpose(TO_NCHW)
        took_s = time.perf_counter() - began
        self.say(
            f"computed {spell(result.shape)} in {took_s * 1000:,.2f} ms on {threads} real "
            f"core{'s' * (threads > 1)} ({self.flops / took_s / 1e9:,.1f} GFLOP/s)"
        )
        return result

    def _load(self, name: str, axes: tuple[int, ...] | None, cancel: kernels.Cancel) -> _Floats:
        """An operand in device memory, with its axes in the order `axes`."""
        shape = self.operands.shapes[name]
        array = self._memory.array(tuple(shape[axis] for axis in axes) if axes else shape)
        as_given = array.transpose(np.argsort(axes)) if axes else array
        if dtype := loading.load(self.task.arrays()[name], self._files.get(name), as_given, cancel):
            self.say(f"note: {name} is {dtype}, and lost precision when rounded to float32")
        return array
