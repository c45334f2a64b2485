"""What the operator does to a running yard."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import msgspec

from podyard.base import disk
from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.home import Home
from podyard.base.names import check_name
from podyard.bus.accounts import Authority
from podyard.bus.connection import PATIENCE_S, Bus
from podyard.bus.credentials import Credentials, Kind, NKey
from podyard.domain.audit import Audit
from podyard.journal.stream import Journal
from podyard.messages import api
from podyard.messages.accounts import GetUsage, UsageReport
from podyard.messages.api import Caller, Endpoint
from podyard.messages.corrections import Correction, Debit, Refund
from podyard.messages.facts import Role
from podyard.messages.quotas import Quotas, SetOrgQuota
from podyard.messages.replies import Balance, Org
from podyard.messages.requests import AddCredit, AddUser, JobId, Nothing, RemoveUser, Sweep
from podyard.messages.scheduling import Booking
from podyard.runtime import logs
from podyard.runtime.process import join_bus
from podyard_launcher.home.user_files import with_directions

DEMO_ORG = "demo"
FOUNDED = ".founded"

_WELCOME = AddCredit(DEMO_ORG, 1000_00, "welcome")
_SETTLE_S = 10.0


class AuditReport(msgspec.Struct):
    ok: bool
    jobs: int
    problems: list[str]


class SweepReport(msgspec.Struct):
    archived_entries: int
    erased_files: int


class Operator:
    def __init__(self, home: Home, bus: Bus) -> None:
        self.home, self.bus = home, bus

    async def add_org(self, org: str) -> Path:
        """Make an org and its first user, and return that user's credentials file."""
        return await self._enrol(api.ADD_ORG, Caller(org, "admin", "admin"))

    async def add_user(self, org: str, user: str, role: Role) -> Path:
        return await self._enrol(api.ADD_USER, Caller(org, user, role))

    async def renew_user(self, org: str, user: str, role: Role | None) -> Path:
        """New credentials in the place of the old. With no role, the user's stays as it is."""
        roles = {each.org: each.users for each in await self.orgs()}
        if org not in roles:
            raise PodyardError(Code.NOT_FOUND, f"There is no org {org!r}.{suggestion(org, roles)}")
        if not (role := role or roles[org].get(user)):
            raise PodyardError(
                Code.NOT_FOUND,
                f"{org} has no user {user!r}. To bring back one who was removed, give a --role.",
            )
        return await self._enrol(api.RENEW_USER, Caller(org, user, role))

    async def remove_user(self, org: str, user: str) -> None:
        await self.bus.ask(api.REMOVE_USER, RemoveUser(org, user))
        path = self.home.creds(org, user)
        if path.exists():
            await self.until(Credentials.load(path), admitted=False)
            path.unlink()

    async def orgs(self) -> list[Org]:
        return (await self.bus.ask(api.LIST_ORGS, Nothing())).orgs

    async def set_quota(self, request: SetOrgQuota) -> Quotas:
        return await self.bus.ask(api.SET_ORG_QUOTA, request)

    async def credit(self, request: AddCredit) -> Balance:
        return await self.bus.ask(api.ADD_CREDIT, request)

    async def debit(self, request: Debit) -> Correction:
        return await self.bus.ask(api.DEBIT, request)

    async def refund(self, request: Refund) -> Correction:
        return await self.bus.ask(api.REFUND, request)

    async def stop_booking(self, booking_id: str) -> Booking:
        return await self.bus.ask(api.STOP_ANY_BOOKING, JobId(booking_id))

    async def usage(self, request: GetUsage) -> UsageReport:
        return await self.bus.ask(api.USAGE, request)

    async def until_caught_up(self, service: str) -> None:
        """Wait until a service has read all that the journal holds now."""
        last, ping = await Journal(self.bus).last_seq(), api.ping(service)
        with anyio.move_on_after(_SETTLE_S):
            while ((await self.bus.ask(ping, Nothing())).cursor or 0) < last:
                await asyncio.sleep(0.01)
            return
        raise PodyardError(Code.UNAVAILABLE, f"The {service} is down, or far behind.")

    async def sweep(self) -> SweepReport:
        """Erase what was freed or has expired, and archive and trim the journal."""
        request, counts = Sweep(secrets.token_hex(8)), []
        for endpoint in (api.ERASE_FILES, api.TRIM_JOURNAL):
            while not (swept := await self.bus.ask(endpoint, request)).done:
                continue
            counts.append(swept.count)
        return SweepReport(archived_entries=counts[1], erased_files=counts[0])

    async def audit(self) -> AuditReport:
        """Check the journal as it is now. What has just closed gets a moment to settle."""
        audit, journal = Audit(), Journal(self.bus)
        before = {org.org: org.balance_ticks for org in await self.orgs()}
        # Billing's word was true at some entry, so each balance must have passed through it.
        unmatched = {org for org, ticks in before.items() if ticks}
        last, owed = await journal.last_seq(), None
        with anyio.CancelScope() as patience:
            async with journal.entries() as entries:
                async for seq, entry in entries:
                    for event in entry.events:
                        audit.apply(seq, event)
                        if (org := getattr(event, "org", None)) in unmatched:
                            unmatched -= {org} if audit.balance_ticks(org) == before[org] else set()
                    if seq >= last:
                        if owed is None:
                            owed, patience.deadline = (
                                audit.unsettled(),
                                anyio.current_time() + _SETTLE_S,
                            )
                        if not (owed := owed & audit.unsettled()):
                            break
        problems = [
            *audit.problems,
            *(
                f"{job}, attempt {n}, lacks its charge or certificate"
                for job, n in sorted(owed or ())
            ),
            *(
                f"billing's balance for {org} does not follow from the journal"
                for org in sorted(unmatched)
            ),
        ]
        return AuditReport(not problems, audit.jobs, problems)

    async def _enrol(self, endpoint: Endpoint[AddUser, Org], user: Caller) -> Path:
        """The user's secret key is made here, and never crosses the bus.

        It is on disk before the yard hears of it, so a command that is cut short can be run again.
        """
        path = self.home.creds(check_name(user.org, "an org"), check_name(user.user, "a user"))
        pending = path.with_suffix(".pending")
        key = Credentials.load(pending).key if pending.exists() else NKey.generate(Kind.USER)
        credentials = Authority.load(self.home).user_credentials(user, key)
        credentials = with_directions(credentials, self.home)
        credentials.save(pending)
        try:
            await self.bus.ask(endpoint, AddUser(user.org, user.user, user.role, key.public))
        except PodyardError as refusal:
            if refusal.code in (Code.ALREADY_EXISTS, Code.NOT_FOUND):
                pending.unlink()
            raise
        # The bus stalls for 2 s on an account that it has yet to be told of.
        await self.bus.ask(api.ping("billing"), Nothing())
        await self.until(credentials, admitted=True)
        return pending.replace(path)

    async def until(self, credentials: Credentials, *, admitted: bool) -> None:
        """Billing tells the bus after its commit. Only using the credentials shows that it has."""
        give_up = time.monotonic() + PATIENCE_S
        while time.monotonic() < give_up:
            try:
                async with await Bus.open(self.bus.url, credentials, "probe") as probe:
                    if admitted:
                        await probe.ask(api.BALANCE, Nothing())
                        return
            except PodyardError as refusal:
                if refusal.code == Code.FORBIDDEN and not admitted:
                    return
            await asyncio.sleep(0.02)
        raise PodyardError(
            Code.UNAVAILABLE, "The change is recorded, but the bus has yet to take it."
        )


@asynccontextmanager
async def operate(home: Home) -> AsyncIterator[Operator]:
    refuse_a_workers(home)
    logs.keep_off_stdout()
    url = home.address().url
    async with await Bus.open(url, Credentials.load(home.operator_creds), "operator") as bus:
        yield Operator(home, bus)


def refuse_a_workers(home: Home) -> None:
    if home.worker_creds.exists():
        raise PodyardError(
            Code.FORBIDDEN, f"{home.root} is a worker's. Do this on one of the yard's own machines."
        )


def demo_org_is_founded(home: Home) -> bool:
    return (home.orgs / FOUNDED).exists()


async def found_demo_org(home: Home) -> None:
    """At the first start. Every step may be repeated, in case that start is cut short."""
    while not demo_org_is_founded(home):
        async with await join_bus(home, Credentials.load(home.operator_creds), "founder") as bus:
            with suppress(PodyardError):
                operator = Operator(home, bus)
                if not home.creds(DEMO_ORG).exists():
                    await operator.add_org(DEMO_ORG)
                if not home.fleet.exists():
                    await operator.credit(_WELCOME)
                disk.write_bytes(home.orgs / FOUNDED, b"")
                return
        await anyio.sleep(0.5)
