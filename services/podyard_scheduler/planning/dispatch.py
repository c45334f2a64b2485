"""Between the journal and the planner: jobs become tickets, and decisions become events.

All of it derives from the scheduler's state. It follows workers and hosts as they come and go, and
is built anew for a new fleet.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from podyard.base.errors import PodyardError
from podyard.base.units import YEAR_S, Instant
from podyard.domain.faults import Blame
from podyard.domain.lifecycle import JobRecord
from podyard.messages import events as ev
from podyard.messages.facts import State
from podyard.messages.reasons import ReasonCode
from podyard_scheduler.admission.credit import DEFAULT_LIMIT_S
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.admission.usage import counts_as_use
from podyard_scheduler.budget import Stopwatch
from podyard_scheduler.intake.offers import Choices, Demand, Offers
from podyard_scheduler.intake.requirements import Requirement
from podyard_scheduler.planning.allowances import Allowances
from podyard_scheduler.planning.decisions import Decision, Preempt, Promised, Start
from podyard_scheduler.planning.fitting import Fitter
from podyard_scheduler.planning.matching import Matcher
from podyard_scheduler.planning.mix import Mix
from podyard_scheduler.planning.outlook import Outlook
from podyard_scheduler.planning.planner import Planner
from podyard_scheduler.planning.policies import Policy
from podyard_scheduler.planning.queue import BUMPED, Queue, Ticket
from podyard_scheduler.planning.spare import SparePlanner
from podyard_scheduler.planning.timeline import Timeline
from podyard_scheduler.state import SchedulerState, allotment_name


class _Wish(NamedTuple):
    """A job's choices whatever the workers, and what it needs of those."""

    choices: Choices
    requirement: Requirement


