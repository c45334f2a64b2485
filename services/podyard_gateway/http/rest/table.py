"""Every route."""

import dataclasses
from secrets import token_urlsafe
from typing import Any, Literal

from msgspec.structs import replace

from podyard.messages import api, folders, metrics, programs, secrets, volumes
from podyard.messages.api import Endpoint
from podyard.messages.requests import Extend, GetFile, JobRequest, JobRequests, Nothing, Rerun
from podyard.messages.scheduling import BookingRequest
from podyard_gateway.http.rest import attachments, entering, feed, views
from podyard_gateway.http.rest.route import Route, Visit


def _relayed(
    method: Literal["GET", "POST"],
    path: str,
    endpoint: Endpoint[Any, Any],
    summary: str,
    across_orgs: Endpoint[Any, Any] | None = None,
) -> Route:
    """A request of the bus. The operator, unless it names an org, asks `across_orgs`."""

    async def answer(visit: Visit, request: Any) -> Any:
        if (
            isinstance(request, JobRequest | Extend | BookingRequest | volumes.CreateVolume)
            and request.key is None
        ):
            request = replace(request, key=token_urlsafe(15))  # It may be sent twice.
        elif isinstance(request, Rerun):
            request = replace(request, changes=_with_a_key(request.changes))
        elif isinstance(request, JobRequests):
            request = JobRequests(tuple(map(_with_a_key, request.requests)))
        return await visit.ask((visit.relay.is_operator and across_orgs) or endpoint, request)

    return Route(
        method,
        path,
        endpoint.name,
        summary,
        endpoint.request,
        endpoint.reply,
        answer,
        only_operator=endpoint.role is None,
    )


def _with_a_key(item: Any) -> Any:
    keyless = isinstance(item, dict) and item.get("key") is None
    return item | {"key": token_urlsafe(15)} if keyless else item


