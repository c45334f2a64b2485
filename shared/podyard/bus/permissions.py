"""The subjects on which each of the yard's own processes may send, and may listen."""

from typing import NamedTuple

from podyard.bus.credentials import PRIVATE

JOURNAL = "JOURNAL_2"
ARCHIVE = "ARCHIVE"
VAULT = "VAULT"
FIRST_JOURNAL = "JOURNAL"
"""That of release 0.1.0, which forbade trimming for good. Capacity moves it into the archive."""

_LEASES, _PACKS, _FILES = "KV_leases", "PACKS", "OBJ_files"


class Permissions(NamedTuple):
    may_send: list[str]
    may_hear: list[str]
    """The first is its inbox."""

    def claims(self) -> dict[str, object]:
        return {"pub": {"allow": self.may_send}, "sub": {"allow": self.may_hear}}


ONE_REPLY = {"resp": {"max": 1, "ttl": 120 * 10**9}}
"""Lets a worker answer a request that it was sent, within two minutes, and nothing else."""


def worker_inbox(name: str) -> str:
    return f"{PRIVATE}.worker.{name}"


def of_worker(name: str) -> Permissions:
    """Nothing of JetStream's, and nothing that another worker hears."""
    return Permissions(
        may_send=[f"work.{name}.>"],
        may_hear=[
            f"{worker_inbox(name)}.>",
            f"orders.{name}.*",
            f"ops.ping.worker.{name}",
            f"ops.logs.{name}",
            f"ops.metrics.{name}",
            f"ops.connect.{name}",
            f"ops.outputs.{name}.*",
            f"ops.sweep.worker.{name}",
            f"in.*.streams.{name}.>",
            f"for.*.*.*.streams.{name}.>",
        ],
    )


def of_service(name: str) -> Permissions:
    own = _SERVICES[name]
    return Permissions(
        may_send=[
            f"journal.{name}",
            f"$KV.leases.{name}",
            *_reading(JOURNAL, ARCHIVE, _LEASES),
            *_following(JOURNAL),
            f"{PRIVATE}.>",
            "_INBOX.>",
            "_R_.>",
            *own.may_send,
        ],
        may_hear=[
            f"{PRIVATE}.service.{name}.>",
            f"ops.ping.{name}",
            f"ops.checkpoint.{name}",
            *own.may_hear,
        ],
    )


def _reading(*streams: str) -> list[str]:
    calls = "STREAM.INFO.{}", "STREAM.MSG.GET.{}", "DIRECT.GET.{}", "DIRECT.GET.{}.>"
    return [f"$JS.API.{call.format(stream)}" for stream in streams for call in calls]


def _following(stream: str) -> list[str]:
    return [
        f"$JS.API.CONSUMER.CREATE.{stream}",
        f"$JS.API.CONSUMER.CREATE.{stream}.>",
        f"$JS.FC.{stream}.>",  # Flow control, in its short form,
        f"$JS.FC.*.*.{stream}.>",  # and with a domain and an account's hash.
    ]


def _asked(*names: str) -> list[str]:
    """Requests of tenants, whether they come over the bus or through the gateway."""
    return [f"{prefix}.{name}" for name in names for prefix in ("in.*", "for.*.*.*")]


_SERVICES = {
    "capacity": Permissions(
        may_send=[
            "$JS.API.STREAM.CREATE.*",
            "$JS.API.STREAM.INFO.*",
            f"$JS.API.STREAM.PURGE.{JOURNAL}",
            f"$JS.API.STREAM.DELETE.{FIRST_JOURNAL}",
            *_reading(FIRST_JOURNAL, _PACKS, VAULT),
            "vault.key",
            *_following(FIRST_JOURNAL),
            "archive.*",
            "packs.*",
            "ops.checkpoint.*",
        ],
        may_hear=[
            *_asked("compute.*"),
            "ops.hosts.list",
            "ops.hosts.drain",
            "ops.hosts.resume",
            "ops.workers.*",
            "ops.fleet.*",
            "ops.sweep.journal",
        ],
    ),
    "scheduler": Permissions(
        may_send=[
            "out.>",
            "orders.>",
            "ops.jobs.tick",
            "packs.*",
            "ops.sweep.worker.*",
            "$O.files.M.*",
            *_reading(_PACKS, _FILES, VAULT),
            f"$JS.API.STREAM.MSG.DELETE.{_PACKS}",
            f"$JS.API.STREAM.MSG.DELETE.{_FILES}",
        ],
        may_hear=[
            *_asked("jobs.*", "bookings.*", "pools.*", "hosts.*", "images.*", "storage.*"),
            *_asked("files.list", "files.join", "secrets.*", "quotas.*"),
            *_asked("volumes.create", "volumes.list", "volumes.remove", "volumes.measure"),
            "ops.jobs.*",
            "ops.bookings.*",
            "ops.hosts.map",
            "ops.credit.debit",
            "ops.quotas.set",
            "ops.lookup.*",
            "ops.sweep.files",
            "ops.sweep.pause",
            "work.*.rules",
            "work.*.join",
            "work.*.tell",
            "work.*.checkpoint.save",
        ],
    ),
    "billing": Permissions(
        may_send=[],
        may_hear=[
            *_asked("balance.*", "statements.*", "invoices.*", "spending.*"),
            "ops.orgs.*",
            "ops.users.*",
            "ops.credit.add",
            "ops.credit.refund",
            "ops.usage.get",
        ],
    ),
    "attestation": Permissions(may_send=[], may_hear=_asked("certificates.*")),
    "gateway": Permissions(
        may_send=[
            "for.>",
            "ops.lookup.*",
            "ops.ping.>",
            "ops.logs.*",
            "ops.metrics.*",
            "ops.connect.*",
            "ops.outputs.*.*",
            "ops.jobs.list",  # For the operator's token.
            "ops.jobs.get",
            "ops.jobs.find",
            "ops.jobs.bump",
            "ops.quotas.set",
            "ops.bookings.list",
            "ops.hosts.map",
            "ops.hosts.drain",
            "ops.hosts.resume",
            "ops.orgs.list",
            "ops.usage.get",
            "ops.credit.debit",
            "ops.credit.refund",
            "$O.files.>",
            *_reading(_PACKS, _FILES, VAULT),
            f"$JS.API.STREAM.MSG.DELETE.{_FILES}",
        ],
        may_hear=[
            *_asked("files.put", "files.get", "logs.get", "streams.open", "users.whoami"),
            *_asked("jobs.rerun", "outputs.*", "volumes.ls", "volumes.get", "volumes.compare"),
            *_asked("volumes.put", "volumes.rm", "jobs.metrics"),
            "out.>",
            "work.*.variables.get",
            "work.*.checkpoint.ls",
            "work.*.checkpoint.get",
            "work.*.inputs.get",
            "work.*.outputs.put",
            "work.*.logs.get",
        ],
    ),
}
