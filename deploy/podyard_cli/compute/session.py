"""The options of every `podyard compute` command, its calls, and how it prints what they return."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.client import Client
from podyard_cli import output
from podyard_cli.options import Json

Document = dict[str, Any]
Columns = dict[str, Callable[[Document], output.Cell]]

Description = Annotated[str | None, Parameter(help="Any text. It is kept and shown.")]
Filter = Annotated[
    str | None,
    Parameter(name="--filter", help="Such as FIELD=VALUE or FIELD:PART, joined by AND or OR."),
]

_VALUE = re.compile(r"value\(([\w., ]+)\)")


@Parameter(name="*", group="Common options")
@dataclass(frozen=True, kw_only=True)
class Common:
    org: Annotated[str | None, Parameter(name=("--org", "--project"))] = None
    """The org to act as: PODYARD_ORG, or the login's, or else `demo`."""
    json: Json = False
    format: str | None = None
    """`json`, or `value(FIELD,...)` for fields separated by tabs."""
    quiet: Annotated[bool, Parameter(name=("--quiet", "-q"), show_default=False)] = False
    """Taken for gcloud's sake: nothing here ever asks a question."""

    @asynccontextmanager
    async def session(self) -> AsyncIterator["Session"]:
        if self.format not in (None, "json") and not _VALUE.fullmatch(self.format or ""):
            raise bad_flag("--format", f"Use json or value(FIELD,...), not {self.format!r}.")
        async with podyard.connect(self.org) as yard:
            yield Session(yard, self)

    def show(self, found: Document | list[Document], columns: Columns | None = None) -> None:
        """A table if there are columns, unless the user has chosen a format."""
        documents = found if isinstance(found, list) else [found]
        if (fields := _VALUE.fullmatch(self.format or "")) and not self.json:
            for document in documents:
                values = (dig(document, name.strip()) for name in fields[1].split(","))
                print("\t".join(output.text("" if v is None else str(v)).plain for v in values))
        elif self.json or self.format or columns is None:
            output.print_json(found)
        elif documents:
            rows = ([cell(document) for cell in columns.values()] for document in documents)
            output.show_table([name.upper() for name in columns], rows)
        else:
            output.tell("There are none.")

    def show_done(self, found: Document | list[Document]) -> None:
        """For a command that has said all that a person needs on stderr."""
        if self.json or self.format:
            self.show(found)


COMMON = Common()


@dataclass(frozen=True)
class Session:
    yard: Client
    common: Common

    async def get(self, path: str) -> Document:
        return await self.yard.compute("GET", path)

    async def list(self, path: str, wanted: str | None = None) -> list[Document]:
        """Every page of a list, whether plain or aggregated."""
        by_post = path.endswith("/listManagedInstances")
        found: list[Document] = []
        token = None
        while True:
            method = "POST" if by_post else "GET"
            page = await self.yard.compute(method, path, filter=wanted, pageToken=token)
            items = page["managedInstances" if by_post else "items"]
            if isinstance(items, dict):
                items = [each for scope in items.values() for one in scope.values() for each in one]
            found += items
            if (token := page.get("nextPageToken")) is None:
                return found

    async def change(
        self, done: str, method: str, path: str, body: Document | None = None, **query: object
    ) -> Document:
        """Make a change, say that it is `done`, and return its operation."""
        operation = await self.yard.compute(method, path, body, **query)
        output.tell(f"{done} {operation['targetLink']}.")
        return operation

    async def save(
        self, done: str, method: str, path: str, body: Document | None = None, **query: object
    ) -> None:
        """As `change`. With a format, the resource is then printed."""
        operation = await self.change(done, method, path, body, **query)
        if self.common.json or self.common.format:
            self.common.show(await self.get(operation["targetLink"]))


async def create(common: Common, path: str, body: Document) -> None:
    async with common.session() as session:
        await session.save("Created", "POST", path, body)


def dig(document: Any, path: str) -> Any:
    for name in path.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document


def given(**fields: object) -> Document:
    """A patch of only what the user has named."""
    return {name: value for name, value in fields.items() if value is not None}


def constant(word: str | None) -> str | None:
    """`high-throughput` as the API's `HIGH_THROUGHPUT`."""
    return word and word.upper().replace("-", "_")


def commas(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def bad_flag(flag: str, problem: str) -> PodyardError:
    return PodyardError(Code.BAD_REQUEST, f"{flag}: {problem}")