class Dispatcher:
    def __init__(
        self,
        state: SchedulerState,
        offers: Offers,
        mix: Mix,
        quotas: Quotas,
        policy: type[Policy],
        stopwatch: Stopwatch,
    ) -> None:
        self._state, self.offers, self._fleet = state, offers, offers.layout.fleet
        self.timeline, self._mix, self._quotas = Timeline(offers.layout, state.roster), mix, quotas
        self.allowances = Allowances(state.credit.__getitem__, quotas)
        self._grace_s = self._fleet.limits.stop_grace_s
        fitter = Fitter(self.timeline.stocks, mix, self.allowances, self._grace_s)
        self.planner = Planner(Queue(state.usage), policy, fitter)
        self._spare = SparePlanner(Queue(state.preemptible_usage), policy, fitter)
        self.tickets: dict[str, Ticket] = {}
        self.outlook = Outlook(state, self.tickets, self.planner, self._spare, stopwatch)
        self._matcher = Matcher(offers, self.timeline, state.roster)
        self._wishes: dict[str, _Wish] = {}
        self._wishers: dict[_Wish, dict[str, Ticket]] = {}
        """The queued jobs that need something of their workers, by job and by what they need."""
        self._misfits: dict[str, ev.JobWithdrawn] = {}
        """Queued jobs that the fleet, as it has become, could never run."""

        for booking in state.bookings.values():
            self.timeline.book(booking)
        if mix.is_blank:
            self._recall_mix(mix)
        # A group's instances come before the jobs that run on them.
        for job in sorted(state.jobs.live.values(), key=lambda job: not job.submitted.instance):
            if job.faulted_in:
                continue
            with Blame(job):
                if job.state == State.QUEUED:
                    self._enqueue(job)
                elif job.attempts and not job.attempts[-1].closed:
                    self.timeline.follow(job)
        for job_id in state.heads:
            if ticket := self.tickets.get(job_id):
                self.planner.queue.promote(ticket)

    def _recall_mix(self, mix: Mix) -> None:
        """No checkpoint holds the mix, but the jobs that run are a sample of it."""
        for job in self._state.jobs.live.values():
            if job.state != State.QUEUED and counts_as_use(job.submitted) and not job.faulted_in:
                with Blame(job), suppress(PodyardError):  # The fleet may have changed under it.
                    mix.add(self.offers.find(Demand.of(job.submitted)))

    def choices_for(self, job: ev.JobSubmitted) -> Choices:
        """Where a new job could run. Raises if no host, or no known worker, would do."""
        choices = self.offers.find(Demand.of(job, self._state.allotment(job)))
        if requirement := Requirement.of(job, self._fleet):
            choices = self._matcher.narrow(choices, requirement)
            self._matcher.check(choices, requirement, booked=job.request.booking is not None)
        return choices

    def follow_roster(self, event: ev.Event) -> bool:
        """Keep up with an event that the roster has just folded. False if it must be built anew."""
        hosts: Sequence[str]
        match event:
            case ev.WorkerJoined() | ev.WorkerLeaving() | ev.WorkerLost() | ev.HardwareReported():
                hosts = self._state.roster.hosts_of(event.worker)
            case ev.WorkerEnrolled() | ev.WorkerRemoved():
                hosts = [*self.timeline.reassign(), *self._state.roster.hosts_of(event.worker)]
                hosts += self._state.roster.real  # Their cards may have changed hands.
            case ev.HostsResumed():  # A spare card may have gone to another block of its machine.
                hosts = [*event.hosts, *self._state.roster.real]
            case ev.HostsDrained() | ev.AttemptRejected():
                hosts = event.hosts
            case _:
                return False
        if self.timeline.refresh(hosts):
            self._match_again()
        self.outlook.forget()
        return True

    def _match_again(self) -> None:
        for wish, tickets in self._wishers.items():
            choices = self._matcher.narrow(wish.choices, wish.requirement)
            if choices is not next(iter(tickets.values())).choices:
                for ticket in tickets.values():
                    with self.planner_of(ticket).amending(ticket):
                        ticket.choices = choices

    def follow(self, job: JobRecord, event: ev.JobEvent) -> None:
        """Keep up with an event that has changed a job's place in the queue, or on its hosts."""
        if isinstance(event, ev.JobPromised):
            if ticket := self.tickets.get(job.id):
                self.planner_of(ticket).promise(ticket, event.start)
            return
        if isinstance(event, ev.LimitExtended) and job.submitted.instance:
            return  # It is planned as endless.
        if isinstance(event, ev.JobBumped | ev.JobExtended):
            self._amend(job)
            return
        if isinstance(event, ev.JobPlaced | ev.JobWithdrawn):
            self._misfits.pop(job.id, None)
            if ticket := self.tickets.pop(job.id, None):
                self.planner_of(ticket).leave(ticket)
            if wish := self._wishes.pop(job.id, None):
                del self._wishers[wish][job.id]
                if not self._wishers[wish]:
                    del self._wishers[wish]
        if job.attempts and not isinstance(event, ev.JobWithdrawn):
            self.timeline.follow(job)
        if job.state == State.QUEUED:
            self._enqueue(job)
        if isinstance(event, ev.JobPlaced | ev.AttemptClosed):
            self.queue_for(job.submitted.request.preemptible).rerank(job.org, job.submitted.user)
        if isinstance(event, ev.JobWithdrawn | ev.AttemptClosed):
            self.ease(job.org, job.submitted.user)

    def ease(self, org: str, user: str) -> None:
        """The user may now be within their quotas."""
        self.planner.queue.unpark(org, user)
        self._spare.queue.unpark(org, user)

    def reconsider(self) -> None:
        """Anyone may be."""
        self.planner.reconsider()
        self._spare.reconsider()

    def planner_of(self, ticket: Ticket) -> Planner:
        return self._spare if ticket.preemptible else self.planner

    def queue_for(self, preemptible: bool) -> Queue:
        return (self._spare if preemptible else self.planner).queue

    def _amend(self, changed: JobRecord) -> None:
        """An array's jobs follow its bump. They are extended each by an event of its own."""
        ids = [changed.id]
        if changed.submitted.is_array:
            ids = [each for each in self.tickets if each.startswith(f"{changed.id}_")]
        for ticket in filter(None, map(self.tickets.get, ids)):
            job = self._state.jobs.live[ticket.id]
            with self.planner_of(ticket).amending(ticket):
                ticket.priority = self._priority(job)
                ticket.ask_for(job.limit_s, self._length_s(job))

    def follow_quota(self, org: str) -> None:
        """A job that names no limit gets the longest that its quotas allow, up to the default."""
        for ticket in [each for each in self.tickets.values() if each.org == org]:
            job = self._state.jobs.live[ticket.id]
            if ticket.length_s != self._length_s(job):
                self._amend(job)

    def _length_s(self, job: JobRecord) -> int:
        submitted = job.submitted
        if job.limit_s or submitted.request.booking:
            return job.limit_s or YEAR_S
        if submitted.request.group or submitted.instance:
            return DEFAULT_LIMIT_S
        return min(DEFAULT_LIMIT_S, self._quotas.longest_s(job.org, submitted.user))

    def _priority(self, job: JobRecord) -> float:
        """Of two jobs that were bumped, the later goes first."""
        if not self.planner.policy.has_priorities:
            return 0
        array = self._state.array_of(job)
        bumped_at = job.bumped_at or (array.bumped_at if array else None)
        return BUMPED + bumped_at if bumped_at else job.submitted.request.priority

    def _enqueue(self, job: JobRecord) -> None:
        submitted, request = job.submitted, job.submitted.request
        if submitted.is_array or job.is_held:
            return
        allotment = self._state.allotment(submitted)
        if allotment is None and allotment_name(submitted):
            return  # Its group is gone, and takes its jobs with it.
        requirement = Requirement.of(submitted, self._fleet)
        try:
            offered = self.offers.find(Demand.of(submitted, allotment))
            choices = self._matcher.narrow(offered, requirement) if requirement else offered
        except PodyardError as refusal:
            self._misfits[job.id] = ev.JobWithdrawn(
                job.id, job.org, State.FAILED, refusal.message, ReasonCode.NEVER_FITS
            )
            return
        ticket = self.tickets[job.id] = Ticket(
            id=job.id,
            org=job.org,
            user=submitted.user if self.planner.policy.has_priorities else "",
            number=job.turn or job.number,
            since=job.admitted_at,
            queued_at=(job.attempts[-1].ended_at or 0) if job.attempts else job.admitted_at,
            choices=choices,
            gpu=submitted.asks[0].gpu,
            priority=self._priority(job),
            asked_s=job.limit_s,
            length_s=self._length_s(job),
            endless=request.task.endless,
            preemptible=request.preemptible,
            has_quotas=allotment is None,
        )
        self.planner_of(ticket).queue.add(ticket)
        self._mix.add(offered)
        if requirement:
            wish = self._wishes[job.id] = _Wish(offered, requirement)
            self._wishers.setdefault(wish, {})[job.id] = ticket

    def serve(self, now: Instant) -> Iterator[ev.Event]:
        self.outlook.passes += 1
        self.outlook.now = now
        if self._misfits:
            yield from list(self._misfits.values())
        self.timeline.open_bookings(now)
        for job, booking in self.timeline.in_the_way_of_bookings(now + self._grace_s).items():
            yield self._preemption(job, booking)
        for planner in (self.planner, self._spare):
            for decision in planner.serve(now):
                with Blame(decision.ticket):
                    event = self._event(decision)
                yield event

    def next_due(self, now: Instant) -> Instant:
        """When time alone calls for a pass, on account of preemptible jobs."""
        opening = self.timeline.next_opening(after=now + self._grace_s) - self._grace_s
        return min(self.planner.next_due(now), self._spare.next_due(now), opening)

    def _preemption(self, victim: str, wanted_by: str) -> ev.AttemptPreempted:
        job = self._state.jobs.live[victim]
        return ev.AttemptPreempted(*job.ref(job.attempts[-1]), wanted_by)

    def _event(self, decision: Decision) -> ev.Event:
        ticket = decision.ticket
        if isinstance(decision, Start):
            offer, limit_s = decision.offer, decision.limit_s
            short = bool(offer.price.cents_per_hour) and (
                ticket.endless or limit_s < ticket.length_s
            )
            grant = self.timeline.grant(offer, decision.fit, limit_s, cut_short=short)
            if ticket.preemptible:
                grant = replace(grant, preemptible=True)
            attempt = len(self._state.jobs.live[ticket.id].attempts) + 1
            return ev.JobPlaced(ticket.id, ticket.org, attempt, grant, decision.out_of_turn)
        if isinstance(decision, Promised):
            return ev.JobPromised(ticket.id, ticket.org, decision.start)
        if isinstance(decision, Preempt):
            return self._preemption(decision.victim, ticket.id)
        credit = self._state.credit[ticket.org]
        reason = credit.shortfall(ticket.choices.prices, ticket.asked_s, self._fleet.currency)
        return ev.JobWithdrawn(ticket.id, ticket.org, State.OUT_OF_CREDIT, reason or "")
