"""`podyard run` and `rerun`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Annotated, Any

from cyclopts import Parameter

import podyard
from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.client import Client
from podyard.messages.replies import Job
from podyard.messages.requests import JobRequest
from podyard.messages.tasks import BASE_IMAGE
from podyard_cli import output
from podyard_cli.jobs import arrays, bookings, following, job_views, program_options, rerun_changes
from podyard_cli.jobs.forward import Forwarder, parse_ports
from podyard_cli.jobs.naming import JobName
from podyard_cli.jobs.program_options import ProgramOptions
from podyard_cli.jobs.run_arguments import Program, not_run_if_refused
from podyard_cli.options import JobOptions, Json, Org

_DEFAULTS, _NOTHING_GIVEN = JobOptions(), ProgramOptions()

_Fields = dict[str, Any]
_Submit = Callable[[Client, _Fields], Awaitable[Job]]


def run(
    image: Annotated[str, Parameter(name="IMAGE")],
    /,
    *,
    given: ProgramOptions = _NOTHING_GIVEN,
    job: JobOptions = _DEFAULTS,
    org: Org = None,
    json: Json = False,
    program: Annotated[Program, Parameter(parse=False)],
) -> int:
    """Run a command in a sandbox and stream its output, or run a Python app.

    The command follows `--`; without one, a container image runs its own. All that follows
    FILE.py[::NAME] is the app's. This exits with the job's own status, 124 at its limit, 130 when
    stopped, and otherwise 125. If the terminal closes, the job runs on. An array shows its
    progress in place of output, and exits with 0 if all its jobs succeed, and else with 1.

    Example: `podyard run --gpu h100 --limit 60 . -- python train.py`

    Example: `podyard run --gpu any --from torch:2 . -- python train.py`

    Example: `podyard run app.py --n 100`

    Parameters
    ----------
    image
        A folder, as `.` or `./DIR`; NAME:TAG, from `podyard push`; `python:base`; or an app's
        FILE.py[::NAME].
    """
    if program.is_app:
        if job != _DEFAULTS or given != _NOTHING_GIVEN:
            raise _usage("An app's functions choose their own GPUs and limits, in its file.")
        from podyard_cli.jobs.apps import run_app

        return run_app(image, program.words, org=org, json=json)
    is_plain = image == BASE_IMAGE or program_options.is_a_folder(image)
    if is_plain and not (program.words or given.base or given.entrypoint):
        raise _usage(
            f"Give the command after `--`, as in `podyard run {image} -- python train.py`."
        )
    task = {"kind": "command", "image": image, "argv": program.words, **given.task_fields()}
    request = job.fields() | {"task": task}
    convert(request | {"task": task | {"image": ""}}, JobRequest)
    return _start(Client.submit, request, given, job, org, json)


def rerun(
    name: JobName,
    /,
    *,
    resume: Annotated[bool, Parameter(show_default=False)] = False,
    failed: Annotated[bool, Parameter(show_default=False)] = False,
    image: str | None = None,
    given: ProgramOptions = _NOTHING_GIVEN,
    job: JobOptions = _DEFAULTS,
    org: Org = None,
    json: Json = False,
    program: Annotated[Program, Parameter(parse=False)],
) -> int:
    """Submit a job's request again, with any options changed, and follow it as `run` does.

    A new command may follow `--`. For a colleague's job, give its variables and secrets again.
    `--booking none` or `--group none` runs it outside the one that it was in.

    Example: `podyard rerun job-7k2m9qx4ab --resume --limit 2d`

    Parameters
    ----------
    resume
        Start from a copy of its checkpoint.
    failed
        Of an array that has ended, only the jobs that did not succeed.
    image
        Another image, or a folder as it is now, such as `.`.
    """
    if failed and job.sweep.array is not None:
        raise _usage("--failed chooses the indexes, so it does not go with --array.")
    if failed and (given.publish or given.interactive or given.tty):
        raise _usage("-i, -t and --publish lead to one job, so they do not go with --failed.")
    task: _Fields = {"image": image, "argv": program.words}
    task = {field: value for field, value in task.items() if value} | given.task_fields()
    if image and not program_options.is_a_folder(image):  # It is whole, and lies on no other.
        task.setdefault("base", None)

    async def submit(yard: Client, changes: _Fields) -> Job:
        earlier = await yard.find(name)
        if failed:
            changes = changes | {"array": await rerun_changes.failed_indexes(yard, earlier)}
        try:
            return await yard.rerun(earlier.id, changes, resume=resume)
        except PodyardError as refusal:
            raise await rerun_changes.with_a_way_out(yard, refusal, earlier, changes) from None

    changes = rerun_changes.with_places_left(job.given()) | {"task": task}
    return _start(submit, changes, given, job, org, json)


def _start(
    submit: _Submit,
    request: _Fields,
    given: ProgramOptions,
    options: JobOptions,
    org: str | None,
    json: bool,
) -> int:
    if given.publish and options.detach:
        raise _usage(
            "--publish lasts only while this waits. After --detach, use `podyard forward`."
        )
    if (given.interactive or given.tty) and options.detach:
        raise _usage("-i and -t last only while this waits. After --detach, use `podyard exec`.")
    if "array" in request and (given.publish or given.interactive or given.tty):
        raise _usage("-i, -t and --publish lead to one job, so they do not go with --array.")
    sources, ports = given.sources(), [parse_ports(each) for each in given.publish or ()]

    async def start() -> int:
        async with podyard.connect(org) as yard, AsyncExitStack() as held:
            forwarders = [await held.enter_async_context(Forwarder(yard, *pair)) for pair in ports]
            if not given.interactive:
                await held.enter_async_context(following.note_on_stdin())
            await program_options.upload(yard, request["task"], sources)
            if options.detach:
                job = await submit(yard, request)
                job_views.tell_notes([job])
                await bookings.note_cut_limits(yard, [(job, request.get("limit_s"))])
                output.print_json(job) if json else job_views.show_job(job)
                return 0
            with following.interruptions() as interruptions:
                job_views.announce(job := await submit(yard, request))
                job_views.tell_notes([job])
                await bookings.note_cut_limits(yard, [(job, request.get("limit_s"))])
                for forwarder in forwarders:
                    await forwarder.serve(job.id)
                try:
                    job = await _follow(yard, job, given, interruptions, json)
                except following.NobodyWatches as left:
                    if json:
                        output.print_json(await yard.get(job.id))
                    return left.status
            if job.is_array and not json:
                await arrays.show_failures(yard, job)
        output.print_json(job) if json else output.tell(following.summary(job))
        return following.exit_status(job)

    with not_run_if_refused():
        return asyncio.run(start())


async def _follow(
    yard: Client, job: Job, given: ProgramOptions, interruptions: asyncio.Queue[int], json: bool
) -> Job:
    async with AsyncExitStack() as held:
        stdin = None
        if given.interactive or given.tty:
            passing = following.passing_stdin_on(yard, job, stdin=given.interactive, tty=given.tty)
            stdin = await held.enter_async_context(passing)
        try:
            return await following.see_through(
                yard, job, interruptions, json=json, has_terminal=given.tty
            )
        except following.NobodyWatches:
            if stdin:
                await yard.stop(job.id)
                output.tell(f"{job.id} has lost its stdin, and is stopped.")
            else:
                output.tell(f"{job.id} runs on. See `podyard logs -f {job.id}`, or `podyard stop`.")
            raise


def _usage(message: str) -> PodyardError:
    return PodyardError(Code.BAD_REQUEST, message)
