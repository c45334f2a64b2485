"""`podyard submit`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import podyard
from podyard.base import disk
from podyard.base.decoding import convert
from podyard.base.errors import BAD_INPUT, PodyardError
from podyard.client import Client
from podyard.messages.replies import Job
from podyard.messages.requests import JobRequest
from podyard_cli import output
from podyard_cli.jobs import bookings, job_views
from podyard_cli.jobs.request_files import Item, parse_requests
from podyard_cli.options import Json, Org, SweepOptions

_AT_ONCE = 1024
_AS_WRITTEN = SweepOptions()


async def submit(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    sweep: SweepOptions = _AS_WRITTEN,
    org: Org = None,
    json: Json = False,
) -> int:
    """Publish job requests. One that is refused does not hold up the others.

    Options apply to every request. Dependencies are added to its own, and the rest replace its own.

    Example: `echo '{"gpu": "l4", "task": {"kind": "sleep", "seconds": 5}}' | podyard submit -`

    Parameters
    ----------
    file
        One JSON object, an array or JSON Lines; `-` is stdin. An array in a task may be
        `{"path": "a.npy"}`, from the file's folder or else the current one, and is uploaded.
    """
    given = sweep.given()
    if file == "-":
        items = parse_requests(disk.decode_text(sys.stdin.buffer.read()), "stdin")
    else:
        items = parse_requests(disk.read_text(Path(file)), file)
    items = [Item(item.place, _with_options(item.value, given)) for item in items]

    results: list[Job | PodyardError] = []
    async with podyard.connect(org) as yard:
        items = await _with_uploads(yard, items, Path(file).parent)
        with output.bars("items") as progress:
            for start in range(0, len(items), _AT_ONCE):
                progress("submitted", start, len(items))
                results += await _submit(yard, items[start : start + _AT_ONCE])
        asked = [
            (result, convert(item.value, JobRequest).limit_s)
            for item, result in zip(items, results, strict=True)
            if isinstance(result, Job) and result.booking
        ]
        job_views.tell_notes(result for result in results if isinstance(result, Job))
        await bookings.note_cut_limits(yard, asked)

    refusals = [result for result in results if isinstance(result, PodyardError)]
    if json:
        output.print_json([r.document() if isinstance(r, PodyardError) else r for r in results])
    elif jobs := [result for result in results if isinstance(result, Job)]:
        job_views.show_jobs(jobs)
    for refusal in refusals:
        output.complain(refusal.message)
    if 0 < len(refusals) < len(results):
        output.tell(f"{len(results) - len(refusals):,} submitted, {len(refusals):,} refused.")
    return max((2 if refusal.code in BAD_INPUT else 1 for refusal in refusals), default=0)


def _with_options(request: Any, given: dict[str, Any]) -> Any:
    if not isinstance(request, dict):
        return request
    merged = request | given
    for name in given.keys() & request.keys() & {"after", "after_any"}:
        own = request[name]  # If it is no list, it stays, to be refused.
        merged[name] = own + given[name] if isinstance(own, list) else own
    return merged


async def _submit(yard: Client, items: list[Item]) -> list[Job | PodyardError]:
    readable = [item.value for item in items if not isinstance(item.value, PodyardError)]
    answers, results = iter(await yard.submit_many(readable)), list[Job | PodyardError]()
    for item in items:
        if isinstance(item.value, PodyardError):
            results.append(item.value)
        else:
            answer = next(answers)
            results.append(answer.at(item.place) if isinstance(answer, PodyardError) else answer)
    return results


async def _with_uploads(yard: Client, items: list[Item], folder: Path) -> list[Item]:
    """Turn each `{"path": ...}` into `{"file": ...}`, uploading each file once."""
    digests: dict[Path, str] = {}
    done = []
    with output.bars() as progress:
        for item in items:
            try:
                for array in _local_arrays(item.value):
                    given = Path(array.pop("path")).expanduser()
                    path = folder / given if (folder / given).exists() else given
                    if path not in digests:
                        digests[path] = await yard.upload(path, progress)
                    array["file"] = digests[path]
                done.append(item)
            except PodyardError as refusal:
                done.append(Item(item.place, refusal.at(item.place)))
    return done


def _local_arrays(request: Any) -> list[dict[str, Any]]:
    task = request.get("task") if isinstance(request, dict) else None
    parts = task.values() if isinstance(task, dict) else ()
    return [
        p
        for p in parts
        if isinstance(p, dict) and list(p) == ["path"] and isinstance(p["path"], str)
    ]
