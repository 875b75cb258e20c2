"""`lazy=True` gives what the eager read gives, or refuses the file."""

import gzip

import polars as pl
import pytest

from data_engine import DataError
from data_engine.helpers import read_file
from data_engine.reading import in_parts
from data_engine.reading.formats import limits
from tests.support.small_batches import small_batches  # noqa: F401

COLUMNS = {"ref": pl.String, "day": pl.Date, "amount": pl.Float64}
HEAD = "ref,day,amount"
ROWS = [f"R{n},2026-01-{n % 28 + 1:02},{n * 7 % 90 + 10}.5" for n in range(150)]
TOTAL = sum(float(row.split(",")[2]) for row in ROWS)


def outcome(path, **options):
    """The rows or the error, and the rejects."""
    rejects = [pl.DataFrame()]
    try:
        frame = read_file(path, **{"columns": COLUMNS} | options, on_reject=rejects.append)
    except DataError as error:
        return str(error), rejects[-1].rows()
    assert isinstance(frame, pl.LazyFrame) == options.get("lazy", False)
    return (frame.collect_schema(), frame.lazy().collect().rows()), rejects[-1].rows()


def text(*lines, **changed):
    """A change such as `_7="..."` takes the place of a line."""
    return "".join(f"{changed.get(f'_{at}', line)}\n" for at, line in enumerate(lines))


BAD = text(HEAD, *ROWS, _3="R,never,1", _60="R,2026-01-01,n/a", _61="R,2026-01-01,1,2", _140="R,#N/A,x")
CASES = {
    "plain": (text(HEAD, *ROWS), {"origin": True}, 150),
    "no rows": (text(HEAD), {}, 0),
    "titles": (text("Branch:,North", "", HEAD, *ROWS), {"labels": {"branch": "Branch"}}, 150),
    "no header": (text(*ROWS), {"names": list(COLUMNS)}, 150),
    "quoted lines": (text(HEAD, *(f'"a\n{row}'.replace(",", '",', 1) for row in ROWS)), {}, 150),
    "gaps and repeats": (text(HEAD, *ROWS, _40="", _80=HEAD, _90="Memo,,"), {"skip": "Memo"}, 147),
    "other columns": (text(HEAD, *ROWS), {"columns": {"ref": pl.String}, "other_columns": "drop"}, 150),
    "optional": (text(HEAD, *ROWS), {"columns": COLUMNS | {"x": pl.Int8}, "optional": ["x"]}, 150),
    "rejects": (BAD, {"max_rejects": 4}, 146),
    "a share of rejects": (BAD, {"max_rejects": "3%"}, 146),
    "too many rejects": (BAD, {"max_rejects": "2%"}, "4 bad rows in 150"),
    "an average": (text(HEAD, *ROWS, f"Average,,{TOTAL / 150:.2f}"), {}, "an average"),
    "a count": (text(HEAD, *ROWS, "Rows,,150"), {}, "a count of the rows"),
    "a total": (text(HEAD, *ROWS, f"Total,,{TOTAL}"), {}, 150),
    "a wrong total": (text(HEAD, *ROWS, f"Total,,{TOTAL + 900}"), {}, "do not add up"),
    "a stale total": (text(HEAD, *ROWS, f",,{TOTAL * 0.6}"), {}, "do not add up"),
    "a total in Polish": (text(HEAD, *ROWS, f"Razem,,{TOTAL}"), {"drop_total": True}, 150),
    "a note": (text(HEAD, *ROWS, "", "These figures are not audited."), {}, "a note below"),
    "cut short": (text(HEAD, *ROWS, "R,2026-01-01"), {}, "may be truncated"),
    "an open quote": (text(HEAD, *ROWS, _120='"R,2026-01-01,1'), {}, "row 121"),
    "a missing column": (text("ref,day,paid", *ROWS), {"other_columns": "drop"}, '"amount"'),
}


@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_same_rows_rejects_and_errors(raw, case):
    content, options, expected = CASES[case]
    found, rejects = outcome(path := raw(content), lazy=True, **options)
    assert (found, rejects) == outcome(path, **options)
    assert expected in found if isinstance(expected, str) else len(found[1]) == expected


@pytest.mark.parametrize("line", [39, 40])
def test_a_bad_row_at_a_cut_is_not_taken_for_a_note(raw, line):
    path = raw(text(HEAD, *ROWS[:70], **{f"_{line}": "R,some day,"}))
    rows, rejects = outcome(path, lazy=True, max_rejects=1)
    assert (rows, rejects) == outcome(path, max_rejects=1) and len(rejects) == 1


def test_parquet_and_gzip(tmp_path, monkeypatch):
    pl.read_csv(text(HEAD, *ROWS, _99="R,never,1").encode()).with_row_index().write_parquet(
        tmp_path / "a.parquet"
    )
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(BAD.encode()))
    eager = {path: outcome(path, max_rejects=4) for path in tmp_path.glob("a.*")}
    assert sorted(len(rejects) for _, rejects in eager.values()) == [1, 4]
    monkeypatch.setattr(limits, "MAX_UNPACKED", 100)
    assert {path: outcome(path, max_rejects=4, lazy=True) for path in eager} == eager
    assert "lazy=True" in outcome(tmp_path / "a.csv.gz")[0]


@pytest.mark.parametrize(
    "early, late",
    [
        ("R;2026-01-01;1.5", "R;2026-01-01;1,5"),
        ("R;2026-01-01;$5", "R;2026-01-01;€5"),
        ("R;25/01/2026;5", "R;01/25/2026;5"),
    ],
)
def test_parts_that_are_written_in_different_ways_are_refused(raw, early, late):
    path = raw(text("ref;day;amount", *[early] * 39, *[late] * 50))
    assert "is not written as the rest" in outcome(path, lazy=True, max_rejects="100%")[0]


@pytest.mark.parametrize("label", ["", "All", "Total"])
def test_a_total_at_the_top_is_refused(raw, label):
    path = raw(text(HEAD, f"{label},,{TOTAL}", *ROWS))
    assert "row 2: this row looks like a" in outcome(path, lazy=True)[0]
    assert len(outcome(path, lazy=True, drop_total=False)[0][1]) == 151
    assert len(outcome(raw(text(HEAD, ",,99", *ROWS)), lazy=True)[0][1]) == 151


def test_what_cannot_be_lazy_says_so(raw, xlsx, monkeypatch):
    path = raw(text(HEAD, *ROWS))
    with pytest.raises(ValueError, match="needs columns"):
        read_file(path, lazy=True)
    with pytest.raises(ValueError, match="cannot be used with until"):
        read_file(path, lazy=True, columns=COLUMNS, until="Notes")
    assert "reads only .csv" in outcome(xlsx([["ref"], ["a"]]), lazy=True)[0]
    assert 'also has "day", "amount"' in outcome(path, lazy=True, columns={"ref": pl.String})[0]
    subtotal = f"Total,,{sum(float(row.split(',')[2]) for row in ROWS[:9])}"
    path = raw(text(HEAD, *ROWS[:9], subtotal, *ROWS))
    assert "row 11: this row looks like a subtotal" in outcome(path, lazy=True)[0]
    monkeypatch.setattr(in_parts, "MOST_BAD_ROWS", 2)
    assert "at most 2 bad rows" in outcome(raw(BAD), lazy=True, max_rejects=9)[0]
