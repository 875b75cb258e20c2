"""Staging, grouping and reading back rows, as DuckDB, Postgres and Delta all do it."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from data_engine.errors import DataError
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Receipt
from data_engine.model.seams import Staged
from data_engine.storage.sql_table import check_column_names

ROWS_IN_MEMORY = 200_000


def stage_rows(receipt: Receipt, frame: pl.DataFrame) -> Staged:
    """Check the column names and, unless the rows are a batch's, add `source_file` and `source_flow`."""
    check_column_names(frame.columns, f'table "{receipt.name}"')
    if not receipt.file:
        return Staged(receipt, frame)
    if taken := [name for name in frame.columns if name.lower() in (SOURCE_FILE, SOURCE_FLOW)]:
        raise DataError(f'The table gets a column "{taken[0]}" of its own. Rename the one in the frame.')
    marks = (
        pl.Series(name, [text], pl.String).new_from_index(0, frame.height)
        for name, text in ((SOURCE_FILE, as_valid_text(receipt.file)), (SOURCE_FLOW, receipt.flow))
    )
    return Staged(receipt, pl.DataFrame([*frame, *marks]))


def as_valid_text(name: str) -> str:
    """A file name as valid text. Bytes that are not UTF-8, which Linux allows in names, are spelled out."""
    return name.encode(errors="backslashreplace").decode()


def by_table(
    staged: Sequence[Staged], remove: Sequence[Receipt]
) -> list[tuple[str, list[Staged], list[Receipt]]]:
    """Divide a change by table. The order is fixed, so that two writers cannot deadlock over their locks."""
    changes: dict[str, tuple[str, list[Staged], list[Receipt]]] = {}
    for item in staged:
        changes.setdefault(str(item.receipt.slot[1]), (item.receipt.name, [], []))[1].append(item)
    for receipt in remove:
        changes.setdefault(str(receipt.slot[1]), (receipt.name, [], []))[2].append(receipt)
    return [changes[table] for table in sorted(changes)]


def is_batch(receipt: Receipt) -> bool:
    """Whether the receipt stands for a batch, which replaces every row of its table."""
    return not (receipt.file or receipt.match)


def spool(frames: Iterable[pl.DataFrame], folder: Path) -> pl.LazyFrame:
    """Write the parts of one result to a folder, with one in memory at a time, and scan them."""
    (folder := folder / secrets.token_hex(6)).mkdir(parents=True)
    parts = []
    for number, frame in enumerate(frames):
        parts.append(folder / f"{number}.parquet")
        frame.write_parquet(parts[-1])
    return pl.scan_parquet(parts, glob=False, hive_partitioning=False)


def stacked_by_schema(staged: Iterable[Staged]) -> list[pl.DataFrame]:
    """Join the staged frames that have the same schema, so that they take fewer inserts."""
    alike: dict[object, list[pl.DataFrame]] = defaultdict(list)
    for item in staged:
        alike[item.receipt.columns, tuple(item.payload.schema.items())].append(item.payload)
    return [pl.concat(frames) for frames in alike.values()]


def code_has_changed(replaced: Sequence[Receipt], staged: Sequence[Staged]) -> bool:
    """Whether this change replaces rows that other code made. Only then may a table's columns shrink."""
    versions = {item.receipt.version for item in staged}
    return bool(versions) and any(old.version not in versions or not old.version for old in replaced)


def abandoned_columns(replaced: Sequence[Receipt], remaining: Iterable[Receipt]) -> set[str]:
    """The lower-case names of the columns that only the replaced rows had."""
    names = {name.lower() for old in replaced for name, _ in old.columns}
    return names - {name.lower() for receipt in remaining for name, _ in receipt.columns}
