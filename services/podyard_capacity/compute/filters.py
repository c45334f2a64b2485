"""The `filter` of a list, in both of Google's forms: `name = train*` and `name eq "train.*"`."""

import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from podyard_capacity.compute.links import last
from podyard_capacity.compute.patterns import BadPattern, Pattern
from podyard_capacity.compute.schema import Document, bad_parameter

_MAX_LENGTH = 1024
_MAX_TERMS = 16
_MAX_DEPTH = 16
_MAX_PATTERN_STEPS = 150_000
"""A request whose regular expressions take more is refused, even in the middle of a text."""

_COMPARISON = re.compile(r"""([\w.-]+)\s*(!=|<=|>=|[=:<>])\s*("[^"]*"|'[^']*'|[^\s()]+)""")
_BY_PATTERN = re.compile(r"([\w.-]+)\s+(eq|ne)\s+(?=[^\s)])")
_QUOTED_PATTERN = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'""", re.DOTALL)
_ORIGIN = re.compile(r"https?://[^/\s]{1,300}/compute/v1/")
"""A client knows a link as a URL. Here it begins at `projects/`."""
_OPEN, _CLOSE = re.compile(r"\("), re.compile(r"\)")
_AND, _OR, _NOT = (re.compile(rf"{word}(?=[\s(])") for word in ("AND", "OR", "NOT"))
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ADVICE = (
    "Use FIELD=VALUE, FIELD:PART or FIELD eq PATTERN, or one of != < <= > >= ne, joined by AND or "
    "OR."
)

_Test = Callable[[Document], bool]


class Filter:
    """A link also matches by its last part. As at Google, OR binds more tightly than AND."""

    def __init__(self, text: str) -> None:
        self.steps = 0
        """The work that it has done so far."""
        if len(text) > _MAX_LENGTH:
            raise bad_parameter("filter", text, f"Use up to {_MAX_LENGTH} characters.")
        self._text, self._rest = text, _ORIGIN.sub("", text).strip()
        self._terms = self._pattern_steps = 0
        self.holds: _Test = self._all_of(depth=0) if self._rest else lambda _: True
        if self._rest:
            raise bad_parameter("filter", text, "A `)` closes nothing.")

    def _all_of(self, depth: int) -> _Test:
        tests = [self._any_of(depth)]
        while self._rest and not _CLOSE.match(self._rest):
            self._take(_AND)
            tests.append(self._any_of(depth))
        return lambda document: all(test(document) for test in tests)

    def _any_of(self, depth: int) -> _Test:
        tests = [self._operand(depth)]
        while self._take(_OR):
            tests.append(self._operand(depth))
        return lambda document: any(test(document) for test in tests)

    def _operand(self, depth: int) -> _Test:
        if depth > _MAX_DEPTH:
            raise bad_parameter("filter", self._text, "It nests too deeply.")
        if self._take(_NOT):
            negated = self._operand(depth + 1)
            return lambda document: not negated(document)
        if not self._take(_OPEN):
            return self._term()
        inner = self._all_of(depth + 1)
        if not self._take(_CLOSE):
            raise bad_parameter("filter", self._text, "A `(` is never closed.")
        return inner

    def _term(self) -> _Test:
        self._terms += 1
        if self._terms > _MAX_TERMS:
            raise bad_parameter("filter", self._text, f"Use up to {_MAX_TERMS} terms.")
        if term := self._take(_BY_PATTERN):
            accepts = _whole_or_last_part(self._pattern().matches)
        elif term := self._take(_COMPARISON):
            accepts = self._comparison(term[2], term[3].strip("\"'"))
        else:
            raise bad_parameter("filter", self._text, _ADVICE)
        path, negated = _path(term[1]), term[2] in ("!=", "ne")
        return lambda document: any(map(accepts, self._texts(document, path))) != negated

    def _pattern(self) -> Pattern:
        if quoted := self._take(_QUOTED_PATTERN):
            text = quoted[1] or quoted[2] or ""
        else:
            text = _bare_pattern(self._rest)
            self._rest = self._rest[len(text) :].lstrip()
        try:
            return Pattern(text, self._spend_on_pattern)
        except BadPattern as problem:
            advice = f"The regular expression cannot be used. {problem}"
            raise bad_parameter("filter", self._text, advice) from None

    def _comparison(self, sign: str, value: str) -> Callable[[str], bool]:
        if sign in _ORDERS:
            return lambda text: _in_order(text, sign, value)
        pieces = (f"*{value}*" if sign == ":" else value).split("*")

        def matches(text: str) -> bool:
            self.steps += len(pieces) - 1
            return _has_pieces(text, pieces)

        return _whole_or_last_part(matches)

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self._rest):
            self._rest = self._rest[found.end() :].lstrip()
        return found

    def _texts(self, document: Document, path: list[str]) -> list[str]:
        """The values at a path, which may lead through lists."""
        values: list[Any] = [document]
        for name in path:
            inner = [value[name] for value in values if isinstance(value, dict) and name in value]
            values = [each for one in inner for each in (one if isinstance(one, list) else [one])]
        texts = list(map(_as_text, values))
        self.steps += len(path) + sum(1 + len(text) // 100 for text in texts)
        return texts

    def _spend_on_pattern(self, steps: int) -> None:
        self.steps += steps
        self._pattern_steps += steps
        if self._pattern_steps > _MAX_PATTERN_STEPS:
            advice = "It takes too long to match. Use a simpler pattern, or a shorter field."
            raise bad_parameter("filter", self._text, advice)


def _path(field: str) -> list[str]:
    """gcloud's users may write `target_size` for `targetSize`. A label's name stays as it is."""
    fields, *label = re.split(r"(?<=labels)\.|(?<=Tags)\.", field, maxsplit=1)
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), fields).split(".") + label


def _as_text(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    origin = _ORIGIN.match(text)
    return text[origin.end() :] if origin else text


def _bare_pattern(text: str) -> str:
    """One without quotes ends at a space, or at a `)` that it did not open."""
    depth = 0
    for token in re.finditer(r"\\.|\[[^\]\s]*\]|[()\s]", text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth < 0 or token[0].isspace():
            return text[: token.start()]
    return text


def _whole_or_last_part(matches: Callable[[str], bool]) -> Callable[[str], bool]:
    return lambda text: matches(text) or ("/" in text and matches(last(text)))


def _has_pieces(text: str, pieces: list[str]) -> bool:
    """Whether it is these, with any text between them.

    In one pass. `fnmatch` takes seconds on a long text, and gives `?` and `[` a meaning.
    """
    if len(pieces) == 1:
        return text == pieces[0]
    first, *middle, final = pieces
    at = len(first)
    for piece in middle:
        if (found := text.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return text.startswith(first) and text.endswith(final) and at <= len(text) - len(final)


def _in_order(text: str, sign: str, value: str) -> bool:
    """As numbers if both are, or else as times, or else as text."""
    for read in (float, _time):
        try:
            return bool(_ORDERS[sign](read(text), read(value)))
        except ValueError:
            continue
    return bool(_ORDERS[sign](text, value))


def _time(text: str) -> float:
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
