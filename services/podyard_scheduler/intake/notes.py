"""What to tell the owner of a new command about defaults that they may not expect."""

from collections.abc import Iterator

from podyard.base.units import format_duration
from podyard.messages import events as ev
from podyard.messages.tasks import Command
from podyard_scheduler.admission.credit import DEFAULT_LIMIT_S
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.intake.offers import Choices
from podyard_scheduler.intake.programs import MaterialsReader


def notes_on(
    job: ev.JobSubmitted, choices: Choices, quotas: Quotas, reader: MaterialsReader
) -> Iterator[str]:
    request = job.request
    if not (isinstance(task := request.task, Command) and job.materials):
        return
    if request.limit_s is None and request.booking is None:
        limit_s = DEFAULT_LIMIT_S
        if request.group is None:
            limit_s = min(limit_s, quotas.longest_s(job.org, job.user))
        yield (
            f"With no --limit, it is ended after {format_duration(limit_s)} at most. "
            "`podyard extend` adds time."
        )
    if not task.each_host and any(offer.hosts > 1 for offer in choices.offers):
        yield "It has several hosts, but runs only on the first. --each-host runs it on them all."
    for source in reader.failed_sources(job.org, task):
        if job.awaits.get(source, True):  # Unless it takes them however that ended.
            yield f"Its input {source} did not succeed, so those outputs may be incomplete."
    if writer := reader.writer_with_other_code(job.org, task, job.materials):
        yield (
            f"Its image {task.image} has changed since {writer} ran, so it resumes that "
            "checkpoint with other code."
        )
