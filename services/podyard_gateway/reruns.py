"""Submitting a job's request again. It is put together here, so that no value reaches a client."""

import secrets
from typing import Any

import msgspec

from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import split_task_id
from podyard.bus.connection import Bus
from podyard.bus.files import Files
from podyard.domain.payloads import read_task
from podyard.domain.sealing import values_are_lost
from podyard.messages import api, lookups
from podyard.messages.api import Caller
from podyard.messages.lookups import Original
from podyard.messages.replies import Job
from podyard.messages.requests import JobRequest, Rerun
from podyard.messages.tasks import Command, Function, GroupInstance
from podyard_gateway.lookup import look_up
from podyard_gateway.variables import Unsealing

_Fields = dict[str, Any]


class Reruns:
    def __init__(self, bus: Bus, files: Files, unsealing: Unsealing) -> None:
        self._bus, self._files, self._unsealing = bus, files, unsealing

    async def rerun(self, caller: Caller, asked: Rerun) -> Job:
        wanted = lookups.FindRequest(caller.org, asked.id)
        original = await look_up(self._bus, lookups.FIND_REQUEST, wanted)
        if isinstance(original.request.task, Function | GroupInstance):
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{asked.id} is an instance, which only its app or group can start.",
            )
        if asked.resume and not isinstance(original.request.task, Command):
            raise PodyardError(
                Code.BAD_REQUEST, f"{asked.id} is no command, so it has no checkpoint."
            )
        _check_inputs(asked, original)
        fields: _Fields = msgspec.to_builtins(original.request)
        fields |= {
            "key": secrets.token_urlsafe(15),
            "task": await self._task(caller, asked, original),
        }
        fields = _changed(fields, asked.changes)
        request = convert(fields | _as_part_of(asked.id, original, fields), JobRequest)
        subject = api.SUBMIT.relayed(caller.org, caller.user, caller.role)
        return await self._bus.ask(api.SUBMIT, request, patience_s=0, subject=subject)

    async def _task(self, caller: Caller, asked: Rerun, original: Original) -> _Fields:
        task, payload = original.request.task, original.payload
        if payload and payload.task:
            if original.payload_is_gone:
                raise PodyardError(
                    Code.EXPIRED, f"The request of {asked.id} is gone, with its other files."
                )
            pages = self._files.pages(caller.org, payload.task)
            task = read_task(b"".join([page async for page in pages]))
        fields: _Fields = msgspec.to_builtins(task)
        fields.pop("stdin", None)
        if isinstance(task, Command):
            fields["resume"] = asked.id if asked.resume else None
        changes = _table(asked.changes.get("task"))
        names, given = fields.pop("env", {}), _table(changes.get("env"))
        if caller.user != original.user:
            own_secrets = _list(changes.get("secrets"))
            _check_given_again(
                asked.id,
                original.user,
                variables=[name for name in names if name not in given],
                stored=[name for name in fields.pop("secrets", ()) if name not in own_secrets],
            )
        elif payload and payload.variables and names.keys() - given.keys():
            try:
                if original.payload_is_gone:
                    raise values_are_lost()
                fields["env"] = await self._unsealing.open(caller.org, payload.variables)
            except PodyardError as lost:
                raise PodyardError(
                    lost.code, f"{asked.id}: {lost} Give them again: {', '.join(names)}."
                ) from None
        return fields


def _check_inputs(asked: Rerun, original: Original) -> None:
    """It was to have what that job made by succeeding, and not what its failure left."""
    replaced = _table(_table(asked.changes.get("task")).get("inputs"))
    however_it_ended = _list(asked.changes.get("after_any"))
    for name, job in original.failed_inputs.items():
        if name not in replaced and job not in however_it_ended:
            raise PodyardError(
                Code.BAD_REQUEST,
                f"Its input {name!r} is from {job}, which did not succeed. Give another job with "
                f"`--input {name}=JOB`, or take what that one left with `--after-any {job}`.",
            )


def _check_given_again(job: str, owner: str, variables: list[str], stored: list[str]) -> None:
    """These stay with their owner, and a command that lacks them may succeed on its defaults."""
    options = [f"--env {name}=VALUE" for name in variables] + [f"--secret {s}" for s in stored]
    if options:
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{job} is {owner}'s, so its variables and secrets do not carry over. "
            f"Give your own: {', '.join(options)}.",
        )


def _as_part_of(job: str, original: Original, fields: _Fields) -> _Fields:
    """Some indexes of an array run again as many at once, and complete it."""
    old, new = original.request.array, fields.get("array")
    if old is None or not isinstance(new, str):
        return {"completes": None}
    if new == old and not split_task_id(job):
        return {}
    _, sign, at_once = old.partition("%")
    return {"array": new if "%" in new else f"{new}{sign}{at_once}", "completes": original.newest}


def _changed(fields: _Fields, changes: _Fields) -> _Fields:
    """A volume takes the place of any of the same name, and secrets are added to the job's own."""
    changed = fields | changes
    if isinstance(changes.get("labels"), dict):
        changed["labels"] = fields.get("labels", {}) | changes["labels"]
    if not isinstance(new := changes.get("task"), dict):
        return changed
    old = fields["task"]
    task = changed["task"] = old | new
    for table in ("env", "inputs"):
        if isinstance(new.get(table), dict):
            task[table] = old.get(table, {}) | new[table]
    for name in ("volumes", "secrets"):
        if isinstance(added := new.get(name), list) and added:
            replaced = {str(each).partition(":")[0] for each in added}
            kept = [each for each in old.get(name, ()) if each.partition(":")[0] not in replaced]
            task[name] = kept + added
    return changed


def _table(value: object) -> _Fields:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
