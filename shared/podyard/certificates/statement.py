"""What a certificate says: an in-toto statement, made from the journal's facts alone.

The worker and attestation both call `statement`. So "the certificate agrees with the journal" is a
comparison of bytes.
"""

from typing import Any

import msgspec

from podyard.base.money import format_ticks
from podyard.base.shapes import spell
from podyard.base.units import to_datetime
from podyard.certificates.signing import key_id
from podyard.domain.lifecycle import Attempt, JobRecord
from podyard.domain.payloads import array_digest, digest_of, image_digest, json_digest
from podyard.hardware.catalogue import WHOLE
from podyard.messages.facts import (
    LISTING_NAME,
    LOG_NAME,
    OUTPUTS,
    Bundle,
    Evidence,
    File,
    HostEvidence,
    Materials,
    Payload,
    Report,
    Setting,
)
from podyard.messages.tasks import GroupInstance, Program

MEDIA_TYPE = "application/vnd.podyard.certificate.v1+json"
IN_TOTO_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:podyard:job:v1"

EMPTY = File(digest_of(b""), 0)
"""The log of an attempt whose worker was lost."""

_NO_VARIABLES = json_digest({})

_encode = msgspec.json.Encoder().encode
_decode_evidence = msgspec.json.Decoder(Evidence).decode


def subjects(report: Report | None) -> dict[str, File]:
    """An attempt's files, by their paths in a pulled folder. There is always a log."""
    if report is None:
        return {LOG_NAME: EMPTY}
    outputs = {f"{OUTPUTS}/{name}": file for name, file in sorted(report.outputs.items())}
    for number, bundle in enumerate(report.bundles, 1):
        outputs[LISTING_NAME.format(number)] = bundle.listing
    return outputs | {LOG_NAME: report.log or EMPTY}


def statement(job: JobRecord, attempt: Attempt, report: Report, public_key: str) -> bytes:
    """The statement about an attempt that ran, for the holder of `public_key` to sign."""
    assert attempt.started_at is not None
    grant, billed_s = attempt.grant, attempt.billed_s(report)
    hosts = _evidence(attempt)
    predicate = {
        "simulated": not (hosts and all(host.real for host in hosts)),
        "org": job.org,
        "user": job.submitted.user,
        "job": job.id,
        "attempt": attempt.number,
        "signer": key_id(public_key),
        **_what_ran(job, report),
        **_where(attempt),
        **_attestation(attempt.nonce, hosts),
        "submittedAt": to_datetime(job.submitted_at),
        "startedAt": to_datetime(attempt.started_at),
        "endedAt": to_datetime(report.ended_at),
        "limitSeconds": grant.limit_s,
        "billedSeconds": billed_s,
        "price": {
            "hourly": grant.price.hourly,
            "billedBy": grant.price.billed_by,
            "currency": grant.currency,
            "taxIncluded": grant.tax,
        },
        "charge": format_ticks(billed_s * grant.price.cents_per_hour),
        "chargeTicks": str(billed_s * grant.price.cents_per_hour),
        "outcome": report.outcome,
        "reason": report.reason,
        "exitCode": report.exit_code,
    }
    if attempt.entered:
        predicate["entered"] = True
    if grant.preemptible:
        predicate["preemptible"] = True
    if job.submitted.array:
        predicate |= {"array": job.submitted.array, "index": job.submitted.index}
    files = [{"name": name, "digest": _digest(f.digest)} for name, f in subjects(report).items()]
    return _encode(
        {
            "_type": IN_TOTO_TYPE,
            "subject": files,
            "predicateType": PREDICATE_TYPE,
            "predicate": predicate,
        }
    )


def _what_ran(job: JobRecord, report: Report) -> dict[str, Any]:
    submitted = job.submitted
    task, operands = submitted.request.task, submitted.operands
    if isinstance(task, GroupInstance):
        instance = {"kind": task.kind, "group": task.group, "name": submitted.request.name}
        return {"task": instance, "inputs": {}, "sandbox": None}
    if isinstance(task, Program):
        return _program(task, submitted.materials or Materials(), submitted.payload, report.setting)
    described = msgspec.to_builtins(task)
    inputs = {}
    for name, array in task.arrays().items():
        inputs[name] = _digest(array_digest(array))
        if operands and array.seed is None:  # A certificate is shown to others; the data is not.
            described[name] = {"shape": operands.shapes[name]}
    # Kernels and sleeps are the yard's own code: they have no image, and need no sandbox.
    return {"task": described, "inputs": inputs, "sandbox": None}


