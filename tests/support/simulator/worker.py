"""A worker that keeps to the real one's protocol, and only sleeps."""

from msgspec.structs import replace

from podyard.messages import events as ev
from podyard.messages.facts import Outcome, Report
from virtual_yard import SleepingWorker


class Worker(SleepingWorker):
    """What it runs is in memory alone, so each start is a new incarnation with empty hosts."""

    def __init__(self, state, history, world, name):
        super().__init__(state, history)
        self.name, self.incarnation = name, None
        self._world = world
        self._began = {}
        """By a clock that never steps: when each running attempt began."""

    def decide(self, now):
        if not self.state.roster.is_alive(self.name, self.incarnation or ""):
            # It may have been cut off, and still tell of what it finished meanwhile.
            yield from self._reports(now)
            self._began.clear()
            self.incarnation = self._world.chance.randbytes(4).hex()
            yield ev.WorkerJoined(self.name, self.incarnation, 2**34)
        yield from self._reports(now)
        for job, attempt in self._open():
            grant, ref = attempt.grant, job.ref(attempt)
            if (self.name, self.incarnation) not in {
                (instance.worker, instance.incarnation) for instance in grant.instances
            }:
                continue
            leads = grant.lead == self.name and ref not in self._began
            if leads and (halt := _halt(job, attempt)):
                yield ev.AttemptEnded(*ref, self.name, Report(halt, now))
            elif attempt.nonce and self.name not in attempt.evidence:
                mine = tuple(each for each in grant.instances if each.worker == self.name)
                my_part = replace(attempt, grant=replace(grant, instances=mine))
                yield ev.InstancesReset(*ref, self.name, self.evidence(job, my_part))
            elif leads and attempt.admitted and attempt.held:
                self._began[ref] = self._world.now, job, attempt
                yield ev.AttemptStarted(*ref)

    def next_deadline(self):
        return None

    def _reports(self, now):
        for ref, (began, job, attempt) in list(self._began.items()):
            grant, ran_s = attempt.grant, self._world.now - began
            wanted_s = job.submitted.request.task.seconds
            if wanted_s <= min(ran_s, grant.limit_s):
                outcome, ran_s = Outcome.SUCCEEDED, wanted_s
            elif ran_s >= grant.limit_s or (grant.ends_by and now >= grant.ends_by):
                outcome = Outcome.OUT_OF_CREDIT if grant.cut_short else Outcome.TIMED_OUT
            elif attempt.closed:
                del self._began[ref]
                continue
            elif not (outcome := _halt(job, attempt)):
                if ref in self._renewed:
                    yield ev.InstanceStood(*ref, self.name, ran_s)
                continue
            del self._began[ref]
            yield ev.AttemptEnded(*ref, self.name, Report(outcome, now, ran_s))


def _halt(job, attempt):
    if job.stop_reason:
        return Outcome.STOPPED
    return Outcome.INTERRUPTED if attempt.recall else None
