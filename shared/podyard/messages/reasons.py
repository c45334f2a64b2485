"""The stable name of each reason that a job gives. The sentence beside it may be reworded."""

from enum import StrEnum


class ReasonCode(StrEnum):
    # Why a job waits

    JUST_SUBMITTED = "just_submitted"
    CREDIT = "credit"
    CREDIT_HELD = "credit_held"
    DEVICES = "devices"
    SCATTERED = "scattered"
    AHEAD = "ahead"
    BOOKING = "booking"
    BOOKING_NOT_BEGUN = "booking_not_begun"
    GROUP_INSTANCES = "group_instances"
    HOSTS_DOWN = "hosts_down"
    NO_ABLE_WORKER = "no_able_worker"
    QUOTA = "quota"
    DEPENDENCY = "dependency"
    ARRAY_TURN = "array_turn"
    PREEMPTING = "preempting"

    # What a job that has its devices is doing, or waiting for

    STARTING = "starting"
    STORING = "storing"
    WORKER_SILENT = "worker_silent"

    # Why it ended

    FAILED = "failed"
    STOPPED = "stopped"
    LIMIT = "limit"
    OUT_OF_CREDIT = "out_of_credit"
    NEVER_FITS = "never_fits"
    WORKER_LOST = "worker_lost"
    WORKER_FAILED = "worker_failed"
    ATTESTATION = "attestation"
    YARD_FAULT = "yard_fault"
    DEPENDENCY_FAILED = "dependency_failed"

    # Why an attempt of it ended, after which it runs again

    RECALLED = "recalled"
    HOLD_REFUSED = "hold_refused"
    EVICTED = "evicted"
    PREEMPTED = "preempted"
    RETRIED = "retried"
