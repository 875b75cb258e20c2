"""Fitting frames to a destination's limits, and gathering them into large inserts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from data_engine.errors import DataError, OutputPausedError
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Receipt, as_valid_text
from data_engine.model.seams import Change, Limits
from data_engine.storage.sql_table import check_column_names

ROWS_IN_MEMORY = 200_000
PLACEHOLDER = {SOURCE_FLOW: pl.String()}
"""The columns of a new table whose batch has none. A receipt stands only while its table exists."""


def fitted(frame: pl.DataFrame, limits: Limits, table: str, *, by_file: bool) -> pl.DataFrame:
    """The frame in types that the destination has. Raises `DataError` rather than change a name or value."""
    if limits.ignores_case:
        check_column_names(frame.columns, f'table "{table}"')
    for name in (*table.split("."), *frame.columns):
        if limits.longest_name and len(name.encode()) > limits.longest_name:
            raise DataError(
                f'"{name}" cannot name a table or a column: this database allows only '
                f"{limits.longest_name} bytes. Shorten it."
            )
    for name in frame.columns:
        if by_file and name.lower() in (SOURCE_FILE, SOURCE_FLOW):
            raise DataError(f'The table gets a column "{name}" of its own. Rename the one in the frame.')
        if name in limits.reserved_names:
            raise DataError(
                f'"{name}" cannot name a column: this database keeps that name for itself. Rename it.'
            )
    return pl.DataFrame([limits.exactly(column) for column in frame])


def inserts(change: Change, limits: Limits) -> Iterator[pl.DataFrame]:
    """A change's rows with their `source_file` and `source_flow`, in few frames of bounded size."""
    alike: dict[object, list[tuple[Receipt, pl.DataFrame]]] = defaultdict(list)
    waiting = 0
    for receipt, frame in change.rows():
        alike[receipt.columns, bool(receipt.file), tuple(frame.schema.items())].append((receipt, frame))
        if (waiting := waiting + frame.height) >= ROWS_IN_MEMORY:
            yield from (_stacked(parts, limits) for parts in alike.values())
            alike, waiting = defaultdict(list), 0
    yield from (_stacked(parts, limits) for parts in alike.values())


def _stacked(parts: list[tuple[Receipt, pl.DataFrame]], limits: Limits) -> pl.DataFrame:
    first = parts[0][0]
    frame = fitted(pl.concat([frame for _, frame in parts]), limits, first.name, by_file=bool(first.file))
    if not first.file:
        return frame

    def repeated(name: str, texts: Iterable[str]) -> pl.Series:
        pairs = zip(texts, parts, strict=True)
        return pl.concat(
            [pl.Series(name, [text]).new_from_index(0, part.height) for text, (_, part) in pairs]
        )

    files = repeated(SOURCE_FILE, (as_valid_text(receipt.file) for receipt, _ in parts))
    return pl.DataFrame(
        [*frame, files, pl.Series(SOURCE_FLOW, [first.of.flow]).new_from_index(0, len(files))]
    )


def has_flow_column(batch: Receipt) -> bool:
    """If so, a null `source_flow` does not tell the batch's rows from those of files."""
    return any(column.name.lower() == SOURCE_FLOW for column in batch.columns)


def owners_lost(table: object) -> OutputPausedError:
    return OutputPausedError(
        f"{table} has lost its column {SOURCE_FILE} or {SOURCE_FLOW}, so nobody can tell which file each row "
        "is from. Nothing was changed. Put the column back, or drop the table, which is then filled again."
    )


def not_ours_to_replace(table: object) -> DataError:
    return DataError(
        f"A batch replaces every row of its table, and {table} holds rows that this flow did not write. "
        "Nothing was changed. Give the flow a table of its own, or empty this one."
    )
