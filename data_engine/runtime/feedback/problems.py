"""What a sender is told of one file. Its rejects may quote other data, so they are checked against it."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import polars as pl

from data_engine.model.column_names import same_column
from data_engine.model.facts import Column
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Call, Incremental, Load, Map, Read
from data_engine.reading import load_layouts
from data_engine.reading.file import choose_layout
from data_engine.reading.formats import BUNDLES
from data_engine.reading.formats.delimited import DelimitedText
from data_engine.reading.formats.opening import contents
from data_engine.reading.formats.records import Records
from data_engine.reading.messages import PlaceInFile, ReadError
from data_engine.reading.options import checked_options
from data_engine.reading.rejects import NO_REJECTS, bad_cells_in
from data_engine.reading.table import SEARCHED_ROWS, Grid, Row

MOST_PROBLEMS = 1000
MOST_ROWS = 10_000
MOST_CELLS = 200_000
LARGEST_FILE = 10 << 20
"""A larger file's rows are not copied, since a look must not take long."""

_TYPE_OF_KIND = {"numbers": pl.Float64, "dates": pl.Datetime, "true or false": pl.Boolean, "times": pl.Time}
_OURS = re.compile(
    r"the column is .*, not |the column is missing from the frame|there is no such file"
    r"|.*(would add another|does not apply|the flow lacks its password)$"
)
"""The reasons that are about the flow's code, and not about the file."""
_RULE_OF_EXPECT = re.compile(r'".*" is empty|another row has the same')
_PLAINER = {
    r"^its name matches the files of none.*": "the name of the file is not one that is expected",
    r"but names has (\S+) name.*": r"but only \1 columns are expected",
    r" that fits [A-Z]\w+(\(.*\))?$": " of the allowed size and precision",
    r" \(row \d+ of the frame, not of the file\)": "",
}
_EXPECTED = {
    r"the value is not (.*)": r"\1",
    r'the value is an error cell|".*" is empty': "a value",
    r"another row has the same (.*)": r"only one row with this \1",
    r"the column is missing": "a column with this header",
    r"the row has .* values?, but .*": "one value for each column",
    r".* looks like a total, .*": "a total that adds up",
    r"the file is not (\S+) text": r"a file that is saved as \1",
    r"the file is (empty|truncated.*)": "the whole file, saved again",
    r"this kind of file cannot be read": "an Excel workbook or a CSV file",
    r"this is the list of problems.*": "your own file, corrected",
}


class Problem(NamedTuple):
    member: str
    """In a zip, the file that has the problem."""
    sheet: str
    row: int | None
    positions: list[int]
    """The bad cells in that row, if they were found."""
    column: str
    value: str
    what: str
    expected: str


@dataclass
class OwnSheet:
    """The text of one sheet of the sender's file."""

    rows: list[Row]
    is_whole: bool

    def find(self, row: int, column: str, value: str) -> list[int]:
        """The cells of a row that a problem is about, told by their headers or else by their value."""
        if not 0 < row <= len(self.rows):
            return []
        names = {column, *column.split(", ")}
        above = self.rows[: min(row - 1, SEARCHED_ROWS)]
        headed = {at for one in above for at, text in one.items() if text in names}
        equal = {at for at, text in self.rows[row - 1].items() if text == value.strip()}
        return sorted(headed & equal or headed or (equal if len(equal) == 1 else ()))


@dataclass
class OwnFile:
    sheets: dict[tuple[str, str], OwnSheet] = field(default_factory=dict)
    """By member and sheet."""
    may_be_locked: bool = False

    @cached_property
    def texts(self) -> set[str]:
        return {text for sheet in self.sheets.values() for row in sheet.rows for text in row.values()}


def problems_of(
    flow: FlowSpec, name: str, path: Path, rejects: pl.DataFrame
) -> tuple[list[Problem], OwnFile]:
    """`name` is what the rejects call the file, whose bytes are at `path`."""
    file = pl.col("source_file")
    rejects = rejects.filter((file == name) | file.str.starts_with(f"{name}/")).head(MOST_PROBLEMS)
    found = [
        Problem(member.removeprefix(name)[1:], sheet or "", row, [], column, value, what, "")
        for member, sheet, row, first_column, first_value, reason, _ in rejects.iter_rows()
        for column, value, what in bad_cells_in(first_column or "", first_value or "", reason)
        if not _OURS.match(what)
    ]
    own = _own_file(flow, path, {(one.member, one.sheet) for one in found})
    # Such steps may have brought in a lookup's columns and values.
    if any(isinstance(step, Call | Map | Incremental | Load) for step in flow.steps):
        found = [
            one._replace(value=one.value if one.value.strip() in own.texts else "")
            for one in found
            if _is_about(own, one)
        ]
    return [_worded(one, own) for one in found], own


