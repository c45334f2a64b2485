"""Every request that a yard answers: its subject, its body, its reply, and who may ask."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB
from podyard.config.fleet import Fleet
from podyard.messages import accounts, corrections, quotas, replies, requests, scheduling
from podyard.messages.facts import Role
from podyard.messages.identity import Identity

Q = TypeVar("Q")
R = TypeVar("R")

FEED = "podyard.events"


@dataclass(frozen=True, eq=False)
class Endpoint(Generic[Q, R]):
    name: str
    request: type[Q]
    reply: type[R]
    role: Role | None = None
    """The least role that may ask. With none, only the operator's own account can reach it."""
    new_work: bool = False
    """It is refused while the disk is nearly full."""
    from_workers: bool = False
    in_parts: bool = False
    """Its reply may hold refusals. They would stand, so the service first reads all the journal."""
    most_bytes: int | None = None
    """Of a tenant's request, where the fleet's `request_kib` does not apply."""
    private: bool = False
    """Its reply, or the stream that it serves, is not for the rest of the asker's org."""

    @property
    def subject(self) -> str:
        """Where a client sends it."""
        return f"podyard.{self.name}" if self.role else f"ops.{self.name}"

    @property
    def served_at(self) -> str:
        """Where a service hears it. The server, not the tenant, puts the org in the subject."""
        if self.from_workers:
            return self.sent_by("*")
        return f"in.*.{self.name}" if self.role else self.subject

    def sent_by(self, worker: str) -> str:
        """A worker's credentials let it send under its own name alone."""
        return f"work.{worker}.{self.name}"

    def relayed(self, org: str, user: str, role: str) -> str:
        """Where the gateway asks on a user's behalf. No org's account can reach it."""
        return f"for.{org}.{user}.{role}.{self.name}"


@dataclass(frozen=True, slots=True)
class Caller:
    org: str
    user: str
    role: Role
    is_operator: bool = False

    def sees(self, org: str) -> bool:
        return self.is_operator or org == self.org

    def check_owns(self, owner: str, thing: str, verb: str) -> None:
        """Something of the caller's org is theirs to change if they made it, or are an admin."""
        if self.user != owner and self.role != "admin":
            raise PodyardError(
                Code.FORBIDDEN, f"{thing} is {owner}'s. Only they or an admin may {verb} it."
            )


OPERATOR = Caller("", "operator", "admin", is_operator=True)

SUBMIT = Endpoint("jobs.submit", requests.JobRequest, replies.Job, "member", new_work=True)
SUBMIT_MANY = Endpoint(
    "jobs.submit_many",
    requests.JobRequests,
    replies.Submitted,
    "member",
    new_work=True,
    in_parts=True,
    most_bytes=requests.MAX_BATCH_BYTES,
)
STOP = Endpoint("jobs.stop", requests.JobId, replies.Job, "member")
STOP_MANY = Endpoint("jobs.stop_many", requests.StopJobs, replies.Stopping, "member")
RERUN = Endpoint("jobs.rerun", requests.Rerun, replies.Job, "member", new_work=True)
EXTEND = Endpoint("jobs.extend", requests.Extend, replies.Job, "member")
KEEP = Endpoint("jobs.keep", requests.JobId, replies.Job, "member")
SALT = Endpoint("jobs.salt", requests.JobId, replies.Salt, "viewer", private=True)
FIND = Endpoint("jobs.find", requests.FindJob, replies.Job, "viewer")
GET = Endpoint("jobs.get", requests.JobId, replies.Job, "viewer")
GET_MANY = Endpoint("jobs.get_many", requests.JobIds, replies.JobPage, "viewer")
LIST = Endpoint("jobs.list", requests.ListJobs, replies.JobPage, "viewer")
POOLS = Endpoint("pools.list", requests.Nothing, replies.Pools, "viewer")
HOSTS = Endpoint("hosts.map", scheduling.MapHosts, scheduling.HostPage, "viewer")
BOOK = Endpoint(
    "bookings.create", scheduling.BookingRequest, scheduling.Booking, "member", new_work=True
)
QUOTE = Endpoint("bookings.quote", scheduling.BookingRequest, scheduling.Quote, "viewer")
STOP_BOOKING = Endpoint("bookings.stop", requests.JobId, scheduling.Booking, "member")
GET_BOOKING = Endpoint("bookings.get", requests.JobId, scheduling.Booking, "viewer")
BOOKINGS = Endpoint("bookings.list", scheduling.ListBookings, scheduling.BookingPage, "viewer")
BALANCE = Endpoint("balance.get", requests.Nothing, replies.Balance, "viewer")
STATEMENT = Endpoint("statements.get", accounts.GetStatement, accounts.Statement, "viewer")
INVOICE = Endpoint("invoices.get", accounts.GetInvoice, accounts.Invoice, "viewer")
SPENDING = Endpoint("spending.get", accounts.GetSpending, accounts.Spending, "viewer")
PUT_FILE = Endpoint(
    "files.put", requests.PutFile, replies.Upload, "member", new_work=True, most_bytes=MIB
)
JOIN_FILE = Endpoint("files.join", requests.JoinFile, replies.Joined, "member", most_bytes=4 * MIB)
LIST_FILES = Endpoint("files.list", requests.JobId, replies.JobFiles, "viewer")
GET_FILE = Endpoint("files.get", requests.GetFile, replies.Page, "viewer")
GET_LOG = Endpoint("logs.get", requests.GetLog, replies.Page, "viewer")
CERTIFICATE = Endpoint("certificates.get", requests.GetCertificate, dict[str, Any], "viewer")
LOG_KEY = Endpoint("certificates.key", requests.Nothing, replies.LogKey, "viewer")
CONSISTENCY = Endpoint(
    "certificates.consistency", requests.GetConsistency, replies.Consistency, "viewer"
)
QUOTAS = Endpoint("quotas.get", quotas.GetQuotas, quotas.Quotas, "viewer")
SET_USER_QUOTA = Endpoint("quotas.set", quotas.SetUserQuota, quotas.Quotas, "admin")
WHOAMI = Endpoint("users.whoami", requests.Nothing, Identity, "viewer")
COMPUTE = Endpoint("compute.call", requests.ComputeCall, dict[str, Any], "viewer")

