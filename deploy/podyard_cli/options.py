"""The options that commands share."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter, Token, convert, validators

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import parse_indexes
from podyard.base.units import MIB, parse_duration, parse_size


def _whole(kind: Any, tokens: Sequence[Token]) -> Any:
    """Left to itself, cyclopts rounds 1.5 to 2."""
    for token in tokens:
        try:
            number = float(token.value)
        except ValueError:  # It may be in hex. If not, cyclopts says what is wrong.
            continue
        if not number.is_integer():
            raise ValueError("Must be a whole number.")
    return convert(kind, tokens)


WHOLE = Parameter(converter=_whole)
"""Every option that takes an integer has it."""
Whole = Annotated[int, WHOLE]
Base = Annotated[
    str | None,
    Parameter(name="--from", help="A container image, on top of which the folder lies."),
]
Json = Annotated[
    bool, Parameter(name="--json", help="Print one JSON document.", show_default=False)
]
Yes = Annotated[
    bool, Parameter(name="--yes", help="Do not ask first, on a terminal.", show_default=False)
]
Org = Annotated[
    str | None,
    Parameter(name="--org", help="The org to act as: PODYARD_ORG, or the login's, or else `demo`."),
]
Interactive = Annotated[
    bool, Parameter(alias="-i", help="Pass stdin on to the command.", show_default=False)
]
Tty = Annotated[bool, Parameter(alias="-t", help="Give it a terminal.", show_default=False)]
Count = Annotated[int, WHOLE, Parameter(validator=validators.Number(gte=1))]
Labels = Annotated[
    list[str] | None, Parameter(name="--label", help="Only jobs with this K=V. May be repeated.")
]


@Parameter(name="*", group="Sweeps, chains and retries")
@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    array: str | None = None
    """One job for each index, which is in $PODYARD_INDEX: `0-99`, `1,3,7`, or `0-999%20` for at
    most 20 at once."""
    after: list[str] | None = None
    """Wait until this job or array has succeeded. May be repeated."""
    after_any: list[str] | None = None
    """Wait until this job or array has ended, in any way. May be repeated."""
    retries: Whole | None = None
    """If it fails, run it again up to this many times. Each attempt is charged."""
    preemptible: Annotated[bool | None, Parameter(negative="--no-preemptible")] = None
    """Cheaper, and may pass a quota of devices. It gives way to other jobs, and runs again."""

    def given(self) -> dict[str, Any]:
        """These as the fields of a job request."""
        if self.array is not None:
            parse_indexes(self.array)
        fields = {
            "array": self.array,
            "after": self.after and _jobs_named("--after", self.after),
            "after_any": self.after_any and _jobs_named("--after-any", self.after_any),
            "retries": self.retries,
            "preemptible": self.preemptible,
        }
        return {name: value for name, value in fields.items() if value is not None}


@Parameter(name="*", group="Job options")
@dataclass(frozen=True, kw_only=True)
class JobOptions:
    gpu: list[str] | None = None
    """Such as `l4`, `h100:8`, `l4-fraction` or `any`. Repeat it, or use commas, for fallbacks."""
    limit: str | None = None
    """The longest that it may run: `90s`, `2h`, or minutes. An hour, or what the credit covers."""
    zone: str | None = None
    """Only in this zone."""
    cpu: float | None = None
    """Cores. By default in proportion to its devices."""
    memory: str | None = None
    """Host memory: `8GiB`, or MiB. By default in proportion to its devices."""
    within: Literal["sub-block", "block"] | None = None
    """Keep all of its hosts within one of these."""
    booking: str | None = None
    """Run inside this booking."""
    group: str | None = None
    """Run on this instance group."""
    priority: Whole | None = None
    """Among your own jobs; higher goes first."""
    name: str | None = None
    """A name to show beside its id."""
    label: list[str] | None = None
    """K=V, to find it by. May be repeated."""
    key: str | None = None
    """The same key and request give the same job, however often they are sent."""
    detach: Annotated[bool, Parameter(show_default=False)] = False
    """Print the job and return, without waiting for it."""
    sweep: SweepOptions = SweepOptions()

    def fields(self) -> dict[str, Any]:
        """These as the fields of a job request."""
        if not (self.gpu or self.booking or self.group):
            raise PodyardError(
                Code.BAD_REQUEST,
                "Choose a GPU, as in --gpu l4. `podyard status --pools` lists them.",
            )
        return self.given()

    def given(self) -> dict[str, Any]:
        same = ("gpu", "zone", "cpu", "within", "booking", "group", "priority", "name", "key")
        fields = {name: getattr(self, name) for name in same} | {"labels": pairs(self.label)}
        if self.limit is not None:
            fields["limit_s"] = parse_duration(self.limit, bare="m")
        if self.memory is not None:
            fields["memory_mib"] = -(-parse_size(self.memory, bare="m") // MIB)
        given = {name: value for name, value in fields.items() if value is not None}
        return given | self.sweep.given()


def _jobs_named(flag: str, given: list[str]) -> list[str]:
    """Ids may be joined by commas, or by colons as in Slurm. A name may hold either itself."""
    names: list[str] = []
    for each in given:
        if not each.strip():  # As from a shell's variable that a failed command left empty.
            raise PodyardError(Code.BAD_REQUEST, f"{flag} is empty. Give it a job's id or name.")
        parts = [part.strip() for part in re.split("[,:]", each)]
        names += parts if all(part.startswith("job-") for part in parts) else [each]
    return names


def pairs(texts: Iterable[str] | None) -> dict[str, str]:
    """`K=V` arguments."""
    parsed = {}
    for item in texts or ():
        name, equals, parsed[name] = item.partition("=")
        if not (name and equals):
            raise PodyardError(Code.BAD_REQUEST, f"{item!r} is not of the form NAME=VALUE.")
    return parsed
