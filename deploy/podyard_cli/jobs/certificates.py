"""`podyard verify` and `podyard key`."""

import asyncio
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

import podyard
from podyard.base import disk
from podyard.base.errors import Code, PodyardError, abridged
from podyard.base.home import Home
from podyard.base.indexes import split_task_id
from podyard.base.units import MIB, format_duration, format_size
from podyard.certificates import Verified, verify_certificate, verify_folder
from podyard.certificates.history import Witness
from podyard.certificates.verify import read_certificate, trusted_key
from podyard.client.destination import Choices
from podyard.domain.sealing import salted_digest
from podyard_cli import output
from podyard_cli.jobs import arrays, bookings
from podyard_cli.jobs.naming import job_id_of
from podyard_cli.jobs.program_options import variables
from podyard_cli.jobs.verifying import Verifier, holds_many_jobs
from podyard_cli.options import Json, Org

_LONGEST_FIELD = 10_000


def verify(
    target: Annotated[str, Parameter(name="ID_OR_PATH")],
    /,
    *,
    trust: Path | None = None,
    require_hardware: bool = False,
    accept_restore: bool = False,
    env: Annotated[list[str] | None, Parameter(alias="-e")] = None,
    org: Org = None,
    json: Json = False,
) -> None:
    """Check a job's certificate, a certificate file, or a pulled folder and all its files.

    A path is checked offline, and needs no yard. For an id, the yard must also prove that its log
    has only grown since this home last saw it.

    Example: `podyard verify results --trust yard.vkey`

    Parameters
    ----------
    target
        The id of a job, an array or a booking; a certificate file; or a pulled folder. If a path of
        that name exists, it wins.
    trust
        A file with what `podyard key` prints. By default your login's key, or else the one that
        this home has pinned.
    require_hardware
        Fail if the devices were simulated.
    accept_restore
        If the yard was restored from a backup, watch its log afresh from there.
    env
        K=V, or K alone for its value here. Also check that these were all the job's variables.
        This asks the yard for a salt, which it tells only the job's owner.
    """
    trusted, path, seen_before = _read_trust(trust, org), Path(target), None

    def watch() -> Witness:
        folder = Home.locate().root / "checkpoints"
        return Witness(folder, trusted_key(trusted), accept_restore=accept_restore)

    verifier = Verifier(trusted, require_hardware, watch)
    if holds_many_jobs(path):
        many = _Many()
        for each in verifier.folders(path):
            many.add(each)
        return many.show(json)
    if path.is_dir():
        verified = verify_folder(path, trusted, require_hardware=require_hardware)
    elif path.exists() or not re.fullmatch(r"[\w-]+", target):
        verified = verify_certificate(
            read_certificate(path), trusted, require_hardware=require_hardware
        )
    elif isinstance(found := asyncio.run(_verify_at_the_yard(target, org, verifier)), _Many):
        return found.show(json)
    else:
        verified, seen_before = found
    if env:
        asyncio.run(_check_variables(verified, variables(env), org))
    if json:
        return output.print_json(_document(verified, seen_before))
    return show_verified(verified, seen_before)


