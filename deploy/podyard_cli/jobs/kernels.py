"""`podyard matmul` and `podyard conv2d`."""

import asyncio
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import podyard
from podyard.base import npy
from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.client import Client
from podyard.hardware.specs import Dtype
from podyard.messages.facts import OUTPUTS, RESULT_NAME, State
from podyard.messages.replies import Job
from podyard.messages.requests import JobRequest
from podyard.messages.tasks import Kernel
from podyard_cli import output
from podyard_cli.jobs import arrays, bookings, job_views
from podyard_cli.options import Count, JobOptions, Json, Org
from podyard_cli.shape_options import one_or_two

Out = Annotated[
    Path | None,
    Parameter(name="--output", alias="-o", help="The .npy file to write the result to."),
]

Rounding = Annotated[
    Dtype, Parameter(help="`bf16` rounds the operands as the hardware does, and sums in float32.")
]

_DEFAULTS = JobOptions()


async def matmul(
    a: Path,
    b: Path,
    /,
    *,
    out: Out = None,
    dtype: Rounding = "float32",
    job: JobOptions = _DEFAULTS,
    org: Org = None,
    json: Json = False,
) -> int:
    """Multiply two .npy arrays in float32, on all the devices that the job has.

    Example: `podyard matmul a.npy b.npy -o c.npy --gpu l4`

    Parameters
    ----------
    a
        An M x K matrix, a stack of them, or a vector.
    b
        A K x N matrix, a stack of them, or a vector. Stacks are broadcast as in numpy.
    """
    task = {"kind": "matmul", "dtype": dtype}
    return await _compute(task, {"a": a, "b": b}, out, job, org, json)


async def conv2d(
    x: Path,
    w: Path,
    /,
    *,
    out: Out = None,
    stride: str = "1",
    padding: str = "0",
    dilation: str = "1",
    groups: Count = 1,
    layout: Literal["nhwc", "nchw"] = "nhwc",
    dtype: Rounding = "float32",
    job: JobOptions = _DEFAULTS,
    org: Org = None,
    json: Json = False,
) -> int:
    """Convolve .npy images with .npy filters in float32, on all the devices that the job has.

    Example: `podyard conv2d x.npy w.npy -o y.npy --padding 1 --gpu l4`

    Parameters
    ----------
    x
        The images: batch, height, width, channels.
    w
        The filters: height, width, input channels, output channels.
    stride
        N, or HEIGHT,WIDTH.
    padding
        Zeros on each side: N, or HEIGHT,WIDTH.
    dilation
        The step between a filter's taps: N, or HEIGHT,WIDTH.
    groups
        Each of this many shares of the filters reads only its own share of the channels.
    layout
        `nchw` takes and gives PyTorch's order: NCHW images and OIHW filters.
    """
    task = {
        "kind": "conv2d",
        "stride": one_or_two(stride, "--stride"),
        "padding": one_or_two(padding, "--padding"),
        "dilation": one_or_two(dilation, "--dilation"),
        "groups": groups,
        "layout": layout,
        "dtype": dtype,
    }
    return await _compute(task, {"x": x, "w": w}, out, job, org, json)


async def _compute(
    task: dict[str, Any],
    operands: dict[str, Path],
    out: Path | None,
    options: JobOptions,
    org: str | None,
    json: bool,
) -> int:
    # All that can be refused here is refused before a byte is sent, or a tick is spent.
    shapes = {name: npy.shape_of(path) for name, path in operands.items()}
    fields = options.fields()
    stand_ins = {name: {"values": [0]} for name in operands}
    trial = convert(fields | {"task": task | stand_ins}, JobRequest).task
    assert isinstance(trial, Kernel)
    trial.result_shape(shapes)
    _check_destination(out, is_needed=not (options.detach or options.sweep.array))

    async with podyard.connect(org) as yard:
        with output.bars() as progress:
            files = {name: {"file": await yard.upload(p, progress)} for name, p in operands.items()}
        job = await yard.submit(fields | {"task": task | files})
        await bookings.note_cut_limits(yard, [(job, fields.get("limit_s"))])
        if not options.detach:
            job = await _see_through(yard, job)
        if out and job.state == State.SUCCEEDED:
            first = await anext(arrays.opened(yard, [job]))  # An array's jobs all give the same.
            with output.bars() as progress:
                await yard.download(first.id, f"{OUTPUTS}/{RESULT_NAME}", out, progress)
            output.tell(f"wrote {out}")
        elif options.detach:
            output.tell(f"`podyard wait {job.id}`, then `podyard pull {job.id}`, gets the result.")
            if out:
                output.tell(f"With --detach, nothing is written to {out}.")
    output.print_json(job) if json else job_views.show_job(job)
    return int(not options.detach and job.state != State.SUCCEEDED)


async def _see_through(yard: Client, job: Job) -> Job:
    """Wait for a job and repeat its log. Ctrl-C stops the job, not only the wait."""
    job_views.announce(job)
    try:
        with job_views.watching(job) as on_change:
            job = await yard.wait(job, on_change)
    except asyncio.CancelledError:
        output.tell(f"stopping {job.id}")
        await yard.stop(job.id)
        raise
    if job.is_array:
        return job
    log = b"".join([data async for data in yard.logs(job.id)])
    for line in log.decode(errors="replace").splitlines():
        output.tell(line)
    return job


def _check_destination(out: Path | None, *, is_needed: bool) -> None:
    if out is None:
        if is_needed:
            raise PodyardError(Code.BAD_REQUEST, "Say where the result goes, with -o FILE.npy.")
        return
    if not _can_write(out):
        raise PodyardError(
            Code.BAD_FILE, f"Cannot write the result to {out}. Name a writable file."
        )


def _can_write(out: Path) -> bool:
    try:
        if out.exists() and not out.is_file():  # Such as /dev/null.
            return not out.is_dir() and os.access(out, os.W_OK)
        folder = next(parent for parent in Path(os.path.realpath(out)).parents if parent.exists())
    except OSError:
        return False
    return folder.is_dir() and os.access(folder, os.W_OK)
