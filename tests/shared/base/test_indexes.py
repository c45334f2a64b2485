"""Writing an array's indexes."""

from hypothesis import given
from hypothesis import strategies as st

from podyard.base.indexes import parse_indexes, spell_indexes


def test_indexes_at_even_steps_are_one_range():
    assert spell_indexes([99, 0, 5, 6, 7, 10, 20, 30, 31]) == "0,5-7,10-30:10,31,99"


@given(st.sets(st.integers(0, 40), min_size=1))
def test_spelled_indexes_are_read_back(indexes):
    assert list(parse_indexes(spell_indexes(indexes))) == sorted(indexes)