async def key(
    *,
    pin: Annotated[bool, Parameter(help="Trust the yard's key in this home from now on.")] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Print the public key of the yard's certificate log. Whoever has it can verify certificates.

    Example: `podyard key > yard.vkey`
    """
    pinned = Home.locate().pinned_key
    choices = Choices.gather(org)
    if choices.url or not (found := choices.log_key()):
        async with podyard.connect(org) as yard:
            found = await yard.log_key()
    if pin:
        if pinned.exists() and disk.read_text(pinned).strip() != found:
            raise PodyardError(
                Code.NOT_VERIFIED,
                f"This home has pinned another key. If that is expected, delete {pinned} first.",
            )
        disk.write_bytes(pinned, f"{found}\n".encode())
    output.print_json({"key": found}) if json else output.show(found)


class _Many:
    """What was verified of a booking or an array. Of an array's jobs only the gist is kept."""

    def __init__(self) -> None:
        self.documents: list[dict[str, object]] = []
        self._lone: list[Verified] = []
        self._arrays: dict[str, Counter[str]] = {}
        self._an_arrays_job: Verified | None = None

    def add(self, verified: Verified) -> None:
        if parts := split_task_id(verified.predicate["job"]):
            self._arrays.setdefault(parts[0], Counter())[verified.predicate["outcome"]] += 1
            self.documents.append(_gist(verified))
            if verified.simulated or not self._an_arrays_job:
                self._an_arrays_job = verified
        else:
            self._lone.append(verified)
            self.documents.append(_document(verified))

    def show(self, json: bool) -> None:
        if json:
            simulated = any(each["simulated"] for each in self.documents)
            output.print_json({"simulated": simulated, "ok": True, "jobs": self.documents})
            return
        for each in self._lone:
            show_verified(each)
        if not self._an_arrays_job:
            return
        _show_what_ran_it(self._an_arrays_job)
        checked = self._an_arrays_job.files_checked
        files = "and so are their files" if checked else "(no files were checked)"
        output.show(
            output.text("VERIFIED", "bold green"), f"   The certificates are sound {files}."
        )
        output.show_fields(
            {
                output.text(array).plain: ", ".join(f"{n:,} {how}" for how, n in counts.items())
                for array, counts in self._arrays.items()
            }
        )


def _show_what_ran_it(verified: Verified) -> None:
    if verified.simulated:
        notice = "The devices were simulated on a CPU, and the root of trust is software."
        output.show(output.text("SIMULATED", "bold yellow"), f"  {notice}")
    else:
        notice = "The host is real, by its worker's signed word. The root of trust is software."
        output.show(output.text("HARDWARE", "bold"), f"   {notice}")


def show_verified(verified: Verified, seen_before: int | None = None) -> None:
    _show_what_ran_it(verified)
    files = "and so are its files" if verified.files_checked else "(no files were checked)"
    output.show(output.text("VERIFIED", "bold green"), f"   The certificate is sound {files}.")
    try:
        history = seen_before and f"the log still begins with the {seen_before:,} seen before"
        fields = _described(verified) | {"history": history}
        output.show_fields({name: _to_fit(cell) for name, cell in fields.items()})
    except (KeyError, TypeError, AttributeError, OverflowError):
        # It is sound, but from a version that says other things.
        output.tell("This version cannot summarise it; --json shows all that it says.")


def _to_fit(cell: output.Cell) -> output.Cell:
    """Such as the names of thousands of files, all of which --json has."""
    return abridged(cell, _LONGEST_FIELD) if isinstance(cell, str) else cell


def _gist(verified: Verified) -> dict[str, object]:
    about = {name: verified.predicate.get(name) for name in ("org", "job", "attempt", "outcome")}
    return {"simulated": verified.simulated, "ok": True, **about}


def _document(verified: Verified, seen_before: int | None = None) -> dict[str, object]:
    return _gist(verified) | {"extends_log_size": seen_before} | dict(msgspec.to_builtins(verified))


async def _verify_at_the_yard(
    name: str, org: str | None, verifier: Verifier
) -> tuple[Verified, int | None] | _Many:
    """One job's comes with the size that the yard's log had when this home last saw it."""
    witness = verifier.watch()
    async with podyard.connect(org) as yard:
        if bookings.is_booking(some_id := await job_id_of(yard, name)):
            jobs = await bookings.jobs_in(yard, some_id)
        elif (job := await yard.get(some_id)).is_array:
            jobs = [job]
        else:
            if job.ended:
                await yard.wait(job)
            verified = await verifier.job(yard, some_id, witness)
            return verified, witness.last.size if witness.last else None
        many = _Many()
        async for verified in verifier.jobs(yard, arrays.opened(yard, jobs)):
            many.add(verified)
    if not many.documents:
        raise PodyardError(Code.NOT_FOUND, f"No job has run to its end in {some_id} yet.")
    return many


def _described(verified: Verified) -> dict[str, output.Cell]:
    said = verified.predicate
    price, tax = said["price"], said["price"]["taxIncluded"]
    gpu = said["gpu"] + (f" x {said['count']}" if said["count"] > 1 else "")
    billed = format_duration(said["billedSeconds"])
    return {
        "job": f"{said['job']} of {said['org']}, attempt {said['attempt']}",
        "outcome": f"{said['task']['kind']} {said['outcome']}. {said['reason'] or ''}".strip(" ."),
        **(_program(said) if "image" in said else {}),
        "ran on": f"{gpu} on {said['instanceType']} in {said['zone']}",
        "cards": _cards(said),
        "reset": _reset(said),
        "charge": f"{price['currency']} {said['charge']} for {billed}"
        + (f", {tax['name']} included" if tax else ""),
        "files": ", ".join(verified.subjects),
        "log": f"entry {verified.index + 1} of {verified.log_size} in {verified.origin}",
        "earlier": ", ".join(
            f"attempt {each.predicate['attempt']} ({each.predicate['outcome']})"
            for each in verified.earlier
        ),
    }


def _cards(said: dict[str, Any]) -> str:
    hosts = said.get("hardware", {}).values()
    return ", ".join(
        f"{card['model']} ({card['uuid']})" for host in hosts for card in host["cards"]
    )


def _reset(said: dict[str, Any]) -> str:
    """A program's memory and files end with its sandbox, but for what is on a real card."""
    reset, steps = said["reset"], []
    if (said.get("sandbox") or {}).get("enabled"):
        steps.append("a new sandbox, with nothing of any earlier job")
    if reset["zeroedBytes"]:
        size = format_size(reset["zeroedBytes"])
        if total := reset.get("totalBytes"):
            size += f" of {format_size(total)}"
        steps.append(f"{'; '.join(reset['methods'])} ({size})")
    return "; ".join(steps) or "no earlier job had left anything in device memory"


def _limits(sandbox: dict[str, Any]) -> str | None:
    if "limits" not in sandbox:
        return None
    held_by = "polled, with no cgroup" if sandbox["limits"] == "polling" else sandbox["limits"]
    cores = (
        "shared cores"
        if sandbox["cores"] == "shared"
        else f"held to the cores that it was sold, by {sandbox['cores']}"
    )
    return f"{held_by}; {cores}; {'a' if sandbox['seccomp'] else 'no'} seccomp filter"


def _program(said: dict[str, Any]) -> dict[str, output.Cell]:
    image, sandbox = said["image"], said["sandbox"]
    if sandbox and sandbox["enabled"]:
        network = "with the network" if sandbox["network"] else "with no network"
        if sandbox["network"] == "outbound":
            network = "with an outbound network only"
        sandbox = f"{sandbox['tool']}, {network}"
    elif sandbox:
        sandbox = output.text("NO SANDBOX: the operator had turned it off", "bold yellow")
    task, digest = said["task"], f"sha256:{image['digest']['sha256']}"
    volumes, resumed = " ".join(task.get("volumes", ())), task.get("resume")
    source = image.get("source")
    return {
        "command": shlex.join(image.get("command", task["argv"])),
        "image": digest if image["name"] == digest else f"{image['name']} ({digest})",
        "from": source and f"{source['name']} (sha256:{source['digest']['sha256']})",
        "volumes": volumes and f"{volumes}, whose contents are not certified",
        "resumed": resumed and f"from the checkpoint of {resumed}, which is not certified",
        "packages": " ".join(said["packages"]),
        "sandbox": sandbox,
        "limits": _limits(said["sandbox"] or {}),
        "entered": said.get("entered")
        and "its owner ran other commands in it, with `podyard exec`",
    }


async def _check_variables(verified: Verified, values: dict[str, str], org: str | None) -> None:
    said, salt = verified.predicate.get("environment") or {}, ""
    if said.get("salted"):
        async with podyard.connect(org) as yard:
            salt = await yard.salt(verified.predicate["job"])
    if said.get("digest") != dict([salted_digest(salt, values).split(":")]):
        names = ", ".join(said.get("names", ())) or "none"
        raise PodyardError(
            Code.NOT_VERIFIED,
            f"Those values do not match its variables, which are: {names}. None can match if the "
            "yard has since been restored without a passphrase, as that loses the salt.",
        )
    output.tell("Its variables had those values.")


def _read_trust(trust: Path | None, org: str | None) -> str:
    if trust:
        return disk.read_text_within(trust, MIB, "a key")
    if known := Choices.gather(org).log_key():
        return known
    raise PodyardError(
        Code.NOT_VERIFIED,
        "There is no key to trust. Use `podyard login`, or get the output of `podyard key` from "
        "the yard's operator, and pass it with --trust FILE.",
    )
