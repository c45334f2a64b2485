"""Running commands in a real yard's sandboxes."""

import asyncio
import io
import tarfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from podyard.messages.replies import Job

EXAMPLES = Path(__file__).parents[2] / "deploy" / "examples"


def command(*argv, gpu="l4", limit_s=120, job=None, **task):
    task = {"kind": "command", "argv": argv, **task}
    return {"gpu": gpu, "limit_s": limit_s, "task": task, **(job or {})}


def shell(script, **fields):
    return command("sh", "-c", textwrap.dedent(script), **fields)


def python(source, **fields):
    return command("python", "-c", textwrap.dedent(source), **fields)


@dataclass
class Ran:
    job: Job
    stdout: bytes
    stderr: bytes

    @property
    def text(self):
        """What a job that must have succeeded printed."""
        assert self.job.state == "succeeded", (self.job.reason, self.stderr)
        return self.stdout.decode()


async def run(client, request):
    return await ended(client, await client.submit(request))


async def ended(client, job):
    job = await client.wait(job)
    pieces = [piece async for piece in client.output(job.id)]
    return Ran(job, *(b"".join(data for fd, data in pieces if fd == want) for want in (1, 2)))


async def started(client, request, words=b"ready"):
    """A job that has printed `words`."""
    job, log = await client.submit(request), b""
    async with asyncio.timeout(120):
        async for data in client.logs(job.id, follow=True):
            if words in (log := log + data):
                return job
    raise AssertionError(f"{await client.get(job.id)} printed only {log}")


def folder_of(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tar_of(path, *members):
    """Each member is a name with bytes for a file, or with a type and a target for a link."""
    with tarfile.open(path, "w") as archive:
        for name, *rest in members:
            member, data = tarfile.TarInfo(name), b""
            if len(rest) == 2:
                member.type, member.linkname = rest
            else:
                member.size = len(data := rest[0])
            archive.addfile(member, io.BytesIO(data))
    return path
