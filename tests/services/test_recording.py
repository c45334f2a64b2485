import msgspec

from podyard.base.units import GIB, MIB
from podyard.messages.facts import Instance
from podyard.messages.hardware import Card, Gauges, Hardware, Inventory
from podyard_worker.workloads.recording import MOST_POINTS, Recording

HOST = Instance("lab/0/0", "w1", "a", (3,), 1000, 1024, cards=("GPU-1",))


def hardware(**gauges):
    inventory = Inventory(8, GIB, (Card("GPU-1", "H100", 80 * GIB), Card("GPU-2", "H100", GIB)))
    return Hardware(inventory, {"GPU-1": Gauges(**gauges), "GPU-2": Gauges(99, GIB)})


def test_a_long_run_stays_small_and_keeps_its_means_and_its_one_spike():
    recording = Recording()
    for second in range(1, 20_000):
        recording.add(second, 1.5 * second, 100 * MIB)
        used = 70 * GIB if second == 777 else GIB
        seen = hardware(utilisation_percent=100 * (second % 2), memory_used_bytes=used)
        recording.add_cards(HOST.cards, seen)
    series = recording.series([HOST])
    (card,) = series.cards
    assert MOST_POINTS / 2 <= len(series.cores) <= MOST_POINTS
    assert (card.device, card.total_mib) == (3, 80 * 1024)
    assert (set(series.cores), set(series.memory_mib)) == ({1.5}, {100})
    assert set(card.utilisation_percent) <= {50, 51, 52}
    assert [at for at, mib in enumerate(card.memory_mib) if mib > 1024] == [777 // series.step_s]
    assert len(msgspec.json.encode(series)) < 4096


def test_what_was_not_measured_is_a_gap_and_not_a_zero():
    recording = Recording()
    for second in (1, 3, 9):
        recording.add(second, 0, MIB)
        recording.add_cards(HOST.cards, hardware(memory_used_bytes=0))
    series = recording.series([HOST])
    assert series.memory_mib == [1, 1, None, None, 1]
    assert series.cards[0].memory_mib == [0, 0, None, None, 0]
    assert set(series.cores) == set(series.cards[0].utilisation_percent) == {None}


def test_a_short_run_is_not_kept_nor_one_of_which_nothing_was_measured():
    short, blind = Recording(), Recording()
    short.add(1.5, 1, MIB)
    for second in range(1, 10):
        blind.add(second, 0, None)
    assert not short.is_worth_keeping
    assert not blind.is_worth_keeping
    short.add(2.5, 2, MIB)
    assert short.is_worth_keeping


def test_the_next_process_takes_it_up_unless_the_file_is_damaged(tmp_path):
    recording, path = Recording(), tmp_path / "recording"
    recording.add(5, 1, MIB)
    recording.save(path)
    assert Recording.load(path) == recording
    path.write_bytes(path.read_bytes()[:-3])
    assert Recording.load(path) == Recording.load(tmp_path / "none") == Recording()