def _program(
    task: Program, materials: Materials, payload: Payload | None, setting: Setting | None
) -> dict[str, Any]:
    """Only the worker knew the setting, so an attempt whose worker was lost has none."""
    described = msgspec.to_builtins(task) | {"argv": task.command()}
    described.pop("env", None)  # Values may be secrets, and a certificate is shown to others.
    if payload and payload.argv_digest:
        described["argvDigest"] = _digest(payload.argv_digest)
    env_digest = payload.env_digest if payload and payload.env_digest else _NO_VARIABLES
    inputs = {
        name: _digest(_input_digest(files, materials.bundles.get(name, ())))
        for name, files in materials.inputs.items()
    }
    wheels = sorted(setting.packages.items()) if setting else []
    return {
        "task": described,
        "image": _image(task, materials),
        "inputs": inputs,
        "packages": {name: _digest(digest) for name, digest in wheels},
        "environment": {"names": sorted(task.env), "digest": _digest(env_digest)}
        | ({"salted": True} if task.env else {}),
        "sandbox": setting and _sandbox(setting),
    }


def _sandbox(setting: Setting) -> dict[str, Any]:
    sandbox = {
        "enabled": setting.sandbox is not None,
        "tool": setting.sandbox,
        "network": setting.network,
        "python": setting.python,
    }
    if setting.limits:
        sandbox["limits"] = setting.limits
        sandbox["cores"] = setting.cores or "shared"
        sandbox["seccomp"] = setting.seccomp
    return sandbox


def _image(task: Program, materials: Materials) -> dict[str, Any]:
    digest = image_digest(materials.image, materials.container)
    image: dict[str, Any] = {"name": task.image, "digest": _digest(digest)}
    if not materials.container:
        return image
    origin = materials.container.origin
    return image | {
        "source": {"name": origin.source, "digest": _digest(origin.digest)},
        "architecture": origin.architecture,
        "command": origin.command_for(task),
    }


def _where(attempt: Attempt) -> dict[str, Any]:
    grant = attempt.grant
    return {
        "instanceType": grant.instance_type,
        "gpu": grant.ask.pool,
        "gpuModel": grant.device and grant.device.title,
        "count": grant.ask.count,
        "share": None if grant.ask.milli == WHOLE else grant.ask.milli / WHOLE,
        "slice": grant.ask.shape and spell(grant.ask.shape),
        "zone": grant.zone,
        "hosts": grant.hosts,
    }


def _evidence(attempt: Attempt) -> list[HostEvidence]:
    return [
        host
        for _, signed in sorted(attempt.evidence.items())
        for host in _decode_evidence(signed.payload).hosts
    ]


def _attestation(nonce: str | None, hosts: list[HostEvidence]) -> dict[str, Any]:
    said: dict[str, Any] = {
        "attestation": {
            "rootOfTrust": "software",
            "nonce": nonce,
            "measurements": {host.host: host.measurement for host in hosts},
        },
        "reset": {
            "methods": sorted({host.reset.method for host in hosts}),
            "zeroedBytes": sum(host.reset.zeroed_bytes for host in hosts),
            "nonzeroBytes": sum(host.reset.nonzero_bytes for host in hosts),
        },
    }
    if total_bytes := sum(host.reset.total_bytes or 0 for host in hosts):
        said["reset"]["totalBytes"] = total_bytes
    if real := {host.host: host.real for host in hosts if host.real}:
        said["hardware"] = real
    return said


def _input_digest(files: dict[str, File], bundles: tuple[Bundle, ...]) -> str:
    if "" in files:
        return files[""].digest
    listings = {f"../{LISTING_NAME.format(n)}": each.listing for n, each in enumerate(bundles, 1)}
    return json_digest({name: file.digest for name, file in (files | listings).items()})


def _digest(digest: str) -> dict[str, str]:
    algorithm, _, value = digest.partition(":")
    return {algorithm: value}
