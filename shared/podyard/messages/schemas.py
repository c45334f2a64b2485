"""JSON Schemas of what tenants and a yard say to each other, made from the structs themselves."""

from typing import Any

import msgspec

from podyard import __version__
from podyard.messages import api, folders, metrics, programs, secrets, volumes
from podyard.messages.api import Endpoint
from podyard.messages.replies import Job, Refusal
from podyard.messages.scheduling import Booking


def bus_schemas() -> dict[str, Any]:
    """For each subject, its request and reply, as references into `$defs`."""
    endpoints = tenants_endpoints()
    kinds = [kind for endpoint in endpoints for kind in (endpoint.request, endpoint.reply)]
    (job, booking, refusal, *pairs), definitions = msgspec.json.schema_components(
        [Job, Booking, Refusal, *kinds]
    )
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"The bus API of Podyard {__version__}",
        "subjects": {
            endpoint.subject: {"role": endpoint.role, "request": request, "reply": reply}
            for endpoint, request, reply in zip(endpoints, pairs[::2], pairs[1::2], strict=True)
        },
        "feed": {f"{api.FEED}.jobs.*": job, f"{api.FEED}.bookings.*": booking},
        "refusal": refusal,
        "$defs": definitions,
    }


def tenants_endpoints() -> list[Endpoint[Any, Any]]:
    of_a_worker = programs.write_stream, programs.read_stream, programs.close_stream
    topics = api, folders, metrics, programs, secrets, volumes
    declared = [each for topic in topics for each in vars(topic).values()]
    declared += (endpoint("*") for endpoint in of_a_worker)
    found = (each for each in declared if isinstance(each, Endpoint) and each.role)
    return sorted(found, key=lambda endpoint: endpoint.name)
