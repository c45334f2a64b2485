"""The production attempt machine and shift, over hosts that only sleep. Nothing does I/O."""

from collections import deque

import msgspec

from podyard.certificates.measurement import Description, measurement
from podyard.certificates.signing import Signer
from podyard.messages import work
from podyard.messages.facts import HostEvidence, Reset
from podyard_worker.attempt.machine import (
    Alarm,
    Collected,
    Failed,
    Prepared,
    Ran,
    Resumed,
    Step,
    WasReset,
)
from podyard_worker.attempt.shift import Shift

SOFTWARE = "sha256:worker"
GRACE_S = 10


class SleepingWorker:
    """One incarnation. `now` gives the machine's time, and `work` does whatever is due by it."""

    signer = Signer(b"w" * 32)

    def __init__(self, name, incarnation, now):
        self.shift = Shift(name, incarnation, self.signer, self, now)
        self.subject = work.orders_for(name, incarnation)
        self.news = False
        self._now, self._ended_steps = now, deque()
        self._wakings = {}
        """By attempt and event: when its sleep ends, or its alarm rings."""

    def join(self, slot="slot", memory_bytes=2**34):
        return work.Join(
            self.shift.incarnation, slot, self.signer.public_key, SOFTWARE, memory_bytes
        )

    def receive(self, data):
        self.shift.receive(msgspec.json.decode(data, type=work.Orders))

    def work(self):
        """The bulletins that it then has."""
        while True:
            # A sleep that ends just at the limit has succeeded.
            due = sorted(self._due(), key=lambda key: (self._wakings[key], key[1] is Alarm))
            for attempt, event in due[:1]:
                del self._wakings[attempt, event]
                self._ended_steps.append((attempt, event()))
            if not self._ended_steps:
                break
            while self._ended_steps:
                self.shift.handle(*self._ended_steps.popleft())
        bulletins, self.news = list(self.shift.bulletins()) if self.news else [], False
        return bulletins

    def next_waking_s(self):
        return min(self._wakings.values(), default=None)

    def reset(self, attempt, instance):
        described = Description.promised(attempt.grant, instance)
        return HostEvidence(instance.host, measurement(SOFTWARE, described), Reset("virtual", 0, 0))

    def run_s(self, attempt):
        """How long it sleeps here, or None if for ever."""
        has_ranks = self.shift.worker in attempt.ranked_workers
        return getattr(attempt.job.request.task, "seconds", None) if has_ranks else None

    # The executor's part

    def perform(self, attempt, step):
        now, done = self._now(), lambda event: self._ended_steps.append((attempt, event))
        match step:
            case Step.RESET:
                hosts = tuple(self.reset(attempt, each) for each in attempt.instances)
                done(WasReset(hosts, needs_nothing=sum(attempt.job.job.encode()) % 2 == 0))
            case Step.PREPARE:
                done(Prepared())
            case Step.RESUME:
                done(Resumed(attempt.order.stood_s))
            case Step.RUN:
                run_s = self.run_s(attempt)
                self._wakings[attempt, Ran] = now.paid_s + (1e18 if run_s is None else run_s)
            case Step.SET_ALARM:
                grant, in_s = attempt.grant, attempt.alarm_in_s(now)
                if (
                    grant.ends_by and in_s == 1
                ):  # This clock never steps, so it need not be watched.
                    in_s = max(1, min(grant.ends_by - now.wall, attempt.left_s(now)))
                self._wakings[attempt, Alarm] = now.paid_s + in_s
            case Step.CANCEL if self._wakings.pop((attempt, Ran), None):
                done(Failed())
            case Step.COLLECT:
                self.drop(attempt)
                done(Collected(attempt.ending))

    def drop(self, attempt):
        for event in (Ran, Failed, Alarm):
            self._wakings.pop((attempt, event), None)

    def keep_only(self, present):
        pass

    def obey(self, rules):
        self.rules = rules

    def has_news(self):
        self.news = True

    def _due(self):
        now_s = self._now().paid_s
        return [key for key, at in self._wakings.items() if at <= now_s]


class SlowToLeave(SleepingWorker):
    """Its jobs take all of the grace when they are told to end."""

    def perform(self, attempt, step):
        if step is not Step.CANCEL:
            super().perform(attempt, step)
        elif (ends_s := self._wakings.pop((attempt, Ran), None)) is not None:
            self._wakings[attempt, Failed] = min(ends_s, self._now().paid_s + GRACE_S)