def cells_of_another_kind(flow: FlowSpec, name: str, path: Path, wanted: Column) -> pl.DataFrame:
    """The rejects that the file would have, if `read` declared a column with the kind that others give it."""
    read = next((step for step in flow.steps if isinstance(step, Read)), None)
    if not read or wanted.type not in _TYPE_OF_KIND or path.stat().st_size > LARGEST_FILE:
        return NO_REJECTS
    options = {option: value for option, value in read.options.items() if option != "on_reject"}
    if same_column(list(declared := options.get("columns") or {}), wanted.name):
        return NO_REJECTS
    options["columns"] = {**declared, wanted.name: _TYPE_OF_KIND[wanted.type]}
    layouts = load_layouts(flow.workspace.root / read.layouts) if read.layouts else None
    rejects = choose_layout(path, name, options, layouts)[1].rejects.frame(name, MOST_PROBLEMS)
    return rejects.drop_nulls("value")  # If the file lacks the column, a step has made it.


def _is_about(own: OwnFile, problem: Problem) -> bool:
    """Whether a problem is not `expect`'s, or is about columns that the file itself has."""
    is_of_expect = _RULE_OF_EXPECT.match(problem.what)
    return not is_of_expect or problem.column in own.texts or own.texts.issuperset(problem.column.split(", "))


def _worded(problem: Problem, own: OwnFile) -> Problem:
    what, sheet = problem.what, own.sheets.get((problem.member, problem.sheet))
    for pattern, plainer in _PLAINER.items():
        what = re.sub(pattern, plainer, what)
    if own.may_be_locked:
        quotes_cells = re.search(r'["\d]', what.replace(f'"{problem.column}"', ""))
        what, problem = "this cannot be read as it is" if quotes_cells else what, problem._replace(value="")
    expected = (
        found.expand(text) for pattern, text in _EXPECTED.items() if (found := re.fullmatch(pattern, what))
    )
    positions = sheet.find(problem.row, problem.column, problem.value) if sheet and problem.row else []
    return problem._replace(positions=positions, what=what, expected=next(expected, ""))


def _own_file(flow: FlowSpec, path: Path, wanted: set[tuple[str, str]]) -> OwnFile:
    """The sheets that have problems. No password is given, so a locked file shows nothing."""
    own, room = OwnFile(), MOST_CELLS if path.stat().st_size <= LARGEST_FILE else 0
    try:
        for name, grid in _grids(flow, path, wanted if room else set()):
            rows = grid.top(MOST_ROWS + 1)
            height = min(MOST_ROWS, room // max([1, *map(len, rows)]))
            own.sheets[name] = OwnSheet(rows[:height], len(rows) <= height)
            room -= sum(map(len, rows[:height]))
    except (ReadError, UnicodeError) as error:
        # In a zip, a locked file may come after the one that cannot be opened.
        return OwnFile(may_be_locked="password" in str(error) or path.name.lower().endswith(BUNDLES))
    return own


def _grids(
    flow: FlowSpec, path: Path, wanted: set[tuple[str, str]]
) -> Iterator[tuple[tuple[str, str], Grid]]:
    given = next((step.options for step in flow.steps if isinstance(step, Read)), {})
    options = checked_options({name: given[name] for name in ("encoding", "separator") if name in given})
    with closing(contents(path, PlaceInFile(path.name), options)) as opened:
        for content in opened:
            member = content.place.file.partition("/")[2]
            sheets = {sheet for one, sheet in wanted if one == member}
            if isinstance(content, DelimitedText):
                yield from [((member, ""), content)] if sheets else ()
            elif not isinstance(content, Records):
                # A problem that has lost its place may be about any sheet.
                shown = (
                    one
                    for one, is_shown in content.visible.items()
                    if one in sheets or (is_shown and "" in sheets)
                )
                yield from (((member, one), content.sheet(one)) for one in shown)
