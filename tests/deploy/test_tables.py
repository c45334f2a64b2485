import gzip
from datetime import UTC, datetime

import pytest

from podyard.base.errors import PodyardError
from podyard_loadtest.bench.kernels.cases import MatmulCase, read_cases
from podyard_replay.tables import Layout, Unreadable, find_table, read_text

LAYOUT = Layout("a test table", ("id", "value"), ("limit",))
CLEAN = "id,value\nzoë,1200.5\nb,60\n"


def table(text):
    return find_table(text, "t.csv", [LAYOUT])[1]


def column(*cells, delimiter="\t"):
    return table(
        "\n".join(f"{id}{delimiter}{cell}" for id, cell in [("id", "value"), *enumerate(cells)])
    )


SAME = {
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without its mark": CLEAN.encode("utf-16-be"),
    "UTF-16 without its mark, low byte first": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows' code page and line ends": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons and decimal commas": "sep=;\nID;Value;\nzoë;1.200,5;\n;;\nb;60;\n".encode(),
    "a title and blank rows": 'Jobs, by id\n\nid, value\nzoë, "1,200.5"\n \nb, 60\n'.encode(),
    "a total": f"{CLEAN}Total,1260.5\n".encode(),
    "a fence, two headers": "```\nid\tvalue\nzoë\t1 200,5\nid\tvalue\nb\t6e1\n```\n".encode(),
    "a Markdown table": "| id | value |\n|---|---|\n| zoë | 1200.5 |\n| b | 60 |\n".encode(),
    "other columns, in another order": 'value,note,id\n1200.5,"a\nb",zoë\n60.0,,b\n'.encode(),
}


@pytest.mark.parametrize("form", SAME)
def test_a_saved_or_typed_table_reads_as_the_clean_one(form, tmp_path):
    (path := tmp_path / "t.csv").write_bytes(SAME[form])
    found = table(read_text(path))
    assert (found.texts("id"), found.numbers("value")) == (["zoë", "b"], [1200.5, 60])
    assert not found.misfits


@pytest.mark.parametrize(
    ("spelled", "other"),
    [
        ("2024-03-01T21:05:00", ""),
        ("2024-03-02 08:05:00+11:00", ""),
        ("2024/3/1 21:05", ""),
        ("01.03.2024 21:05:00", ""),
        ("01/03/2024 21:05", "31/03/2024"),
        ("3/1/24 9:05 PM", "3/31/24"),
        ("1 Mar 2024 21:05 UTC", ""),
        ("Friday, March 1st, 2024 at 4:05 pm -0500", ""),
        ("45352.878472222", ""),
    ],
)
def test_dates(spelled, other):
    instants, dated = column(spelled, other).instants("value", dates=True)
    assert dated
    assert instants[0] == datetime(2024, 3, 1, 21, 5, tzinfo=UTC).timestamp()


def test_durations():
    cells = "5400", "1h30m", "90 min", "1,5h", "01:30:00", "0-01:30", "", "soon"
    assert column(*cells).durations("value") == [5400] * 6 + [
        None,
        Unreadable("soon", "a duration"),
    ]
    for head in ("id,value (min)\n", "id,value_min\n", "id,value\n,minutes\n"):
        assert table(head + "a,90").durations("value") == [5400]


def test_neighbours_settle_what_a_number_leaves_open():
    assert column("1,234", "2,5").numbers("value") == [1.234, 2.5]
    assert column("1,234", "2.5").numbers("value") == [1234, 2.5]
    assert column("1.234", "1.000.000", delimiter=";").numbers("value") == [1234, 10**6]


@pytest.mark.parametrize(
    ("text", "read", "message"),
    [
        ("id;value\na;5\nb;1.234", "numbers", "line 3: value '1.234' may be 1234 or 1.234"),
        ("id,value\na,01/02/2024", "instants", "line 2: .* its day or its month first"),
        ("id,value\na,13/02/2024\nb,02/13/2024", "instants", "its day or its month first"),
        ("id,value\na,45352.87847", "instants", "serial numbers"),
        ("id,value\na,1:30", "durations", "hours and minutes, or minutes and seconds"),
        ("id,value (weeks)\na,1", "durations", "is in 'weeks'"),
        ("id,value,limt\na,1,2", "texts", "line 1: .*'limt'.* Did you mean 'limit'"),
        ("id,value,Value\na,1,2", "texts", "two columns are named value"),
        ("Title\nid,valeu\na,1", "texts", "line 2: the header lacks value"),
        ('id,value\n"a,1\nb,2\n', "texts", "line 2: a quote opens here"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(text, read, message):
    with pytest.raises(PodyardError, match=message):
        getattr(table(text), read)("value")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_past_the_limit_is_refused(pack, tmp_path, monkeypatch):
    monkeypatch.setattr("podyard_replay.tables.reading.MOST_BYTES", 2**20)
    (path := tmp_path / "t.csv").write_bytes(pack(b"a,1\n" * 2**19))
    with pytest.raises(PodyardError, match="more than 1 MiB of text"):
        read_text(path)


def test_no_row_is_lost_in_silence():
    found = table("id,value\nfirst,word\nb,1,5\nc,2\nsum,7,\n")
    assert [line for line, _ in found.misfits] == [3]
    assert found.texts("id") == ["first", "c", "sum"]


def test_shape_lists_heed_every_column(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("M;N;K;a t\n2;3;4;1\n")
    assert read_cases(path, MatmulCase) == [MatmulCase(2, 3, 4, a_t=1)]
    path.write_text("m,n,k,a_tt\n2,3,4,1\n")
    with pytest.raises(PodyardError, match="Did you mean 'a_t'"):
        read_cases(path, MatmulCase)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_with_no_mark_is_refused_where_it_would_be_misread(tmp_path, encoding):
    (tmp_path / "wide.csv").write_bytes("id,value\nŁukasz,1\n".encode(encoding))
    with pytest.raises(PodyardError, match="no byte order mark"):
        read_text(tmp_path / "wide.csv")
