"""Jobs and pools as tenants see them."""

from podyard.hardware.catalogue import EIGHTH, WHOLE
from podyard.hardware.fleet import Fleet
from podyard.hardware.names import FRACTION, NONE
from podyard.lifecycle import JobRecord
from podyard.messages.facts import LIVE, State
from podyard.messages.replies import Job, Pool, Slice
from podyard.money import format_ticks
from podyard.shapes import spell
from podyard.units import to_datetime
from podyard_scheduler.hosts import Hosts


def job_view(job: JobRecord, currency: str, waiting: str | None = None) -> Job:
    submitted, request = job.submitted, job.submitted.request
    attempt = job.attempts[-1] if job.attempts and job.state != State.QUEUED else None
    grant, report = (attempt.grant, attempt.report) if attempt else (None, None)
    started_at = attempt.started_at if attempt else None
    ask, ended = grant.ask if grant else submitted.asks[0], job.state not in LIVE

    charges = [each.charge_ticks for each in job.attempts if each.charge_ticks is not None]
    ticks = sum(charges) if ended and len(charges) == len(job.attempts) else None
    certified = [each.certified for each in job.attempts if each.started_at is not None]
    return Job(
        id=job.id,
        org=job.org,
        user=submitted.user,
        name=request.name,
        labels=request.labels,
        task=request.task.kind,
        state=job.state,
        reason=" ".join(filter(None, [job.reason, waiting])) or None,
        exit_code=report.exit_code if report and ended else None,
        gpu=ask.pool,
        count=ask.count,
        share=None if ask.milli == WHOLE else ask.milli / WHOLE,
        slice=Slice(spell(ask.shape)) if ask.shape else None,
        instance_type=grant.instance_type if grant else None,
        zone=grant.zone if grant else request.zone,
        hosts=grant.hosts if grant else [],
        submitted_at=to_datetime(job.submitted_at),
        expected_start=None,
        started_at=None if started_at is None else to_datetime(started_at),
        ended_at=None if job.ended_at is None else to_datetime(job.ended_at),
        attempts=len(job.attempts),
        limit_s=grant.limit_s if grant else request.limit_s,
        modelled_s=report.modelled_s if report else None,
        sharding=report.sharding if report else None,
        billed_s=sum(each.closed.billed_s for each in job.attempts if each.closed)
        if ended
        else None,
        charge=None if ticks is None else format_ticks(ticks),
        charge_ticks=ticks,
        currency=currency,
        certified=ended and bool(certified) and all(certified),
        settled=job.settled,
    )


def pool_views(fleet: Fleet, hosts: Hosts, org: str) -> list[Pool]:
    """A card that may be split counts both as a whole and, where eighths have a price, as eight."""
    counted: dict[str, list[tuple[int, int, str]]] = {}
    for block in (block for block in fleet.blocks if block.open_to(org)):
        machine, size = fleet.machines[block.machine], block.hosts * block.sub_blocks
        up = list(hosts.in_block(block.name))
        counts = {}
        if machine.gpu is None:
            counts[NONE] = size * machine.cpus, sum(host.free_cpu_milli // 1000 for host in up)
        elif machine.milli == WHOLE:
            counts[machine.gpu] = size * machine.gpus, sum(host.whole for host in up)
        if machine.milli == EIGHTH or (block.shares and f"{machine.gpu}{FRACTION}" in fleet.prices):
            free = sum(milli // EIGHTH for host in up for milli in host.free_milli)
            counts[f"{machine.gpu}{FRACTION}"] = size * machine.gpus * machine.milli // EIGHTH, free
        for pool, (total, free) in counts.items():
            counted.setdefault(pool, []).append((total, free, block.zone))

    pools = []
    for pool, blocks in counted.items():
        gpu = pool.removesuffix(FRACTION)
        price = fleet.device_price(gpu, WHOLE if pool == gpu else EIGHTH)
        totals, frees, zones = zip(*blocks, strict=True)
        terms = price.hourly, price.billed_by, fleet.currency
        pools.append(Pool(pool, sum(totals), sum(frees), *terms, sorted(set(zones))))
    return pools
