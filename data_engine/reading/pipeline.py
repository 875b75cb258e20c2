"""Take one file through the four steps, with one set of options."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple, Self

import polars as pl

from data_engine.reading.formats import BUNDLES
from data_engine.reading.formats.delimited import DelimitedText
from data_engine.reading.formats.opening import Content, contents
from data_engine.reading.formats.records import Records
from data_engine.reading.in_parts import parquet_in_parts, text_parts
from data_engine.reading.layout.data_rows import data_rows
from data_engine.reading.layout.header import Header, find_header
from data_engine.reading.layout.outside_cells import outside_cells
from data_engine.reading.layout.summaries import without_summaries
from data_engine.reading.messages import Options, PlaceInFile, ReadError
from data_engine.reading.names import name_records
from data_engine.reading.options import ReadOptions, checked_options, selects_several
from data_engine.reading.rejects import Rejects
from data_engine.reading.stacking import check_same_table, stacked
from data_engine.reading.table import Grid
from data_engine.reading.tidy import tidy_table
from data_engine.reading.values.typed import Infer, TypedTable, add_cells, typed_table
from data_engine.storage.batches import Rows, Spool, gathered

if TYPE_CHECKING:
    from data_engine.reading.formats.workbook import Workbook


class InParts(NamedTuple):
    rows: Rows
    numbers: Spool
    """Each row's number in the file."""


@dataclass
class Outcome:
    """A frame or an error. Nothing has been logged yet, so an outcome may be only a trial."""

    options: Options
    place: PlaceInFile
    rejects: Rejects
    error: ReadError | None = None
    tables: list[TypedTable] = field(default_factory=list)
    frame: pl.DataFrame = field(default_factory=pl.DataFrame)
    in_parts: InParts | None = None
    """With `lazy=True`, this takes the place of `frame`, and the tables have no rows."""

    @classmethod
    def refused(cls, error: ReadError) -> Self:
        (rejects := Rejects(error.place.file)).fail(error)
        return cls({}, error.place, rejects, error)

    def origin(self) -> pl.DataFrame:
        if self.in_parts:
            numbers = self.in_parts.numbers.lazy()
            return numbers.select(source_sheet=pl.lit(None, pl.String), source_row="row").collect()
        return pl.concat(
            pl.select(source_sheet=pl.lit(table.place.sheet, pl.String), source_row=table.rows.cast(pl.Int64))
            for table in self.tables
        )


def read_once(path: Path, given: Options) -> Outcome:
    options = checked_options(given)
    outcome = Outcome(given, PlaceInFile(path.name), Rejects(path.name, options.max_rejects))
    try:
        if options.lazy:
            outcome.in_parts = _in_parts(path, options, outcome)
        else:
            outcome.tables = _tables(path, outcome.place, options, outcome.rejects)
    except ReadError as error:
        outcome.rejects.fail(error)
    except UnicodeError as error:
        outcome.rejects.missing = None  # Another layout may name the right encoding.
        problem = f"the file is not {options.encoding.upper().removesuffix('-SIG')} text"
        tries = [{"encoding": "utf-16-le" if "zero bytes" in str(error) else "cp1252"}]
        advice = 'Save it as "CSV UTF-8", or name its encoding'
        outcome.rejects.fail(outcome.place.error(problem, advice, *tries))
    outcome.error = outcome.rejects.error()
    if not (outcome.error or options.lazy):
        outcome.frame = stacked(outcome.tables)
    return outcome


def _tables(path: Path, place: PlaceInFile, options: ReadOptions, rejects: Rejects) -> list[TypedTable]:
    """The file's tables: one, or one for each chosen sheet and each file in a zip or a mail."""
    if (tidy := tidy_table(path, place, options, rejects)) is not None:
        return [_with_origin(tidy, options)]
    with closing(contents(path, place, options)) as opened:
        tables = [table for content in opened for table in _read(content, options, rejects)]
    if path.suffix.lower() in BUNDLES:
        check_same_table(tables, options)
        named = [(PurePosixPath(table.place.file).name.partition(".")[0], table) for table in tables]
        tables = without_summaries(named, options)
        for table in tables:
            table.add("source_member", pl.Series([table.place.file.partition("/")[2]]), "a zip")
    return [_with_origin(table, options) for table in tables]


def _with_origin(table: TypedTable, options: ReadOptions) -> TypedTable:
    if options.origin or (selects_several(options.sheet) and table.place.sheet is not None):
        option = "origin" if options.origin else "sheet"
        table.add("source_sheet", pl.Series([table.place.sheet], dtype=pl.String), option)
    if options.origin:
        table.add("source_row", table.rows.cast(pl.Int64), "origin")
    return table


def _in_parts(path: Path, options: ReadOptions, outcome: Outcome) -> InParts:
    numbers = Spool(pl.Schema({"row": pl.Int64}))

    def as_frame(table: TypedTable) -> pl.DataFrame:
        numbers.add(table.rows.cast(pl.Int64).to_frame("row"))
        outcome.tables.append(replace(table, rows=table.rows.clear(), columns={}, as_written={}))
        return stacked([_with_origin(table, options)])

    with closing(contents(path, outcome.place, options)) as opened:
        if isinstance(content := next(opened), DelimitedText):
            parts = text_parts(content, options, outcome.rejects)
        else:
            _require_only_records(outcome.place, options)
            parts = parquet_in_parts(path, outcome.place, options, outcome.rejects)
        rows = gathered(map(as_frame, parts))
    outcome.place.notes[:] = dict.fromkeys(outcome.place.notes)
    return InParts(rows, numbers)


def _require_only_records(place: PlaceInFile, options: ReadOptions) -> None:
    for name in ("cells", "labels", "range", "until", "totals", "skip"):
        if getattr(options, name):
            raise place.error(f"this kind of file holds only records, so {name} does not apply")


def _read(content: Content, options: ReadOptions, rejects: Rejects) -> list[TypedTable]:
    rejects.missing = None
    if isinstance(content, Records):
        _require_only_records(content.place, options)
        infer: Infer = "none" if content.suffix == ".parquet" else "dates"
        table = name_records(content.read(options, rejects), options, rejects)
        return [typed_table(table, options, rejects, infer=infer)]
    if isinstance(content, DelimitedText):
        if options.range and not options.area:
            raise content.place.error(f'only a workbook can have a range called "{options.range}"')
        return [_read_grid(content, find_header(content, options), options, rejects, None)]
    from data_engine.reading.layout.sheet_choice import chosen_sheets, named_sheets

    tables = [
        (one.name, _read_grid(one.sheet, one.header, one.options, rejects, content))
        for one in chosen_sheets(content, options)
    ]
    return without_summaries(tables, options, named_sheets(content, options))


def _read_grid(
    grid: Grid, header: Header, options: ReadOptions, rejects: Rejects, book: "Workbook | None"
) -> TypedTable:
    table = data_rows(grid, header, options, rejects)
    typed = typed_table(table, options, rejects)
    add_cells(typed, outside_cells(grid, header, options, book), options, table.separator)
    return typed
