"""A wrong clock or a frozen worker erases nothing and overcharges nobody."""

import asyncio
import os
import signal
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from fleets import DAY, HOUR, block, fleet
from podyard.base.units import to_datetime
from podyard.messages import api
from podyard.messages import events as ev
from real_yard import SMALL_FLEET, matmul, sleep, until_state
from virtual_yard import START, VirtualYard

PLANTED = str(Path(__file__).parents[1] / "support" / "planted")
ONE_L4 = fleet(block("g6.xlarge", hosts=1))


@pytest.mark.heavy
async def test_a_clock_that_runs_forty_days_fast_for_a_while_does_no_harm(own_yard, tmp_path):
    (error := tmp_path / "clock-error").write_text("0")
    own_yard.env |= {"PYTHONPATH": PLANTED, "WRONG_CLOCK": str(error)}
    yard = own_yard.up(fleet=SMALL_FLEET)
    yard.cli("admin", "credit", "demo", "100")
    async with yard.client() as client:
        before = await client.wait(await client.submit(matmul()))
        paid = await client.book({"gpu": "l4", "start": "+1h", "for_s": 3600})

        error.write_text(str(40 * DAY))
        during = await client.wait(await client.submit(matmul()))
    # A gateway that starts looks at once for files to expire, and a restart forgets nothing.
    yard.cli("down")
    async with yard.up().client() as client:
        await client.wait(await client.submit(matmul()))
        error.write_text("0")

        after = await client.wait(await client.submit(matmul()))
        assert before.ended_at <= during.ended_at <= after.ended_at <= to_datetime(time.time() + 5)
        assert len(await client.files(before.id)) == 1
        assert (await client.booking(paid.id)).state == "booked"
        brief = await client.book({"gpu": "l4", "start": "now", "for_s": 3})
        assert (
            await client.wait(await client.submit(sleep(600, booking=brief.id)))
        ).state == "timed_out"
        assert (await client.statement()).closing == (await client.balance()).balance
    assert "the clock has jumped" in yard.cli("admin", "logs").stdout
    yard.assert_audit_is_clean()


@pytest.mark.heavy
async def test_jobs_that_end_while_the_yard_is_frozen_succeed_and_the_stall_is_free(own_yard):
    yard = own_yard.up(fleet=SMALL_FLEET.replace("hosts = 2", "hosts = 3"))
    yard.cli("admin", "credit", "demo", "100")
    command = {"gpu": "l4", "task": {"kind": "command", "argv": ["sleep", "3"]}}
    async with yard.client() as client:
        requests = [command | {"limit_s": 5}, sleep(3, limit_s=5), sleep(600, limit_s=4)]
        jobs = [await client.submit(request) for request in requests]
        for job in jobs:
            await until_state(client, job, "running")
        await asyncio.sleep(0.3)
        os.kill(worker := yard.pids()["local-1"], signal.SIGSTOP)
        await asyncio.sleep(6)
        os.kill(worker, signal.SIGCONT)
        ended = [await client.wait(job.id) for job in jobs]
    assert [job.state for job in ended] == ["succeeded", "succeeded", "timed_out"]
    assert [job.attempts for job in ended] == [1, 1, 1]
    assert max(job.billed_s for job in ended) <= 4


def test_a_booking_whose_window_the_yard_never_saw_is_refunded():
    yard = VirtualYard(ONE_L4)
    served, skipped = yard.book("l4", HOUR, HOUR), yard.book("l4", 3 * HOUR, HOUR)
    yard.advance(1.5 * HOUR)
    yard.now += 40 * DAY
    yard.restart_scheduler()
    assert yard.ask(api.GET_BOOKING, id=served.id).charge_ticks == served.charge_ticks / 2
    refunded = yard.ask(api.GET_BOOKING, id=skipped.id)
    assert (refunded.charge_ticks, "not running" in refunded.reason) == (0, True)


def test_a_booking_that_a_leap_of_the_clock_cuts_short_pays_only_for_the_time_before_it():
    yard = VirtualYard(ONE_L4, credit="10000")
    booking = yard.book("l4", HOUR, 30 * DAY)
    yard.advance(3 * HOUR)
    yard.now += 40 * DAY
    yard.restart_scheduler(skipped=lambda: [(START + 3 * HOUR, yard.now)])
    assert yard.ask(api.GET_BOOKING, id=booking.id).charge == "8.000000"
    assert yard.ask(api.BALANCE).balance == "9992.000000"


def test_after_time_comes_back_bookings_end_and_the_statement_closes_at_the_balance():
    yard = VirtualYard(ONE_L4)
    yard.now += 40 * DAY
    yard.run(60)
    yard.now = START + HOUR
    booking = yard.book("l4", HOUR, 3)
    yard.run(120)
    assert yard.ask(api.GET_BOOKING, id=booking.id).state == "ended"
    statement = yard.ask(api.STATEMENT)
    assert statement.closing_ticks == yard.ask(api.BALANCE).balance_ticks
    assert_lines_add_up(statement)


@pytest.mark.parametrize("early_s", [0.002, 600])
def test_a_booking_stamped_before_a_charge_that_it_follows_is_in_the_closing_balance(early_s):
    yard = VirtualYard(ONE_L4)
    booking = yard.book("l4", DAY, HOUR)
    (made,) = (event for event in yard.events if isinstance(event, ev.BookingMade))
    yard.run(1000)
    yard.now -= early_s
    yard.write(replace(made, booking=f"{booking.id}-2", start=made.start + DAY))
    yard.now += early_s
    statement = yard.ask(api.STATEMENT)
    assert statement.closing_ticks == yard.ask(api.BALANCE).balance_ticks
    assert_lines_add_up(statement)


def assert_lines_add_up(statement):
    balance_ticks = statement.opening_ticks
    for line in statement.lines:
        balance_ticks += line.amount_ticks
        assert line.balance_ticks == balance_ticks
    assert balance_ticks == statement.closing_ticks
