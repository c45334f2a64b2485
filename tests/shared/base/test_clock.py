"""What the yard makes of a wall clock that steps, on a boot clock that the test turns."""

import time

import pytest

from podyard.base.clock import Clock, Timekeeper

MINUTE, DAY, TRUTH = 60, 86400, 1_800_000_000


class Machine:
    def __init__(self):
        self.boot, self.boot_s, self.true, self.error_s = "first", 100, TRUTH, 0
        self.keeper = Timekeeper(self.boot, self.boot_s, offset_s=TRUTH - self.boot_s)

    def run(self, seconds, error_s=None):
        """How far the yard's time, and the time by which files age, are ahead of the truth."""
        self.error_s = self.error_s if error_s is None else error_s
        for step_s in (0, seconds):
            self.boot_s, self.true = self.boot_s + step_s, self.true + step_s
            self.keeper.look(self.boot, self.boot_s, self.true + self.error_s)
        ahead_s = self.boot_s + self.keeper.offset_s - self.true
        return ahead_s, ahead_s - self.keeper.unproven_s(keep_s=30 * DAY)

    def reboot(self, off_s):
        self.boot, self.boot_s, self.true = self.boot + "+", 0, self.true + off_s


def test_a_small_correction_is_followed_at_once():
    assert Machine().run(1, error_s=-5) == (-5, -5)


@pytest.mark.parametrize("error_s", [40 * DAY, -40 * DAY, 2 * MINUTE])
def test_a_step_that_does_not_last_changes_nothing(error_s):
    machine = Machine()
    for _ in range(3):
        assert machine.run(9 * MINUTE, error_s) == (0, 0)
        assert machine.run(1, 0) == (0, 0)


def test_a_clock_that_keeps_jumping_is_never_believed():
    machine = Machine()
    assert [machine.run(9 * MINUTE, days * DAY) for days in (1, 2, 3)] == [(0, 0)] * 3


def test_a_step_that_lasts_is_believed_and_ages_no_file_for_a_day():
    machine = Machine()
    assert machine.run(10 * MINUTE, 40 * DAY) == (40 * DAY, 0)
    assert machine.run(DAY - 1) == (40 * DAY, 0)
    assert machine.run(1) == (40 * DAY, 40 * DAY)


def test_time_comes_back_at_once_within_that_day_and_in_ten_minutes_after_it():
    machine = Machine()
    machine.run(10 * MINUTE, 40 * DAY)
    assert machine.run(0, 0) == (0, 0)
    machine.run(10 * MINUTE, 40 * DAY)
    machine.run(2 * DAY)
    assert machine.run(9 * MINUTE, 0)[0] == 40 * DAY
    assert machine.run(MINUTE) == (0, 0)


def test_a_yard_that_was_stopped_or_suspended_carries_on():
    assert Machine().run(40 * DAY) == (0, 0)


def test_a_machine_that_was_off_carries_on_and_its_files_age_a_day_later():
    machine = Machine()
    machine.reboot(off_s=40 * DAY)
    assert machine.run(1) == (0, -40 * DAY)
    assert machine.run(DAY) == (0, 0)


def test_a_machine_that_boots_with_a_fast_clock_ages_nothing_and_comes_back():
    machine = Machine()
    machine.reboot(off_s=0)
    assert machine.run(12, 40 * DAY) == (40 * DAY, 0)
    assert machine.run(1, 0) == (0, 0)


def test_a_machine_that_boots_in_1970_goes_on_from_its_last_time():
    machine = Machine()
    machine.reboot(off_s=10)
    assert machine.run(12, -TRUTH) == (-10, -10)
    assert machine.run(1, 0) == (0, 0)


def test_what_was_stored_under_a_slow_clock_is_kept_for_its_full_time():
    machine = Machine()
    assert machine.run(10 * MINUTE, -40 * DAY) == (-40 * DAY, -40 * DAY)
    assert machine.run(10 * MINUTE, 0) == (0, -40 * DAY)
    assert machine.run(29 * DAY) == (0, -40 * DAY)
    assert machine.run(DAY) == (0, 0)


def test_a_clock_with_no_past_ages_nothing_beyond_the_journals_last_time_for_a_day(tmp_path):
    (path := tmp_path / "clock.json").write_bytes(b"\0\0")
    last_seen = time.time() - 40 * DAY
    Clock(path).recall(last_seen)
    Clock(path).recall(last_seen)
    assert Clock(path).stale_before(keep_s=DAY) == pytest.approx(last_seen - DAY, abs=60)
    ((since, until),) = Clock(path).skipped()
    assert since == last_seen < last_seen + DAY < until
