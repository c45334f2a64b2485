"""`podyard bench scheduler`."""

from functools import partial
from typing import Literal

from podyard_cli import output
from podyard_cli.options import Count, Json
from podyard_loadtest.bench import scaling


def scheduler(
    *,
    policy: Literal["default", "fcfs", "easy"] = "default",
    hosts: Count = 128,
    queue: Count = 500,
    users: Count = 1,
    rounds: Count = 5,
    decisions: Count = 500,
    json: Json = False,
) -> None:
    """Time a decision, then with ten times the hosts, queue, users or preemptible jobs.

    Example: `podyard bench scheduler --hosts 256`

    Parameters
    ----------
    policy
        The order of the queue.
    hosts
        In the base case: hosts of 8 GPUs, rounded up to sub-blocks of 16.
    queue
        The jobs that wait, in the base case.
    users
        In each of eight orgs, in the base case.
    rounds
        How many times each case is timed, in turn with the others.
    decisions
        Jobs placed in each round.
    """
    with output.bars("items") as progress:
        base = scaling.Load(hosts=hosts, queue=queue, users=users)
        cases = scaling.measure(policy, base, rounds, decisions, partial(progress, "rounds"))
    if json:
        output.print_json(cases)
        return
    output.show_table(
        [
            "CASE",
            "HOSTS>",
            "QUEUE>",
            "USERS>",
            "PREEMPTIBLE>",
            "PREEMPTIONS>",
            "US/DECISION>",
            "RATIO>",
        ],
        [
            (
                c.name,
                *(f"{n:,}" for n in (c.hosts, c.queue, c.users, c.preemptible, c.preemptions)),
                f"{c.decision_us:,.0f}",
                f"{c.ratio:.2f}",
            )
            for c in cases
        ],
    )
