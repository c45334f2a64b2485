"""Regular expressions that a tenant may give: the common part of RE2's syntax.

Python's `re` backtracks, and `(a+)+b` would keep it busy for years. Here a pattern becomes an
automaton that reads each character once, and reports its work as it goes. `re` only ever tests one
character against one class.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

MAX_STATES = 1000
_MAX_DEPTH = 16
_CHARACTERS_A_STEP = 8
"""Reading this many by remembered moves takes about as long as visiting one state."""

_ASSERTION = re.compile(r"[$^]|\\[AzbB]")
_CHARACTER = re.compile(
    r"\[\^?\]?(?:[^\]\[\\]|\\.)*\]|\\[dDsSwWfnrtv]|\\x[0-9a-fA-F]{2}|\\[^0-9A-Za-z]|[^\\\[()|*+?]",
    re.DOTALL,
)
_GROUP = re.compile(r"\((?:\?:|(?!\?))")
_REPEAT = re.compile(r"(?:([*+?])|\{([0-9]{1,9})(,([0-9]{0,9}))?\})\??")
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_WORD = re.compile(r"\w", re.ASCII)


class BadPattern(Exception):
    """Its text says what is wrong, as a sentence."""


@dataclass(frozen=True)
class _Assertion:
    text: str

    def holds(self, before: str, after: str) -> bool:
        """Between two characters. Beyond either end of the text, a character is empty."""
        if self.text in ("^", r"\A"):
            return not before
        if self.text in ("$", r"\z"):
            return not after
        at_boundary = bool(_WORD.match(before)) != bool(_WORD.match(after))
        return at_boundary == (self.text == r"\b")


@dataclass(frozen=True)
class _Choice:
    sequences: list[list["_Node"]]


@dataclass(frozen=True)
class _Repeat:
    node: "_Node"
    least: int
    most: int | None


_Node = re.Pattern[str] | _Assertion | _Choice | _Repeat


class _Parser:
    def __init__(self, text: str) -> None:
        self._flags = re.ASCII | (re.IGNORECASE if text.startswith("(?i)") else 0)
        self._rest = text.removeprefix("(?i)")

    def whole(self) -> _Node:
        node = self._choice(depth=0)
        if self._rest:
            raise BadPattern("A `)` closes nothing.")
        return node

    def _choice(self, depth: int) -> _Node:
        sequences: list[list[_Node]] = [[]]
        while self._rest and self._rest[0] != ")":
            if self._rest[0] == "|":
                self._rest = self._rest[1:]
                sequences.append([])
            else:
                sequences[-1].append(self._repeated(self._atom(depth)))
        return _Choice(sequences)

    def _atom(self, depth: int) -> _Node:
        if assertion := self._take(_ASSERTION):
            return _Assertion(assertion[0])
        if self._take(_GROUP):
            if depth == _MAX_DEPTH:
                raise BadPattern("Its groups nest too deeply.")
            inner = self._choice(depth + 1)
            if not self._rest:
                raise BadPattern("A `(` is never closed.")
            self._rest = self._rest[1:]
            return inner
        if _REPEAT.match(self._rest) or not (character := self._take(_CHARACTER)):
            raise BadPattern(f"It is not understood from {self._rest[:20]!r} on.")
        # Python takes time in proportion to a range's width to compile it.
        if character[0].startswith("[") and re.search(r"[^\0-\x7f]|\\[uUN]", character[0]):
            raise BadPattern("Only ASCII may stand between `[` and `]`.")
        try:
            return re.compile(character[0], self._flags)
        except re.error as error:
            raise BadPattern(f"{character[0]} is not valid: {error.msg}.") from None

    def _repeated(self, node: _Node) -> _Node:
        if not (repeat := self._take(_REPEAT)):
            return node
        sign, first, comma, second = repeat.groups()
        if sign:
            least, most = _COUNTS[sign]
        else:
            least = int(first)
            most = least if not comma else int(second) if second else None
        if most is not None and most < least:
            raise BadPattern(f"{repeat[0]} counts backwards.")
        return _Repeat(node, least, most)

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self._rest):
            self._rest = self._rest[found.end() :]
        return found


@dataclass(eq=False)
class _State:
    following: list["_State"] = field(default_factory=list)
    condition: re.Pattern[str] | _Assertion | None = None
    """A character to read, or an assertion. Without one, the way on is free."""


class Pattern:
    """It matches whole texts. `spend` is told of each step of work, and may raise to end it."""

    def __init__(self, text: str, spend: Callable[[int], None]) -> None:
        self._spend, self._states, self._end = spend, 0, _State()
        self._start = self._build(_Parser(text).whole(), self._end)
        self._moves: dict[tuple[frozenset[_State], str, str], frozenset[_State]] = {}
        self._sets: dict[frozenset[_State], frozenset[_State]] = {}

    def matches(self, text: str) -> bool:
        self._spend(1 + len(text) // _CHARACTERS_A_STEP)
        states, before = frozenset([self._start]), ""
        for character in text:
            move = states, before, character
            if (reached := self._moves.get(move)) is None:
                reached = self._moves[move] = self._move(states, before, character)
            if not reached:
                return False
            states, before = reached, character
        return self._end in self._reachable(states, before, "")

    def _move(self, states: frozenset[_State], before: str, character: str) -> frozenset[_State]:
        reached = frozenset(
            state.following[0]
            for state in self._reachable(states, before, character)
            if isinstance(state.condition, re.Pattern) and state.condition.match(character)
        )
        # Equal sets become one object, or each look-up of a move would compare them in full.
        return self._sets.setdefault(reached, reached)

    def _reachable(self, states: frozenset[_State], before: str, after: str) -> set[_State]:
        """Without reading a character."""
        seen, waiting = set(), list(states)
        while waiting:
            if (state := waiting.pop()) in seen:
                continue
            seen.add(state)
            condition = state.condition
            if condition is None or (
                isinstance(condition, _Assertion) and condition.holds(before, after)
            ):
                waiting += state.following
        self._spend(len(seen))
        return seen

    def _build(self, node: _Node, then: _State) -> _State:
        """The state from which `node` is matched, and `then` reached."""
        self._states += 1
        if self._states > MAX_STATES:
            raise BadPattern("It is too long once its repeats are written out.")
        if isinstance(node, _Choice):
            return _State([self._build_all(sequence, then) for sequence in node.sequences])
        if not isinstance(node, _Repeat):
            return _State([then], node)
        start = _State([then])
        if node.most is None:
            start.following.append(self._build(node.node, start))
        else:
            for _ in range(node.most - node.least):
                start = _State([then, self._build(node.node, start)])
        for _ in range(node.least):
            start = self._build(node.node, start)
        return start

    def _build_all(self, sequence: list[_Node], then: _State) -> _State:
        if not sequence:
            self._states += 1
        for node in reversed(sequence):
            then = self._build(node, then)
        return then
