import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podyard.base.errors import PodyardError
from podyard_capacity.compute import listing
from podyard_capacity.compute.filters import Filter
from podyard_capacity.compute.patterns import BadPattern, Pattern

DOCUMENTS = [
    {"name": "a", "size": 9, "zone": "projects/p/zones/west-a", "made": "2026-03-01T10:00:00Z"},
    {
        "name": "a-2",
        "size": 18,
        "on": True,
        "bootDisk": {"labels": {"my_team": "x"}},
        "made": "2026-03-01T12:00:00Z",
    },
    {"name": "ab", "size": 100, "disks": [{"type": "ssd"}, {"type": 'say "hi" (now)'}]},
]


def names(wanted, documents=DOCUMENTS):
    items, more = listing.page(documents, {"filter": wanted})
    assert not more
    return " ".join(each["name"] for each in items)


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("name eq a", "a"),
        ("name ne a", "a-2 ab"),
        (r'name eq ".*\ba\b.*"', "a a-2"),
        (r'name eq ".*(^a\-[0-9]+$).*"', "a-2"),
        ("name eq '(?i)AB'", "ab"),
        ("(name eq a(b|-2))(size ne 18)", "ab"),
        ('((name eq "a.*")(on eq true))(size eq 18)', "a-2"),
        (r'disks.type eq "say\ \"hi\".*"', "ab"),
        ("zone eq west-.", "a"),
        (r'zone eq ".*\bhttp://127\.0\.0\.1:8420/compute/v1/projects/p/zones/west\-a\b.*"', "a"),
        ("zone = https://yard.test/compute/v1/projects/p/zones/west-a", "a"),
        ("boot_disk.labels.my_team=x", "a-2"),
        ("size > 9", "a-2 ab"),
        ("size>=9 size<100", "a a-2"),
        ("name <= a-2", "a a-2"),
        ('made > "2026-03-01T21:00:00+10:00"', "a-2"),
        ("made >= 2026-03-01", "a a-2"),
        ("name=a OR name=ab", "a ab"),
        ("size=9 AND name=a OR name=ab", "a"),
        ("(size=9 AND name=a) OR name=ab", "a ab"),
        ("NOT (disks:* OR on=true)", "a"),
    ],
)
def test_a_filter_finds(wanted, found):
    assert names(wanted) == found


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ("name", "Use FIELD=VALUE"),
        ("name eq", "Use FIELD=VALUE"),
        ("name=a OR", "Use FIELD=VALUE"),
        ("(name=a", "never closed"),
        ("name=a)", "closes nothing"),
        ("(" * 500 + "name=a", "nests too deeply"),
        ("NOT " * 200 + "name=a", "nests too deeply"),
        ("name=a " * 17, "up to 16 terms"),
        ("name=" + "a" * 1024, "up to 1024 characters"),
        ('name eq "(a"', "never closed"),
        ('name eq "*a"', "not understood from '*a'"),
        (r'name eq "(a)\1"', "not understood"),
        ('name eq "(?=a)"', "not understood"),
        ('name eq "[z-a]"', "bad character range"),
        ('name eq "[a-\uffff]"', "Only ASCII"),
        ('name eq "a{3,2}"', "counts backwards"),
        ('name eq "((a{99}){99}){99}"', "too long once"),
        ('name eq "(){999999999}"', "too long once"),
        (f'name eq "{"(" * 400}{")" * 400}"', "nest too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_filter_is_refused_with_its_cause(wanted, words):
    with pytest.raises(PodyardError, match=re.escape(words)):
        names(wanted)


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*b", ".*" * 40 + "b", "(a?){60}a{60}b"])
def test_a_pattern_that_backtracking_never_finishes_takes_few_steps(pattern):
    wanted = Filter(f'name eq "{pattern}"')
    assert not wanted.holds({"name": "a" * 100_000})
    assert wanted.steps < 30_000


def test_a_pattern_with_ever_new_states_is_refused_in_the_middle_of_a_long_text():
    text = "".join(f"{number:b}" for number in range(10_000))
    with pytest.raises(PodyardError, match="takes too long to match"):
        names('name eq ".*1.{200}2"', [{"name": text}])


_PATTERNS = st.recursive(
    st.sampled_from(["a", "b", ".", r"\-", "[ab]", "[^a]", r"\w", r"(\b)", "(^)", "($)", "()"]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds(
            "(?:{}){}".format, inner, st.sampled_from(["*", "+?", "?", "{2}", "{1,2}", "{2,}"])
        )
    ),
    max_leaves=6,
)


@settings(max_examples=500)
@given(_PATTERNS, st.lists(st.text("ab-", max_size=5), min_size=5, max_size=10))
def test_a_pattern_matches_what_pythons_does(pattern, texts):
    ours = Pattern(pattern, lambda _: None)
    for text in texts:
        assert ours.matches(text) == bool(re.fullmatch(pattern, text))


@settings(max_examples=500)
@given(st.text("a1,:-^$.|*+?(){}[]\\\n", max_size=10))
def test_any_text_is_a_pattern_or_is_refused_as_one(text):
    with suppress(BadPattern):
        Pattern(text, lambda _: None).matches("a1")
