"""`podyard loadtest`."""

from itertools import count

import uvloop

from podyard_cli import output
from podyard_cli.options import Count, Json
from podyard_loadtest.load import Load, TaskName, run_load


def loadtest(
    *,
    jobs: Count = 2000,
    task: TaskName = "matmul",
    orgs: Count = 1,
    in_flight: Count = 512,
    json: Json = False,
) -> int:
    """Start a throwaway yard and drive it as tenants would, one request a job.

    A job counts once it is charged and certified. Example: `podyard loadtest --jobs 5000`

    Parameters
    ----------
    jobs
        How many.
    task
        `matmul` is 16x16 from seeds; `sleep` is for no time; `command` is `true`, in a sandbox.
    orgs
        How many orgs send them.
    in_flight
        How many are outstanding at once. 1 measures an idle yard's latency.
    """
    with output.bars("items") as progress:
        done = count(1)
        load = Load(jobs, task, orgs, in_flight)
        results = uvloop.run(
            run_load(load, output.tell, lambda: progress("jobs", next(done), jobs))
        )
    if json:
        output.print_json(results)
    else:
        output.show_fields(
            {
                "completed": f"{results.completed:,} of {results.jobs:,}",
                "rate": f"{results.jobs_per_s:,.0f} jobs/s",
                "latency": f"p50 {results.p50_ms} ms, p99 {results.p99_ms} ms",
                "audit": "clean" if results.audit_ok else "FAILED",
            }
        )
    for problem in results.problems:
        output.complain(problem)
    return int(not results.audit_ok or results.completed < jobs)
