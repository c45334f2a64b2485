"""What `enable_output` shows: instances' own output, their progress, and the bill. Work or
results that are lost are reported even without it."""

import asyncio
import codecs
import sys
from collections.abc import Sequence
from contextlib import suppress

from podyard.base.errors import PodyardError
from podyard.base.money import format_ticks
from podyard.base.units import format_size
from podyard.client import Client
from podyard.messages.facts import State
from podyard.messages.replies import Job
from podyard.sdk.protocol import LASTING_BYTES, UNFETCHED_BYTES

_LAG_S = 0.5
_WORTH_SAYING_S = 1.0


class Echo:
    """Passes on what a job prints, in whole lines, so that several instances' do not mix."""

    def __init__(self) -> None:
        self._heard, self._more = 0, asyncio.Event()

    async def follow(self, client: Client, job_id: str) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")
        decoders = {fd: decoder("backslashreplace") for fd in (1, 2)}
        unfinished = {1: "", 2: ""}
        with suppress(PodyardError):
            async for fd, data in client.output(job_id, follow=True):
                text = unfinished[fd] + decoders[fd].decode(data)
                cut = max(text.rfind("\n"), text.rfind("\r")) + 1
                _write(fd, text[:cut])
                unfinished[fd] = text[cut:]
                self._heard += len(data)
                self._more.set()
        for fd, text in unfinished.items():
            _write(fd, text and text + "\n")

    async def catch_up(self, printed: int) -> None:
        """Wait a little for so many bytes. They never come if the job sent them elsewhere."""
        if self._heard >= printed:
            return
        try:
            async with asyncio.timeout(_LAG_S):
                while self._heard < printed:
                    self._more.clear()
                    await self._more.wait()
        except TimeoutError:
            self._heard = printed


class Reporter:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._said: dict[str, str] = {}
        self._warned: set[str] = set()

    def progress(self, name: str, job: Job, waited_s: float) -> None:
        if job.state == State.RUNNING:
            news = f"is running on {job.instance_type} in {job.zone}"
        elif job.state == State.QUEUED and job.reason and waited_s > _WORTH_SAYING_S:
            news = f"is queued. {job.reason}"
        else:
            return
        if self._said.get(job.id) != news:
            self._said[job.id] = news
            self._say(f"{name}: {job.id} {news}")

    def python(self, asked: str, got: str) -> None:
        """Say once, even with no output enabled, that an image's `python_version` is not met."""
        if asked.split(".")[:2] != got.split(".")[:2]:
            self._warn(f"an image asks for Python {asked}, but instances here get {got}.", asked)

    def abandoned(self, spawned: int) -> None:
        if spawned:
            self._warn(
                f"cancelling {spawned} spawned call{'s' * (spawned > 1)}, as the app has ended. "
                "`get` waits for one."
            )

    def released(self) -> None:
        self._warn(
            f"an instance has over {format_size(LASTING_BYTES)} of spawned calls' results. It "
            "drops further ones as they are fetched, so `from_id` will not find those once the "
            "app has ended."
        )

    def not_kept(self, call_id: str) -> None:
        self._warn(
            f"an instance has no room to keep the result of {call_id}, and may have none for "
            f"later ones. It keeps up to {format_size(UNFETCHED_BYTES)} that nobody has fetched. "
            "`get` them before the app ends, or they are lost.",
            "not kept",
        )

    def summarise(self, jobs: Sequence[Job]) -> None:
        if not (ran := [job for job in jobs if job.certified]):
            return
        charge = format_ticks(sum(job.charge_ticks or 0 for job in ran))
        self._say(
            f"{len(ran)} instance{'s' * (len(ran) > 1)}, {ran[0].currency} {charge}. "
            f"`podyard status --label run={ran[0].labels['run']}` has the details."
        )

    def _warn(self, line: str, topic: str = "") -> None:
        """Once for each topic."""
        if (topic := topic or line) not in self._warned:
            self._warned.add(topic)
            _write(2, f"podyard: {line}\n")

    def _say(self, line: str) -> None:
        if self.enabled:
            _write(2, line + "\n")


def _write(fd: int, text: str) -> None:
    stream = sys.stdout if fd == 1 else sys.stderr
    with suppress(OSError, ValueError):  # A closed pipe is for the program to find.
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
