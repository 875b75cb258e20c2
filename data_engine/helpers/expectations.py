"""Apply the rules of `expect` to a frame.

Errors are stored in Dagster's history, so they quote a value only where no row number can say which row.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from data_engine.helpers._arguments import select_columns
from data_engine.model.receipts import SOURCE_FILE
from data_engine.reading.listener import Reject
from data_engine.reading.messages import counted, listed
from data_engine.reading.rejects import MOST_LISTED, MOST_OF_A_FAILED_FILE, as_line, error_with, rejects_frame
from data_engine.reading.values.cells import cell_text


class _Breach(NamedTuple):
    """The rows that break one rule. `problem` words that for an error, and `reason` for a reject."""

    names: Sequence[str]
    rows: pl.Series
    problem: str
    reason: str


def apply_expectations(
    frame: pl.DataFrame,
    *,
    columns: Mapping[str, Any],
    not_null: Collection[str],
    unique: Collection[Sequence[str]],
    max_rejects: int,
    source_file: str | None,
    origin: pl.DataFrame | None,
    headers: Mapping[str, str] | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame, pl.Series]:
    """Give the good rows, the rejects, and which rows were kept, or raise `DataError`.

    `columns` maps names to types, or to `None` for any. Each of `unique` is a key of one or more columns, and
    every row of a repeated key is bad, since nothing says which is right. `origin` has `source_sheet` and
    `source_row` for each row, if those are still known. Rejects call a column what `headers` does.
    """
    wanted = dict.fromkeys([*columns, *not_null, *(name for key in unique for name in key)])
    own = {name: (headers or {}).get(name, name) for name in wanted}
    if missing := [name for name in wanted if name not in frame.schema]:
        message = (
            f"There is no column {listed(missing)}. The frame has {listed(frame.columns) or 'no columns'}."
        )
        reason = "the column is missing" + (" from the frame" if origin is None else "")
        raise error_with(message, [Reject(source_file, column=own[name], reason=reason) for name in missing])
    wrong_types = {
        name: f"is {frame[name].dtype}, not {dtype}"
        for name, dtype in columns.items()
        if dtype is not None and frame[name].dtype != dtype and frame[name].count()
    }
    breaches = list(_breaches(frame, not_null, unique, own))
    kept = pl.repeat(True, frame.height, eager=True)
    if not (wrong_types or breaches):
        return frame, rejects_frame([]), kept
    for breach in breaches:
        kept &= ~breach.rows
    origin, count = _origin(frame, origin), frame.height - int(kept.sum())
    records = (_reject(frame, index, breaches, source_file, origin, own) for index in (~kept).arg_true())
    if wrong_types or count > max_rejects:
        lines = [
            f"Column {listed(one.names)} {one.problem} in {_where(one, frame, origin)}." for one in breaches
        ]
        if count > max_rejects > 0:
            lines.append(f"That makes {counted(count, 'bad row')}, and max_rejects is {max_rejects:,}.")
        types = [
            f'Column "{name}" {problem}. Declare it in read(), or cast it.'
            for name, problem in wrong_types.items()
        ]
        whole = [
            Reject(source_file, column=own[name], reason=f"the column {problem}")
            for name, problem in wrong_types.items()
        ]
        raise error_with("\n".join([*types, *lines]), [*whole, *islice(records, MOST_OF_A_FAILED_FILE)])
    return frame.filter(kept), rejects_frame(list(records)), kept


def _breaches(
    frame: pl.DataFrame, not_null: Collection[str], unique: Collection[Sequence[str]], own: Mapping[str, str]
) -> Iterator[_Breach]:
    for name in not_null:
        if frame[name].has_nulls():
            yield _Breach([name], frame[name].is_null(), "is empty", f'"{own[name]}" is empty')
    for key in unique:
        values = select_columns(frame, key)
        is_given = pl.select(pl.any_horizontal(column.is_not_null() for column in values)).to_series()
        if (repeated := values.is_duplicated() & is_given).any():
            reason = f"another row has the same {listed(own[name] for name in key)}"
            yield _Breach(key, repeated, "has repeated values", reason)


def _origin(frame: pl.DataFrame, known: pl.DataFrame | None) -> pl.DataFrame:
    """Each row's sheet and row number in the file, with nulls where they are unknown."""
    source = frame if known is None else known
    has_rows = "source_row" in source.schema and source["source_row"].dtype.is_integer()
    nulls = pl.repeat(None, frame.height, eager=True)
    return pl.DataFrame(
        {
            "sheet": source["source_sheet"] if "source_sheet" in source.schema else nulls,
            "row": source["source_row"] if has_rows else nulls,
        }
    )


def _where(breach: _Breach, frame: pl.DataFrame, origin: pl.DataFrame) -> str:
    indexes = breach.rows.arg_true()
    first = indexes.head(MOST_LISTED)
    places = origin[first].rows()
    more = ", ..." if len(indexes) > MOST_LISTED else ""
    if SOURCE_FILE in frame.schema:  # These are loaded rows, which may come from many files.
        rows = zip(frame[first].iter_rows(named=True), places, strict=True)
        named = dict.fromkeys(_in_its_file(cells, sheet, row, breach) for cells, (sheet, row) in rows)
        numbers = "; ".join(named) + more
    elif any(row is None for _, row in places):
        numbers = f"{_numbered([index + 1 for index in first])}{more} of the frame, not of the file"
    else:
        by_sheet: dict[str | None, list[int]] = {}
        for sheet, row in places:
            by_sheet.setdefault(sheet, []).append(row)
        parts = ((f'sheet "{sheet}", ' if sheet else "") + _numbered(on) for sheet, on in by_sheet.items())
        numbers = "; ".join(parts) + more
    return f"{counted(len(indexes), 'row')} ({numbers})"


def _in_its_file(cells: Mapping[str, Any], sheet: str | None, row: int | None, breach: _Breach) -> str:
    """A row's file, and its number there. Failing that, the repeated value, or else the row's first."""
    if row is not None:
        return f"{cells[SOURCE_FILE]}, " + (f'sheet "{sheet}", ' if sheet else "") + f"row {row}"
    given = [name for name, value in cells.items() if value is not None and not name.startswith("source_")]
    names = [name for name in breach.names if name in given] or given[:1]
    return ", ".join([str(cells[SOURCE_FILE]), *(f'{name} "{str(cells[name])[:60]}"' for name in names)])


def _numbered(rows: list[int]) -> str:
    return f"{'row' if len(rows) == 1 else 'rows'} {', '.join(map(str, rows))}"


def _reject(
    frame: pl.DataFrame,
    index: int,
    breaches: list[_Breach],
    source_file: str | None,
    origin: pl.DataFrame,
    headers: Mapping[str, str],
) -> Reject:
    own = [breach for breach in breaches if breach.rows[index]]
    cells, (sheet, row) = frame.row(index, named=True), origin.row(index)
    names = own[0].names
    value = cell_text(cells[names[0]]) if len(names) == 1 else as_line(cells[name] for name in names)
    reason = "; ".join(breach.reason for breach in own)
    if row is None:
        reason += f" (row {index + 1} of the frame, not of the file)"
    file = source_file or cell_text(cells.get(SOURCE_FILE))
    column = ", ".join(headers[name] for name in names)
    return Reject(file, cell_text(sheet), row, column, value, reason, as_line(cells.values()))