ADD_ORG = Endpoint("orgs.add", requests.AddUser, replies.Org)
LIST_ORGS = Endpoint("orgs.list", requests.Nothing, replies.Orgs)
ADD_USER = Endpoint("users.add", requests.AddUser, replies.Org)
RENEW_USER = Endpoint("users.renew", requests.AddUser, replies.Org)
REMOVE_USER = Endpoint("users.remove", requests.RemoveUser, replies.Org)
ADD_CREDIT = Endpoint("credit.add", requests.AddCredit, replies.Balance)
DEBIT = Endpoint("credit.debit", corrections.Debit, corrections.Correction)
REFUND = Endpoint("credit.refund", corrections.Refund, corrections.Correction)
USAGE = Endpoint("usage.get", accounts.GetUsage, accounts.UsageReport)
LIST_HOSTS = Endpoint("hosts.list", requests.Nothing, replies.HostList)
ALL_JOBS = Endpoint("jobs.list", requests.ListJobs, replies.JobPage)
ANY_JOB = Endpoint("jobs.get", requests.JobId, replies.Job)
FIND_ANY_JOB = Endpoint("jobs.find", requests.FindJob, replies.Job)
STOP_ANY_JOB = Endpoint("jobs.stop", requests.JobId, replies.Job)
BUMP = Endpoint("jobs.bump", requests.JobId, replies.Job)
SET_ORG_QUOTA = Endpoint("quotas.set", quotas.SetOrgQuota, quotas.Quotas)
ALL_HOSTS = Endpoint("hosts.map", scheduling.MapHosts, scheduling.HostPage)
ALL_BOOKINGS = Endpoint("bookings.list", scheduling.ListBookings, scheduling.BookingPage)
STOP_ANY_BOOKING = Endpoint("bookings.stop", requests.JobId, scheduling.Booking)
DRAIN = Endpoint("hosts.drain", scheduling.Drain, replies.HostList)
RESUME = Endpoint("hosts.resume", requests.Hosts, replies.HostList)
ADD_WORKER = Endpoint("workers.add", requests.AddWorker, replies.Workers)
REMOVE_WORKER = Endpoint("workers.remove", requests.RemoveWorker, replies.Workers)
LIST_WORKERS = Endpoint("workers.list", requests.Nothing, replies.Workers)
SHOW_FLEET = Endpoint("fleet.show", requests.Nothing, Fleet)
CHANGE_FLEET = Endpoint("fleet.change", requests.ChangeFleet, replies.Done)
TRIM_JOURNAL = Endpoint("sweep.journal", requests.Sweep, replies.Swept)
PAUSE_ERASING = Endpoint("sweep.pause", requests.Nothing, replies.Done)
ERASE_FILES = Endpoint("sweep.files", requests.Sweep, replies.Swept)


def ping(writer: str) -> Endpoint[requests.Nothing, replies.Pong]:
    """Answered by a service once it leads."""
    return Endpoint(f"ping.{writer}", requests.Nothing, replies.Pong)


def checkpoint(service: str) -> Endpoint[requests.Nothing, replies.Done]:
    """Has a service write an entry and save its state, so that it needs nothing older."""
    return Endpoint(f"checkpoint.{service}", requests.Nothing, replies.Done)


def live_log(worker: str) -> Endpoint[requests.GetLog, replies.Page]:
    """The log of an attempt that the worker is running."""
    return Endpoint(f"logs.{worker}", requests.GetLog, replies.Page)


def no_such_job(caller: Caller, job_id: str) -> PodyardError:
    """Another org's job gets the same answer as one that never was."""
    who, hint = caller.org, "`podyard status` lists its jobs."
    if caller.is_operator:
        who, hint = "The yard", "The operator names a job by its id, from `podyard admin jobs`."
    return PodyardError(Code.NOT_FOUND, f"{who} has no job {job_id!r}. {hint}")
