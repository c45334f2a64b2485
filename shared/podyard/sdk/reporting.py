"""What `enable_output` shows: instances' own output, their progress, and the bill."""

import codecs
import sys
from collections.abc import Sequence
from contextlib import suppress

from podyard.client import Client
from podyard.errors import PodyardError
from podyard.messages.facts import State
from podyard.messages.replies import Job
from podyard.money import format_ticks


class Reporter:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._said: dict[str, str] = {}

    async def echo(self, client: Client, job_id: str) -> None:
        """Pass on what a job prints, in whole lines, so that several instances' do not mix."""
        decoder = codecs.getincrementaldecoder("utf-8")
        decoders = {fd: decoder("backslashreplace") for fd in (1, 2)}
        unfinished = {1: "", 2: ""}
        with suppress(PodyardError):
            async for fd, data in client.output(job_id, follow=True):
                text = unfinished[fd] + decoders[fd].decode(data)
                cut = max(text.rfind("\n"), text.rfind("\r")) + 1
                _write(fd, text[:cut])
                unfinished[fd] = text[cut:]
        for fd, text in unfinished.items():
            _write(fd, text and text + "\n")

    def progress(self, name: str, job: Job) -> None:
        if job.state == State.RUNNING:
            news = f"is running on {job.instance_type} in {job.zone}"
        elif job.state == State.QUEUED and job.reason:
            news = f"is queued. {job.reason}"
        else:
            return
        if self._said.get(job.id) != news:
            self._said[job.id] = news
            self._say(f"{name}: {job.id} {news}")

    def summarise(self, jobs: Sequence[Job]) -> None:
        if not (ran := [job for job in jobs if job.certified]):
            return
        charge = format_ticks(sum(job.charge_ticks or 0 for job in ran))
        self._say(
            f"{len(ran)} instance{'s' * (len(ran) > 1)}, {ran[0].currency} {charge}. "
            f"`podyard status --label run={ran[0].labels['run']}` has the details."
        )

    def _say(self, line: str) -> None:
        if self.enabled:
            _write(2, line + "\n")


def _write(fd: int, text: str) -> None:
    stream = sys.stdout if fd == 1 else sys.stderr
    with suppress(OSError, ValueError):  # A closed pipe is for the program to find.
        stream.write(text)
        stream.flush()
