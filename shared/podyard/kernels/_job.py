"""A kernel with its plan for one shape, ready to run on any arrays of that shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from podyard.kernels._arrays import Floats, address
from podyard.kernels._blocks import pieces, round_up
from podyard.kernels._compile import address as code_address
from podyard.kernels._target import LINE
from podyard.kernels._threads import Call, Header, Level, Team, idle_teams

_KEPT_FLOATS = 2**25
"""Scratch memory is kept for the next call, unless there is more than this."""
_SHARES = 8
"""A long stack is handed out in at least this many parts to a thread, so that they end together."""
_MOST_AT_ONCE = 64


class Cancelled(Exception):
    """The kernel was cancelled, and its output is incomplete."""


class Cancel:
    """Stops the kernels that it was passed to within milliseconds. Any thread may set it."""

    def __init__(self) -> None:
        self._flag = np.zeros(1, np.int64)

    def set(self) -> None:
        self._flag[0] = 1

    def check(self) -> None:
        """Raise `Cancelled` if it is set."""
        if self._flag[0]:
            raise Cancelled


_NEVER = Cancel()


@dataclass(frozen=True)
class Stack:
    """The products that one call repeats a plan for. Their results lie `c_step` apart."""

    levels: Sequence[Level] = ()
    c_step: int = 0

    @property
    def items(self) -> int:
        return math.prod(level.size for level in self.levels)

    def threads_each(self, threads: int) -> int:
        """How many ways each item must be cut for `threads` to have about as much to do."""
        return 1 if self.items >= _SHARES * threads else threads // math.gcd(threads, self.items)


ALONE = Stack()

Kernel = Callable[[Call, int], int]
"""A routine that does one task. It returns 1 to give the whole job up."""


class Job:
    """`tasks` are those of one item of the stack. The plan's fields are followed by `table`."""

    def __init__(
        self,
        kernel: Kernel,
        plan: Sequence[int],
        *,
        tasks: int,
        threads: int,
        scratch: int = 0,
        table: ArrayLike = (),
        stack: Stack = ALONE,
    ) -> None:
        self.kernel = kernel
        self.threads = min(threads, tasks * stack.items)
        header = Header(
            code=code_address(kernel),
            tasks=tasks * stack.items,
            tasks_an_item=tasks,
            at_once=min(pieces(stack.items, _SHARES * threads), _MOST_AT_ONCE),
            scratch_each=round_up(scratch, LINE),
            c_step=stack.c_step,
            levels=len(stack.levels),
        )
        words = np.array([*header, *chain(*stack.levels), *plan], np.int64)
        self._words = np.concatenate([words, np.asarray(table, np.int64)])
        self.address, self.scratch = address(self._words), self.threads * header.scratch_each

    def run(
        self,
        a: Floats,
        b: Floats,
        c: Floats,
        bias: Floats | None = None,
        relu: bool = False,
        cancel: Cancel | None = None,
    ) -> bool:
        """Run every task. False if one gave up."""
        try:
            team = idle_teams.pop()
        except IndexError:
            team = Team()
        try:
            if team.floats < self.scratch:
                team.allocate(self.scratch)
            gave_up = team.lead(
                team.desk,
                team.call(self.threads) if self.threads > 1 else 1,
                self.address,
                id(a),
                id(b),
                id(c),
                0 if bias is None else id(bias),
                1 if relu else 0,
                team.scratch,
                id((cancel or _NEVER)._flag),
            )
        finally:
            if team.floats > _KEPT_FLOATS:
                team.allocate(0)
            idle_teams.append(team)
        if cancel:
            cancel.check()
        return not gave_up
