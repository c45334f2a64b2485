"""The filter, order and pages of a list."""

import base64
import re
from collections.abc import Iterable, Mapping

import msgspec

from podyard.base.units import MIB
from podyard_capacity.compute.filters import Filter
from podyard_capacity.compute.schema import Document, bad_parameter

MAX_RESULTS = 500

_PAGE_BYTES = 2 * MIB
_MAX_STEPS = 30_000
"""A page ends early once its filter has done this much work."""

_Key = tuple[str, str]


def page(
    documents: Iterable[Document], query: Mapping[str, str], *, counted: bool = True
) -> tuple[list[Document], Document]:
    """The items, and the `nextPageToken` if there are more.

    A token is the last item's place in the order, so a list that changes between two pages neither
    repeats nor skips what stayed in it. Unless the items are `counted`, `maxResults` is ignored.
    """
    order = query.get("orderBy") or "name"
    if order not in ("name", "creationTimestamp desc"):
        raise bad_parameter("orderBy", order, "Use `name` or `creationTimestamp desc`.")
    field, backwards = order.split()[0], order != "name"

    def key(document: Document) -> _Key:
        return document.get(field, ""), document.get("selfLink", "")

    wanted, found = Filter(query.get("filter", "")), sorted(documents, key=key)
    if token := query.get("pageToken"):
        after = _read_token(token)
        found = [each for each in found if (key(each) < after if backwards else key(each) > after)]
    most, size = number(query, "maxResults", MAX_RESULTS) or MAX_RESULTS, 0
    items: list[Document] = []
    reached: _Key = "", ""
    for document in reversed(found) if backwards else found:
        exhausted = wanted.steps > _MAX_STEPS
        matches = not exhausted and wanted.holds(document)
        full = (counted and len(items) == most) or size > _PAGE_BYTES
        if exhausted or (matches and full):
            token = base64.urlsafe_b64encode(msgspec.json.encode(reached)).decode()
            return items, {"nextPageToken": token}
        reached = key(document)
        if matches:
            items.append(document)
            size += len(msgspec.json.encode(document))
    return items, {}


def number(query: Mapping[str, str], name: str, most: int) -> int | None:
    if (text := query.get(name)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > most:
        raise bad_parameter(name, text, f"Use a whole number from 0 to {most}.")
    return int(text)


def _read_token(token: str) -> _Key:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token), type=_Key)
    except ValueError:
        raise bad_parameter("pageToken", token, "Send back a `nextPageToken`.") from None
