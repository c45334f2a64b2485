"""The production cores on a virtual clock, with a worker that only sleeps. Nothing does I/O."""

import random
import sqlite3
from collections import deque
from collections.abc import Generator

import msgspec

from podyard.base.decoding import convert
from podyard.base.money import parse_cents
from podyard.base.units import to_datetime
from podyard.certificates.signing import Signer
from podyard.config.fleet_file import builtin_fleet, parse_fleet
from podyard.domain.audit import Audit
from podyard.domain.core import Afterwards
from podyard.domain.sealing import Sealer
from podyard.messages import api, work
from podyard.messages import events as ev
from podyard.messages.api import OPERATOR, Caller
from podyard.messages.facts import Enrolment
from podyard.messages.requests import ListJobs
from podyard.runtime.calls import encode_reply
from podyard_attestation.core import Attestation
from podyard_billing.core import Billing
from podyard_capacity.core import Capacity, Declaration
from podyard_scheduler.core import Scheduler
from podyard_worker.attempt.machine import Now
from virtual_worker import SOFTWARE, SleepingWorker

WORKER = "local-1"
SEALER = Sealer(b"s" * 32)
START = 1_800_000_000.0


def _core(kind, *arguments, **more):
    return kind(kind.state_type(), sqlite3.connect(":memory:"), *arguments, **more)


class VirtualYard:
    """Every event is audited as it is written."""

    def __init__(self, fleet=None, credit="1000", worker=SleepingWorker):
        self.now, self.events, self.times, self.audit = START, [], [], Audit()
        self._entropy = entropy = random.Random(0).randbytes
        enrolled = {WORKER: Enrolment(worker.signer.public_key, SOFTWARE)}
        declared = parse_fleet(fleet, "fleet.toml") if fleet else builtin_fleet()
        keys = {"log_signer": Signer(b"l" * 32), "own_signer": Signer(b"a" * 32)}
        self.cores = [
            _core(Capacity, Declaration(declared, enrolled)),
            _core(Scheduler, entropy=entropy, sealer=SEALER),
            _core(Billing),
            _core(Attestation, entropy=entropy, **keys),
        ]
        self.scheduler.term = 1
        self.feed = []
        self.workers, self.packs, self._worker_type = {}, {}, worker
        self._settle()
        self.write(ev.WorkerJoined(WORKER, "first", 2**34))
        self.add_org("demo", credit)

    @property
    def scheduler(self):
        return next((core for core in self.cores if isinstance(core, Scheduler)), None)

    def write(self, event):
        self.events.append(event)
        self.times.append(self.now)
        self.audit.apply(len(self.events), event)
        assert self.audit.problems == []
        for core in self.cores:
            core.apply(event, self.now)
        if isinstance(event, ev.WorkerJoined):
            now = lambda: Now(self.now, self.now)  # noqa: E731
            self.workers[event.worker] = self._worker_type(event.worker, event.incarnation, now)

    def ask(self, endpoint, org="demo", asker="admin", **request):
        """The reply, as a client would read it. Any user but `admin` is a member."""
        caller = (
            Caller(org, asker, "admin" if asker == "admin" else "member")
            if endpoint.role
            else OPERATOR
        )
        if "org" in endpoint.request.__struct_fields__ and endpoint.request is not ListJobs:
            request["org"] = org
        reply = self.handle(endpoint, caller, convert(request, endpoint.request))
        self._settle()
        return msgspec.json.decode(reply, type=endpoint.reply)

    def hear(self, worker, endpoint, request):
        """What the scheduler answers to a worker."""
        reply = self.handle(endpoint, Caller("", worker, "viewer"), request)
        self._settle()
        return msgspec.json.decode(reply, type=endpoint.reply)

    def handle(self, endpoint, caller, request):
        (core,) = (core for core in self.cores if endpoint in core.handlers())
        reply = core.handlers()[endpoint](caller, request, self.now)
        if isinstance(reply, Generator):
            try:
                while True:
                    self.write(next(reply))
            except StopIteration as finished:
                reply = finished.value
        if isinstance(reply, Afterwards):
            deque(map(self.write, core.decide(self.now)), maxlen=0)
            reply = reply.reply()
        return msgspec.json.encode(reply)

    def add_org(self, org, credit="1000"):
        self.ask(api.ADD_ORG, org, user="admin", role="admin", public_key=org)
        self.ask(api.ADD_CREDIT, org, cents=parse_cents(credit), key="first")

    def add_users(self, *users, org="demo"):
        for user in users:
            self.ask(api.ADD_USER, org, user=user, role="member", public_key=f"{org}/{user}")

    def submit(self, seconds, gpu="l4", org="demo", **fields):
        task = {"kind": "sleep", "seconds": seconds}
        return self.ask(api.SUBMIT, org, gpu=gpu, task=task, **fields).id

    def job(self, job_id, org="demo"):
        return self.ask(api.GET, org, id=job_id)

    def run(self, seconds, gpu="l4", **fields):
        """A job, once it has ended."""
        job_id = self.submit(seconds, gpu, **fields)
        self.advance(seconds)
        return self.job(job_id)

    def book(self, gpu, start_s, for_s, org="demo", **fields):
        """A booking that begins `start_s` after the yard did."""
        start = to_datetime(START + start_s).isoformat()
        return self.ask(api.BOOK, org, gpu=gpu, start=start, for_s=for_s, **fields)

    def tell(self, *events):
        """Write others' events, and let the cores answer them."""
        for event in events:
            self.write(event)
        self._settle()

    def restart_worker(self, incarnation, slot="slot", **fields):
        """It joins anew, with nothing running unless `kept` says so."""
        key = self._worker_type.signer.public_key
        join = work.Join(incarnation, slot, key, SOFTWARE, 2**34, **fields)
        return self.hear(WORKER, work.JOIN, join).joined

    def restart_scheduler(self, **settings):
        """Replace it with one that has only its checkpoint."""
        old = self.cores[1]
        state = msgspec.json.decode(msgspec.json.encode(old.state), type=old.state_type)
        self.cores[1] = Scheduler(
            state, old.history, entropy=self._entropy, sealer=SEALER, **settings
        )
        self.scheduler.term = old.term + 1
        self._settle()

    def advance(self, seconds):
        end = self.now + seconds
        while self.now < end:
            deadlines = [core.next_deadline() for core in self.cores]
            deadlines += (worker.next_waking_s() for worker in self.workers.values())
            self.now = min([end, *(due for due in deadlines if due and due > self.now)])
            self._settle()

    def _settle(self):
        while True:
            before = len(self.events)
            for core in self.cores:
                deque(map(self.write, core.decide(self.now)), maxlen=0)
            if not (self.scheduler and self._let_workers_work()) and len(self.events) == before:
                return

    def _let_workers_work(self):
        """Whether any had something to say."""
        self.packs |= {pack.id: pack for pack in self.scheduler.take_packs()}
        by_subject = {worker.subject: worker for worker in self.workers.values()}
        for subject, message in self.scheduler.announce():
            if subject in by_subject:
                by_subject[subject].receive(message)
            else:
                self.feed.append((subject, msgspec.json.decode(encode_reply(message))))
        said = [(name, data) for name, each in self.workers.items() for data in each.work()]
        for name, data in said:
            bulletin = msgspec.json.decode(data, type=work.Bulletin)
            self.handle(work.TELL, Caller("", name, "viewer"), bulletin)
        return bool(said)
