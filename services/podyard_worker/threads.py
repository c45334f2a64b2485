"""Blocking work, off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import anyio

_T = TypeVar("_T")


async def in_thread(work: Callable[[], _T], interrupt: Callable[[], None] | None = None) -> _T:
    """Run `work` in a thread. If cancelled, call `interrupt`, and wait for the thread all the same:
    it may be writing to memory that is about to be reset for another tenant."""
    done = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(done)
    finally:
        if not done.done():
            if interrupt:
                interrupt()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(done, return_exceptions=True)
