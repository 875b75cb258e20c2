"""Take one file through steps 1 to 3: open it, find its table, and give the columns their types."""

import io
import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import polars as pl

from data_engine.reading.formats import DATA_FILES, TEXTS, WORKBOOKS, records
from data_engine.reading.formats.archives import gunzipped, zip_members
from data_engine.reading.formats.delimited import DelimitedText, not_text_error
from data_engine.reading.formats.limits import UnpackBudget
from data_engine.reading.layout.data_rows import data_rows, name_columns
from data_engine.reading.layout.header import Header, find_header
from data_engine.reading.layout.summaries import without_summaries
from data_engine.reading.messages import PlaceInFile
from data_engine.reading.options import ReadOptions, selects_several
from data_engine.reading.rejects import Rejects
from data_engine.reading.stacking import check_same_table
from data_engine.reading.table import Grid, RawTable
from data_engine.reading.values.cells import Cells
from data_engine.reading.values.typed import Infer, TypedTable, add_cells, typed_table


def read_tables(path: Path, options: ReadOptions, rejects: Rejects) -> list[TypedTable]:
    """The file's tables: one, or one for each chosen sheet and each member of a zip."""
    place, is_zip = PlaceInFile(path.name), path.suffix.lower() == ".zip"
    if not (is_zip or path.name.lower().endswith(DATA_FILES)):
        kinds = ", ".join((*WORKBOOKS, *TEXTS, ".parquet", ".zip"))
        raise place.error(
            "this kind of file cannot be read", f"Save it as one of {kinds}, or text as .csv.gz"
        )
    if not path.is_file():
        raise place.error(f"there is no such file in {path.parent}", "Check the path")
    reader = _FileReader(options, UnpackBudget(path.stat().st_size, place), rejects)
    with path.open("rb") as stream:
        tables = reader.read_zip(stream, place) if is_zip else reader.read(stream, place)
    for table in tables:
        if options.origin or (selects_several(options.sheet) and table.place.sheet is not None):
            option = "origin" if options.origin else "sheet"
            table.add("source_sheet", pl.Series([table.place.sheet], dtype=pl.String), option)
        if options.origin:
            table.add("source_row", table.rows.cast(pl.Int64), "origin")
    return tables


@dataclass(frozen=True)
class _FileReader:
    """Reads one file. Its sheets and members share one limit on unpacked size, and one on bad rows."""

    options: ReadOptions
    budget: UnpackBudget
    rejects: Rejects

    def read_zip(self, stream: IO[bytes], place: PlaceInFile) -> list[TypedTable]:
        with closing(zip_members(stream, place, self.budget)) as members:
            tables = [table for inner, member in members for table in self.read(member, inner)]
        check_same_table(tables, self.options)
        named = [(PurePosixPath(table.place.file).name.partition(".")[0], table) for table in tables]
        tables = without_summaries(named, self.options, "pack the files without it")
        for table in tables:
            table.add("source_member", pl.Series([table.place.file.partition("/")[2]]), "a zip")
        return tables

    def read(self, stream: IO[bytes], place: PlaceInFile, name: str | None = None) -> list[TypedTable]:
        """Read by the ending of `name`, or else of the file's own name."""
        path = PurePosixPath((name or place.file).lower())
        start = stream.read(1024)
        stream.seek(0)
        if not start:
            raise place.error("the file is empty", "Save or copy it again")
        if path.suffix == ".gz":
            with gunzipped(stream, place, self.budget) as unpacked:
                return self.read(unpacked, place, path.stem)
        if path.suffix == ".parquet":
            return [self._read_records(records.read_parquet(stream, place), infer="none")]
        if path.suffix in WORKBOOKS and not _is_text(start, path.suffix):
            return self._read_workbook(stream.read(), place)
        with io.TextIOWrapper(stream, self.options.encoding, newline="") as text:
            try:
                if path.suffix in (".json", ".jsonl"):
                    read = records.read_json if path.suffix == ".json" else records.read_json_lines
                    return [self._read_records(read(text, place, self.rejects), infer="dates")]
                grid = DelimitedText(text, place, self.options)
                return [self._read_grid(grid, find_header(grid, self.options), {})]
            except UnicodeError as error:
                raise not_text_error(place, self.options.encoding, getattr(error, "reason", error)) from error

    def _read_workbook(self, data: bytes, place: PlaceInFile) -> list[TypedTable]:
        # The workbook parsers are imported only now, so that a flow of CSV files starts sooner.
        from data_engine.reading.formats.workbook import Workbook
        from data_engine.reading.layout.sheet_choice import (
            chosen_sheets,
            matching_sheets,
            named_sheets,
        )

        book = Workbook(data, place, self.budget)
        others = {cell.sheet for cell in self.options.cells.values() if cell.sheet}
        grids: dict[str, Grid] = {name: book.sheet(matching_sheets(book, name)[0]) for name in others}
        tables = [
            (sheet.place.sheet or "", self._read_grid(sheet, header, grids))
            for sheet, header in chosen_sheets(book, self.options)
        ]
        advice = "pass the other sheets as sheet, in a list or by a pattern"
        return without_summaries(tables, self.options, advice, named_sheets(book, self.options))

    def _read_grid(self, grid: Grid, header: Header, other_sheets: dict[str, Grid]) -> TypedTable:
        values: dict[str, tuple[PlaceInFile, Any]] = {}
        for name, (row, position, sheet) in self.options.cells.items():
            source = other_sheets.get(sheet or "", grid)
            value = source.value(row, position)
            if self.options.declared.get(name) == pl.String:
                value = source.padded_numbers(position).get(row, value)
            values[name] = source.place.at(row), value
        table = data_rows(grid, header, self.options, self.rejects)
        typed = typed_table(table, self.options, self.rejects)
        add_cells(typed, values, self.options, table.separator)
        return typed

    def _read_records(self, table: RawTable, infer: Infer) -> TypedTable:
        if self.options.cells:
            raise table.place.error("this kind of file has no cells outside its table", "Do without cells")
        if not (table.columns or len(table)) and infer == "dates":
            # An empty list of records cannot show its columns.
            table.names = dict(enumerate(self.options.expected))
            table.columns = {at: Cells.of([]) for at in table.names}
        name_columns(table, table.names, self.options)
        return typed_table(table, self.options, self.rejects, infer=infer)


def _is_text(start: bytes, suffix: str) -> bool:
    """Whether a file with a workbook's ending is really text.

    Many programs export a web page or delimited text and call it .xls, since Excel opens that too.
    """
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith((b"PK", b"\xd0\xcf")):
        return False
    return start.lower().startswith((b"<html", b"<!doctype")) or (
        suffix == ".xls" and bool(re.search(rb"[<\t;,|]", start))
    )
