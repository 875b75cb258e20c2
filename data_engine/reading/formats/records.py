"""Read Parquet and JSON. They name their own columns, so there is no layout to find."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import polars as pl

from data_engine.reading.formats import limits
from data_engine.reading.messages import PlaceInFile
from data_engine.reading.options import ReadOptions
from data_engine.reading.rejects import Rejects
from data_engine.reading.table import RawTable, row_numbers
from data_engine.reading.values.cells import Cells
from data_engine.storage.batches import batches_in

_ADVICE = "Correct it, or export the file again"
_NOT_PARQUET = "the file is truncated, damaged or not Parquet"


@dataclass
class Records:
    place: PlaceInFile
    stream: IO[Any]
    suffix: str

    def read(self, options: ReadOptions, rejects: Rejects) -> RawTable:
        if self.suffix == ".parquet":
            return _read_parquet(self.stream, self.place)
        table = (_read_json if self.suffix == ".json" else _read_json_lines)(self.stream, self.place, rejects)
        if not (table.columns or len(table)):  # An empty list of records cannot show its columns.
            table.headers = dict(enumerate(options.required))
            table.columns = {at: Cells.of([]) for at in table.headers}
        return table


def _read_parquet(stream: IO[bytes], place: PlaceInFile) -> RawTable:
    try:
        columns = pl.read_parquet(stream).get_columns()
    except pl.exceptions.DuplicateError:
        from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

        arrow = ParquetFile(stream).read()
        columns = list(map(pl.Series, arrow.column_names, arrow.columns))
    except (pl.exceptions.PolarsError, OSError) as error:
        raise place.error(_NOT_PARQUET, "Export it again") from error
    return _of_columns(columns, 1, place)


def parquet_parts(path: Path, place: PlaceInFile) -> Iterator[RawTable]:
    first_row = 1
    try:
        for batch in batches_in(path):
            yield _of_columns(batch.get_columns(), first_row, place)
            first_row += batch.height
    except pl.exceptions.DuplicateError as error:
        raise place.error("two columns have one name", "Rename one, or do without lazy=True") from error
    except (pl.exceptions.PolarsError, OSError) as error:
        raise place.error(_NOT_PARQUET, "Export it again") from error


def _of_columns(columns: list[pl.Series], first_row: int, place: PlaceInFile) -> RawTable:
    rows = row_numbers(first_row, len(columns[0]) if columns else 0)
    headers = dict(enumerate(column.name for column in columns))
    return RawTable(place, rows, dict(enumerate(map(Cells, columns))), headers)


def _read_json(stream: IO[str], place: PlaceInFile, rejects: Rejects) -> RawTable:
    try:
        records = json.load(stream, object_pairs_hook=_record)
    except UnicodeError:
        raise
    except (ValueError, RecursionError) as error:
        advice = f"{_ADVICE}. If it has a record on each line, name it .jsonl"
        raise place.error(f"the file is not valid JSON ({error})", advice) from error
    if not isinstance(records, list):
        raise place.error("the file is not a list of records", 'Save it as [{"id": 1}, {"id": 2}]')
    return _table(enumerate(records, 1), place, rejects)


def _read_json_lines(stream: IO[str], place: PlaceInFile, rejects: Rejects) -> RawTable:
    def records() -> Iterator[tuple[int, Any]]:
        decode = json.JSONDecoder(object_pairs_hook=_record).decode
        for number, line in enumerate(stream, 1):
            try:
                if line.strip():
                    yield number, decode(line)
            except (ValueError, RecursionError) as error:
                reason = f"the line is not valid JSON ({getattr(error, 'msg', error)})"
                rejects.add_unparsed(place.at(number), line.strip(), reason, _ADVICE)

    return _table(records(), place, rejects)


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a record has the same key twice")
    return record


def _table(records: Iterable[tuple[int, Any]], place: PlaceInFile, rejects: Rejects) -> RawTable:
    rows: list[int] = []
    values = 0
    columns: dict[str, list[Any]] = {}
    for number, record in records:
        if not isinstance(record, dict):
            rejects.add_unparsed(place.at(number), json.dumps(record), "it is not a record", _ADVICE)
            continue
        for name, value in record.items():
            cells = columns.setdefault(name, [])
            if len(cells) < len(rows):
                cells += [None] * (len(rows) - len(cells))
            cells.append(json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value)
        rows.append(number)
        values += len(record)
        limits.check_columns(len(columns), place)
        limits.check_sparseness(len(rows) * len(columns), values, place)
    padded = (cells + [None] * (len(rows) - len(cells)) for cells in columns.values())
    numbers = pl.Series(rows, dtype=pl.UInt32)
    return RawTable(place, numbers, dict(enumerate(map(Cells.of, padded))), dict(enumerate(columns)))
