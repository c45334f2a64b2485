"""Running a job's tasks on several threads.

The caller and its helpers take tasks from one counter, without the GIL. A helper that has run out
watches for more for a moment before it sleeps, so a run of calls pays a microsecond each and not
the fifty that it takes to wake a thread. A helper that comes late is not waited for.

numba's `prange` is no substitute: by its threading layer, it aborts when two threads call it, or
kills a child that is forked after it.
"""

import operator
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from podyard.base.processors import available_cores
from podyard.kernels._arrays import address, aligned, data
from podyard.kernels._atomics import pause, peek, poke, swap, take, yield_core
from podyard.kernels._compile import brief_entry, entry, indirect, reader, routine
from podyard.kernels._ir import WORD

SCRATCH_ALONE = 8192
"""The floats of scratch memory that `run_alone` has."""

_MAX_THREADS = 256
_PAUSES = 8192
"""How long a thread spins before it gives up its core: 0.1 to 0.4 ms."""

# A team's desk is a table: an `_Order`, and then these words, on cache lines of their own.
_NEXT, _GAVE_UP, _SEATS, _SEAT = 16, 17, 24, 8
_IDLE, _OFFERED, _WORKING = range(3)


class Call(NamedTuple):
    """What a kernel is given beside the number of its task. All but `relu` are addresses."""

    plan: int
    a: int
    b: int
    c: int
    bias: int
    """Zero if there is none."""
    relu: int
    scratch: int
    flag: int
    """Its word is set when the call is cancelled."""


class Header(NamedTuple):
    """The start of a job's table. Its `Level`s follow, and then the kernel's plan."""

    code: int
    tasks: int
    """Of the whole stack."""
    tasks_an_item: int
    at_once: int
    """How many tasks a thread takes at a time."""
    scratch_each: int
    c_step: int
    levels: int


class Level(NamedTuple):
    """One dimension of a stack, and how far each operand moves along it. The last comes first."""

    size: int
    a_step: int
    b_step: int


def thread_limit(threads: int | None) -> int:
    if threads is None:
        threads = available_cores()
    elif threads < 1:
        raise ValueError(f"threads must be 1 or more, not {threads}.")
    return min(operator.index(threads), _MAX_THREADS)


class Team:
    """The helpers and the scratch memory that serve one call at a time."""

    def __init__(self) -> None:
        self._words = aligned((WORD * (_SEATS + _SEAT * _MAX_THREADS),))
        self._words.fill(0)
        self.desk, self.lead = address(self._words), _lead()
        self._bells: list[threading.Lock] = []
        self.allocate(0)

    def allocate(self, floats: int) -> None:
        self._buffer = aligned((floats,))
        self.scratch, self.floats = address(self._buffer), floats

    def call(self, threads: int) -> int:
        """Wake helpers. Returns how many threads there are, with the caller's."""
        if len(self._bells) < threads - 1:
            self._hire(threads - 1)
        bells = self._bells[: threads - 1]
        for bell in bells:
            if bell.locked():
                bell.release()
        return 1 + len(bells)

    def _hire(self, helpers: int) -> None:
        with suppress(RuntimeError):  # The system has no more threads to give.
            while len(self._bells) < helpers:
                bell = threading.Lock()
                work = _help(), bell, len(self._bells) + 1
                threading.Thread(None, self._serve, "podyard-kernel", work, daemon=True).start()
                self._bells.append(bell)

    def _serve(self, help_out: Callable[[int, int], None], bell: threading.Lock, seat: int) -> None:
        while bell.acquire():
            help_out(self.desk, seat)


class OwnDesk(threading.local):
    """For `run_alone`: each thread has a desk of its own, with scratch memory after it."""

    def __init__(self) -> None:
        self._memory = aligned((WORD * _SEATS + SCRATCH_ALONE,))
        self.desk = address(self._memory)


idle_teams: list[Team] = []
# A child inherits the teams but not their threads.
os.register_at_fork(after_in_child=idle_teams.clear)


class _Order(NamedTuple):
    job: int
    a: int
    b: int
    c: int
    bias: int
    relu: int
    scratch: int
    flag: int


_read_order, _read_header, _read_level = reader(_Order), reader(Header), reader(Level)
_run_kernel = indirect(Call, int)
_HEADER, _LEVEL = WORD * len(Header._fields), WORD * len(Level._fields)


@routine
def _work(desk: int, seat: int) -> None:
    order = _read_order(desk)
    job, levels = _read_header(order.job), order.job + _HEADER
    plan, scratch = levels + job.levels * _LEVEL, order.scratch + seat * job.scratch_each
    while not (peek(order.flag, 0) | peek(desk, _GAVE_UP)):
        first = take(desk, _NEXT, job.at_once)
        for index in range(first, min(first + job.at_once, job.tasks)):
            item, task = divmod(index, job.tasks_an_item)
            a, b, c = order.a, order.b, order.c + item * job.c_step
            for depth in range(job.levels):
                level = _read_level(levels + depth * _LEVEL)
                item, place = divmod(item, level.size)
                a, b = a + place * level.a_step, b + place * level.b_step
            call = Call(plan, a, b, c, order.bias, order.relu, scratch, order.flag)
            if _run_kernel(job.code, call, task):
                poke(desk, _GAVE_UP, 1)
        if first + job.at_once >= job.tasks:
            return


@routine
def _post(desk: int, order: _Order) -> None:
    for index in range(len(order)):
        poke(desk, index, order[index])
    poke(desk, _NEXT, 0)
    poke(desk, _GAVE_UP, 0)


@brief_entry
def run_alone(desk: int, job: int, a: int, b: int, c: int) -> None:
    """As `_lead`, for a job that needs no team: no helpers, no cancelling, and little scratch."""
    scratch, never_set = desk + WORD * _SEATS, desk + WORD * _GAVE_UP
    _post(desk, _Order(job, data(a), data(b), data(c), 0, 0, scratch, never_set))
    _work(desk, 0)


@entry
def _lead(
    desk: int,
    threads: int,
    job: int,
    a: int,
    b: int,
    c: int,
    bias: int,
    relu: int,
    scratch: int,
    flag: int,
) -> int:
    """`a`, `b`, `c`, `bias` and `flag` are the ids of arrays, or zero for no bias.

    Returns only once no helper is at work: they hold addresses that the caller may free.
    """
    _post(
        desk, _Order(job, data(a), data(b), data(c), bias and data(bias), relu, scratch, data(flag))
    )
    for seat in range(1, threads):
        poke(desk, _SEATS + _SEAT * seat, _OFFERED)
    _work(desk, 0)
    pauses = 0
    for seat in range(1, threads):
        while swap(desk, _SEATS + _SEAT * seat, _OFFERED, _IDLE) == _WORKING:
            pauses += 1
            if pauses < _PAUSES:
                pause()
            else:
                yield_core()
    return peek(desk, _GAVE_UP)


@entry
def _help(desk: int, seat: int) -> None:
    state, pauses = _SEATS + _SEAT * seat, 0
    while pauses < _PAUSES:
        pauses += 1
        pause()
        if peek(desk, state) == _OFFERED and swap(desk, state, _OFFERED, _WORKING) == _OFFERED:
            _work(desk, seat)
            poke(desk, state, _IDLE)
            pauses = 0
