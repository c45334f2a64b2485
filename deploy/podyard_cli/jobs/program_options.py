"""The options that say what a command is given."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from podyard.base.errors import Code, PodyardError
from podyard.client import Client
from podyard.client.container_sources import is_a_source
from podyard.domain.mounts import read_mounts
from podyard.messages.replies import Job
from podyard_cli import output
from podyard_cli.jobs.naming import is_an_id
from podyard_cli.options import Base, Interactive, Tty, pairs


@dataclass(frozen=True)
class Source:
    """What follows the `=` of an `--input`."""

    given: str
    path: Path | None
    """If there is such a file or folder. Otherwise it may name a job."""


@Parameter(name="*", group="What the command gets")
@dataclass(frozen=True, kw_only=True)
class ProgramOptions:
    env: Annotated[list[str] | None, Parameter(alias="-e")] = None
    """K=V, or K alone for its value here. May be repeated."""
    secret: list[str] | None = None
    """The variables of this secret. May be repeated."""
    inputs: Annotated[list[str] | None, Parameter(name="--input")] = None
    """NAME=PATH or NAME=JOB: a file, a folder or a job's outputs, at $PODYARD_INPUT/NAME."""
    volume: Annotated[list[str] | None, Parameter(alias="-v")] = None
    """`NAME[:PATH][:ro]`: mount a volume, by default at /volumes/NAME. May be repeated."""
    publish: Annotated[list[str] | None, Parameter(alias="-p")] = None
    """`[LOCAL:]PORT`, to reach a server in the job as with `podyard forward`. May be repeated."""
    each_host: Annotated[bool, Parameter(show_default=False)] = False
    """Run it on every host of a gang, with RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT."""
    base: Base = None
    entrypoint: str | None = None
    """A program in place of a container image's ENTRYPOINT, or '' for none."""
    interactive: Interactive = False
    tty: Tty = False

    def task_fields(self) -> dict[str, Any]:
        """Those that are given. Inputs are blank until `upload_inputs`."""
        read_mounts(self.volume or ())
        fields = {
            "env": variables(self.env or []),
            "secrets": self.secret,
            "volumes": self.volume,
            "inputs": {name: {"job": ""} for name in pairs(self.inputs)},
            "each_host": self.each_host,
            "base": self.base,
            "stdin": "terminal" if self.tty else "pipe" * self.interactive,
        }
        given = {name: value for name, value in fields.items() if value}
        if self.entrypoint is not None:
            given["entrypoint"] = [self.entrypoint] if self.entrypoint else []
        return given

    def sources(self) -> dict[str, Source]:
        return {name: _source(name, given) for name, given in pairs(self.inputs).items()}


def variables(given: list[str]) -> dict[str, str]:
    for name in given:
        if "=" not in name and name not in os.environ:
            raise PodyardError(
                Code.BAD_REQUEST, f"--env {name} has no value, and no such variable is set here."
            )
    return pairs(each if "=" in each else f"{each}={os.environ[each]}" for each in given)


def is_a_folder(image: str) -> bool:
    return image in (".", "..") or image.startswith(("./", "../", "/"))


async def upload(yard: Client, task: dict[str, Any], sources: dict[str, Source]) -> None:
    """Put the digests of a task's image and inputs in their places."""
    for name, source in sources.items():
        if source.path is None:
            task["inputs"][name] = {"job": await _job_id(yard, name, source.given)}
        elif job := await _job_named_like(yard, source.given):
            raise PodyardError(
                Code.BAD_REQUEST,
                f"--input {name}: {source.given!r} is both a "
                f"{'folder' if source.path.is_dir() else 'file'} here and the name of your job. "
                f"Write {name}=./{source.given} for the first, or {name}={job.id} for the job.",
            )
    with output.bars() as progress:
        for field in ("base", "image"):
            if is_a_source(task.get(field) or ""):
                task[field] = (await yard.import_container(task[field], progress)).name
        if is_a_folder(task.get("image", "")):
            task["image"] = await yard.upload_image(task["image"], progress)
        for name, source in sources.items():
            if source.path and source.path.is_dir():
                task["inputs"][name] = {"folder": await yard.upload_folder(source.path, progress)}
            elif source.path:
                task["inputs"][name] = {"file": await yard.upload(source.path, progress)}


def _source(name: str, given: str) -> Source:
    """A pulled folder has its job's id for a name, so `./ID` is the way to that."""
    if given and not is_an_id(given) and (path := Path(given).expanduser()).exists():
        return Source(given, path)
    if not given or "/" in given or len(given) > 255:
        raise _no_source(name, given)
    return Source(given, None)


async def _job_named_like(yard: Client, path: str) -> Job | None:
    """The user's job of that name. A path that only looks like the start of an id has none."""
    if "/" in path or path in (".", "..", "~") or not path.isprintable():
        return None
    try:
        job = await yard.find(path)
    except PodyardError as refusal:
        if refusal.code == Code.NOT_FOUND:
            return None
        if refusal.code != Code.BAD_REQUEST:
            raise
        # It could be several jobs, by their names or by their ids.
        own = yard.jobs(user=(await yard.whoami()).user, name=path)
        return await anext((job async for job in own if job.name == path), None)
    return job if job.name and path in (job.name, f"{job.name}_{job.index}") else None


async def _job_id(yard: Client, name: str, given: str) -> str:
    try:
        return given if is_an_id(given) else (await yard.find(given)).id
    except PodyardError as refusal:
        raise (_no_source(name, given) if refusal.code == Code.NOT_FOUND else refusal) from None


def _no_source(name: str, given: str) -> PodyardError:
    return PodyardError(Code.BAD_FILE, f"--input {name}: {given!r} is no file, folder or job's id.")
