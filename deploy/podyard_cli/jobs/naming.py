"""Wherever a job's id is taken, so is a unique start of one, or the name of one's own job."""

import re
from typing import Annotated

from cyclopts import Parameter

from podyard.client import Client
from podyard.messages.scheduling import BOOKING_PREFIX

JobName = Annotated[str, Parameter(name="JOB", help="Its id, the start of that, or its name.")]


def is_an_id(given: str) -> bool:
    return re.fullmatch(r"job-[0-9a-z]{10}(_[0-9]+)?", given) is not None


async def job_id_of(yard: Client, given: str) -> str:
    """A booking's id stays as it is."""
    if is_an_id(given) or re.fullmatch(f"{BOOKING_PREFIX}[0-9a-z]+", given):
        return given
    return (await yard.find(given)).id
