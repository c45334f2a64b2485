"""Faults for the real processes of a yard that has this folder on its PYTHONPATH.

With WRONG_CLOCK naming a file, the wall clock is ahead by the seconds in it. With BUGS set, a job's
name can make one of the yard's own functions raise on it.
"""

import os
import sys
import time
from functools import wraps
from pathlib import Path

if path := os.environ.get("WRONG_CLOCK"):
    true_time = time.time
    time.time = lambda: true_time() + float(Path(path).read_text() or 0)


def plant(owner, name, job_of):
    function = getattr(owner, name)

    @wraps(function)
    def with_a_bug(*arguments, **more):
        if job_of(*arguments) == name:
            raise ZeroDivisionError(f"a bug in {name}")
        return function(*arguments, **more)

    setattr(owner, name, with_a_bug)


def named(job):
    return job.submitted.request.name


def plant_bugs(service):
    if service == "scheduler":
        from podyard_scheduler.attempts import closing
        from podyard_scheduler.planning import dispatch, fitting, outlook

        plant(dispatch.Dispatcher, "_enqueue", lambda _, job: named(job))
        plant(outlook.Outlook, "reason", lambda _, job: named(job))
        plant(fitting.Fitter, "_try_offer", lambda _, t, *__: t.priority == 7 and "_try_offer")
        plant(closing, "close", lambda job, *_: named(job))
    elif service == "attestation":
        from podyard_attestation.core import Attestation

        plant(Attestation, "_verdict", lambda _, job, __: named(job))
        plant(Attestation, "_stand_in", lambda _, job, __: named(job))
    elif service == "billing":
        from podyard_billing.core import Billing

        plant(
            Billing, "_record_charge", lambda _, bill, *__: not bill.waived and bill.purchase.name
        )
    elif service == "worker":
        from podyard_worker.attempt.machine import AttemptMachine

        plant(AttemptMachine, "_state", lambda attempt, _: attempt.job.request.name)


if os.environ.get("BUGS") and "podyard_launcher.serve" in sys.orig_argv:
    plant_bugs(sys.orig_argv[sys.orig_argv.index("podyard_launcher.serve") + 1])
