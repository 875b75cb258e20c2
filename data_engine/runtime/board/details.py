"""What a cell leads to: each of its files' versions, what the file changed, and its bad cells."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import polars as pl

from data_engine.errors import DataEngineError
from data_engine.model.facts import File
from data_engine.planning.rejects import rejects_of
from data_engine.planning.status import Status
from data_engine.runtime.history.differences import Resends, sides_of
from data_engine.runtime.history.versions import history
from data_engine.runtime.open_flow import OpenFlow
from data_engine.store.comparing import CHANGE, changed_rows, difference

MOST_ROWS = 20
_MOST_COLUMNS = 16
_MOST_ROWS_COMPARED = 500_000
"""Comparing more could take longer than a sensor's tick may."""


class Table(NamedTuple):
    title: str
    summary: str
    columns: list[str]
    rows: list[list[str]]
    rows_left_out: int = 0


def tables_about(status: Status, file: File | None, opened: OpenFlow, resends: Resends) -> Iterator[Table]:
    """A table is left out if what it would show is no longer kept."""
    if file is None:
        return
    with suppress(DataEngineError):
        bad_cells = opened.store.frame(name) if (name := rejects_of(file)) else pl.DataFrame()
        if bad_cells.height:
            place = {"sheet": "source_sheet", "row": "source_row"}
            yield _table(
                "Bad cells", "", bad_cells.select(**place).hstack(bad_cells["column", "value", "reason"])
            )
    with suppress(DataEngineError, pl.exceptions.PolarsError):
        yield from _what_changed(status, file, opened, resends)
    with suppress(DataEngineError):
        versions = history(opened, file.key).reverse()
        yield _table(
            "Versions",
            "",
            versions.select(
                "came",
                "rows",
                pl.col("^counted_.*$").name.replace("_", " "),
                pl.col("decisions").list.join("; "),
            ),
        )


def as_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def _what_changed(status: Status, file: File, opened: OpenFlow, resends: Resends) -> Iterator[Table]:
    is_held = status.state == "held"
    if status.state == "superseded" and not file.successes:
        yield Table(
            "What changed", "It was replaced before it loaded, so there is nothing to compare.", [], []
        )
    if not (is_held or resends.replaced(file.key)):
        return
    title = "What would change" if is_held else "What changed"
    if any(one.rows > _MOST_ROWS_COMPARED for success in file.successes for one in success.results):
        yield Table(title, "There are too many rows to compare here. data-engine diff shows them.", [], [])
    elif sides := sides_of(opened, file.key) if is_held else resends.sides(file.key):
        summary = f"Against {sides.against}: {difference(sides.before, sides.after)}."
        # Some of each come first, so that many removed rows do not crowd out the added ones.
        is_later = pl.int_range(pl.len()).over(CHANGE) >= MOST_ROWS // 2
        yield _table(
            title, summary, changed_rows(sides.before, sides.after).sort(is_later, maintain_order=True)
        )


def _table(title: str, summary: str, frame: pl.DataFrame) -> Table:
    """Columns with no value are left out."""
    texts = {one.name: list(map(_text_of, one.head(MOST_ROWS).to_list())) for one in frame}
    filled = [name for name, values in texts.items() if any(values)]
    if len(filled) > _MOST_COLUMNS:
        summary += f" The first {_MOST_COLUMNS} of {len(filled)} columns are shown."
    shown = filled[:_MOST_COLUMNS]
    rows = list(map(list, zip(*(texts[name] for name in shown), strict=True)))
    return Table(title, summary, shown, rows, max(frame.height - MOST_ROWS, 0))


def _text_of(value: object) -> str:
    # The years 1 and 9999 stand for "no date", and may not exist in this machine's time zone.
    if isinstance(value, datetime) and value.tzinfo and 1970 < value.year < 3000:
        return as_time(value)
    return "" if value is None else str(value)
