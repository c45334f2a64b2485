"""Going through the jobs of an array, of which there may be a million."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing
from typing import TypeVar

from podyard.base.errors import Code, PodyardError
from podyard.messages.replies import Job

_AT_ONCE = 16

_R = TypeVar("_R")


def in_order(
    jobs: AsyncIterator[Job], fetch: Callable[[Job], Coroutine[None, None, _R]]
) -> "aclosing[AsyncGenerator[tuple[Job, _R]]]":
    """Each job with what was fetched for it. A few fetches are in flight at once.

    A job whose files have expired does not hold up the others: that is raised at the end.
    """

    async def results() -> AsyncGenerator[tuple[Job, _R]]:
        flying: deque[tuple[Job, asyncio.Task[_R]]] = deque()
        first_expired, expired = None, 0
        try:
            while True:
                while len(flying) < _AT_ONCE and (job := await anext(jobs, None)):
                    flying.append((job, asyncio.create_task(fetch(job))))
                if not flying:
                    break
                job, fetching = flying.popleft()
                try:
                    result = await fetching
                except PodyardError as refusal:
                    if refusal.code != Code.EXPIRED:
                        raise
                    first_expired, expired = first_expired or refusal, expired + 1
                else:
                    yield job, result
        finally:
            for _, fetching in flying:
                fetching.cancel()
            await asyncio.gather(*(fetching for _, fetching in flying), return_exceptions=True)
        if first_expired:
            others = f" The files of {expired - 1:,} more are gone too." if expired > 1 else ""
            raise PodyardError(Code.EXPIRED, f"{first_expired}{others}")

    return aclosing(results())