ROUTES = (
    Route("GET", "/me", "users.me", "Whose token this is.", Nothing, views.Me, views.me),
    _relayed("GET", "/jobs", api.LIST, "Jobs, newest first.", api.ALL_JOBS),
    _relayed("POST", "/jobs", api.SUBMIT, "Submit a job. With a key it is safe to repeat."),
    _relayed("POST", "/jobs/batch", api.SUBMIT_MANY, "Submit many jobs, each with its own result."),
    _relayed("POST", "/jobs/stop", api.STOP_MANY, "Ask for every job with some labels to end."),
    _relayed("POST", "/jobs/rerun", api.RERUN, "Submit a job's request again, with any changes."),
    Route(
        *("POST", "/jobs/exec", "jobs.exec", "Run a command inside your running job, to its end."),
        *(entering.Exec, entering.Executed, entering.execute),
    ),
    _relayed("POST", "/jobs/extend", api.EXTEND, "Add to a job's limit."),
    _relayed(
        "GET",
        "/jobs/find",
        api.FIND,
        "A job, by the start of its id or by its name.",
        api.FIND_ANY_JOB,
    ),
    _relayed("GET", "/jobs/{id}", api.GET, "A job."),
    _relayed("POST", "/jobs/{id}/stop", api.STOP, "Ask for a job to end."),
    _relayed(
        "POST", "/jobs/{id}/bump", api.BUMP, "Put a job first in its queue, for the operator."
    ),
    _relayed("POST", "/jobs/{id}/keep", api.KEEP, "Keep a job's files from expiring."),
    _relayed("GET", "/jobs/{id}/salt", api.SALT, "The salt of the digest of your job's variables."),
    _relayed("GET", "/jobs/{id}/log", api.GET_LOG, "A page of a job's log, live while it runs."),
    _relayed("GET", "/jobs/{id}/metrics", metrics.GET, "What a program has used over time."),
    _relayed("GET", "/jobs/{id}/files", api.LIST_FILES, "What each of a job's attempts left."),
    Route(
        *("GET", "/jobs/{id}/file", api.GET_FILE.name, "Download an output, or job.log."),
        *(GetFile, attachments.OPAQUE, attachments.job_file),
    ),
    _relayed("GET", "/jobs/{id}/certificate", api.CERTIFICATE, "An attempt's certificate."),
    Route(
        method="POST",
        path="/verify",
        name="certificates.verify",
        summary="Check a certificate by this yard's key.",
        request=bytes,
        reply=views.Proof,
        answer=views.verify,
        max_body_bytes=views.MAX_CERTIFICATE_BYTES,
    ),
    _relayed("POST", "/files", api.PUT_FILE, "Send one page of an upload."),
    _relayed("POST", "/files/join", api.JOIN_FILE, "Join uploaded parts into one file."),
    _relayed("GET", "/outputs/{name}/ls", folders.LIST_OUTPUTS, "A running job's outputs so far."),
    _relayed("GET", "/outputs/{name}/get", folders.READ_OUTPUT, "A page of one of those."),
    _relayed("GET", "/volumes", volumes.LIST, "The org's volumes."),
    _relayed("POST", "/volumes", volumes.CREATE, "Make a volume."),
    _relayed("POST", "/volumes/compare", volumes.COMPARE, "Which blocks a volume has already."),
    _relayed("POST", "/volumes/put", volumes.PUT, "Write files into a volume."),
    _relayed("POST", "/volumes/rm", volumes.REMOVE_PATH, "Remove a file or folder from a volume."),
    _relayed("GET", "/volumes/{name}/ls", volumes.LIST_PATH, "What a folder of a volume holds."),
    _relayed("GET", "/volumes/{name}/get", volumes.READ_PATH, "A page of a file in a volume."),
    _relayed("POST", "/volumes/{name}/measure", volumes.MEASURE, "Measure a volume now."),
    _relayed("POST", "/volumes/{name}/remove", volumes.REMOVE, "Remove a volume and all in it."),
    _relayed("GET", "/secrets", secrets.LIST, "The names of your secrets, and of shared ones."),
    _relayed("POST", "/secrets", secrets.SET, "Set a secret."),
    _relayed("POST", "/secrets/{name}/remove", secrets.REMOVE, "Remove a secret."),
    _relayed("GET", "/storage", programs.USAGE, "What the org keeps, and its quota."),
    _relayed("POST", "/storage/free", programs.FREE_STORAGE, "Free jobs' files, or uploads."),
    _relayed("GET", "/images", programs.LIST_IMAGES, "The org's images."),
    _relayed("GET", "/bookings", api.BOOKINGS, "Bookings, newest first.", api.ALL_BOOKINGS),
    _relayed("POST", "/bookings", api.BOOK, "Book devices, and pay for them."),
    _relayed("POST", "/bookings/quote", api.QUOTE, "What a booking would be. Nothing is booked."),
    _relayed("GET", "/bookings/{id}", api.GET_BOOKING, "A booking."),
    _relayed("POST", "/bookings/{id}/stop", api.STOP_BOOKING, "End a booking and its jobs."),
    Route("GET", "/fleet", "fleet.get", "The blocks of hosts.", Nothing, views.Plan, views.plan),
    _relayed("GET", "/hosts", api.HOSTS, "Hosts, with their health and use.", api.ALL_HOSTS),
    _relayed("POST", "/hosts/drain", api.DRAIN, "Take hosts out of service, as the operator."),
    _relayed("POST", "/hosts/resume", api.RESUME, "Put hosts back in service, as the operator."),
    _relayed("GET", "/pools", api.POOLS, "Each GPU's price, and how many are free."),
    _relayed("GET", "/quotas", api.QUOTAS, "The caps on the org and a user, and the use of them."),
    _relayed("POST", "/quotas", api.SET_USER_QUOTA, "Cap a user, as the org's admin."),
    dataclasses.replace(
        _relayed("POST", "/orgs/quota", api.SET_ORG_QUOTA, "Cap an org, as the operator."),
        name="orgs.set_quota",
    ),
    _relayed("GET", "/balance", api.BALANCE, "The org's credit."),
    _relayed("GET", "/spending", api.SPENDING, "What the org spent, in equal steps of time."),
    _relayed("GET", "/statement", api.STATEMENT, "A page of a month's top-ups and charges."),
    Route(
        *("GET", "/statement.csv", "statements.download", "Download a month's whole statement."),
        *(attachments.GetCsv, attachments.CSV, attachments.statement),
    ),
    _relayed("GET", "/invoice", api.INVOICE, "A month's invoice."),
    Route(
        *("GET", "/invoice.html", "invoices.download", "Download an invoice to print."),
        *(attachments.GetPage, attachments.HTML, attachments.invoice),
    ),
    _relayed("GET", "/orgs", api.LIST_ORGS, "Every org with its balance, for the operator."),
    _relayed("GET", "/usage", api.USAGE, "A month's device-hours and charges, for the operator."),
    _relayed("POST", "/debits", api.DEBIT, "Take credit back from an org, as the operator."),
    _relayed("POST", "/refunds", api.REFUND, "Refund a job or a booking, as the operator."),
    Route(
        *("GET", "/events", "events.follow", "Jobs and bookings as they change. It may drop some."),
        *(Nothing, feed.MEDIA_TYPE, feed.follow),
    ),
)
