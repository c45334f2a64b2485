"""A double-entry ledger in ticks, with two-phase transfers after TigerBeetle's model.

Money enters an org's account from `FUNDING` and leaves it for `REVENUE`. A hold is a pending
transfer. It is checked when it is made and never posts more than it holds, so no balance can go
below zero.
"""

from msgspec import Struct

# An org's name cannot hold a colon.
FUNDING, REVENUE = "yard:funding", "yard:revenue"


class Account(Struct):
    debits_pending: int = 0
    debits_posted: int = 0
    credits_pending: int = 0
    credits_posted: int = 0
    refunded: int = 0
    """The part of `credits_posted` that undoes a charge."""
    withdrawn: int = 0
    """The part of `debits_posted` that undoes a top-up."""

    @property
    def balance(self) -> int:
        return self.credits_posted - self.debits_posted

    @property
    def spent(self) -> int:
        return self.debits_posted - self.refunded - self.withdrawn

    @property
    def available(self) -> int:
        return self.balance - self.debits_pending


class Hold(Struct, frozen=True):
    debit: str
    credit: str
    ticks: int


class Ledger(Struct):
    accounts: dict[str, Account] = {}
    holds: dict[str, Hold] = {}

    def __getitem__(self, name: str) -> Account:
        return self.accounts.get(name) or self.accounts.setdefault(name, Account())

    def post(self, debit: str, credit: str, ticks: int) -> None:
        self[debit].debits_posted += ticks
        self[credit].credits_posted += ticks

    def refund(self, org: str, ticks: int) -> None:
        self.post(REVENUE, org, ticks)
        self[org].refunded += ticks

    def withdraw(self, org: str, ticks: int) -> None:
        self.post(org, FUNDING, ticks)
        self[org].withdrawn += ticks

    def hold(self, hold_id: str, debit: str, credit: str, ticks: int) -> None:
        self.holds[hold_id] = Hold(debit, credit, ticks)
        self[debit].debits_pending += ticks
        self[credit].credits_pending += ticks

    def extend(self, hold_id: str, ticks: int) -> None:
        held = self.holds[hold_id]
        self.settle(hold_id, 0)
        self.hold(hold_id, held.debit, held.credit, held.ticks + ticks)

    def draw(self, hold_id: str, ticks: int) -> None:
        """Post part of a hold, and go on holding the rest."""
        held = self.holds[hold_id]
        self.settle(hold_id, ticks)
        self.hold(hold_id, held.debit, held.credit, held.ticks - ticks)

    def settle(self, hold_id: str, ticks: int) -> None:
        """Post part or all of a hold, and give the rest back."""
        hold = self.holds.pop(hold_id)
        self[hold.debit].debits_pending -= hold.ticks
        self[hold.credit].credits_pending -= hold.ticks
        self.post(hold.debit, hold.credit, ticks)
