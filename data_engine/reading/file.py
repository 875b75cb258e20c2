"""The public function `read_file`, and what it reports to its caller and to a running flow."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any, Literal, overload

import polars as pl

from data_engine.reading.inspection.trials import add_advice
from data_engine.reading.layouts import Layout, checked_layouts, load_layouts
from data_engine.reading.listener import Reading, read_listener
from data_engine.reading.messages import Options, PlaceInFile, ReadError, counted, listed
from data_engine.reading.options import overlaid
from data_engine.reading.pipeline import Outcome, read_once
from data_engine.reading.rejects import MOST_OF_A_FAILED_FILE, NO_REJECTS
from data_engine.storage.unit_hooks import inform, warn


@overload
def read_file(path: str | PathLike[str], *, lazy: Literal[False] = False, **options: Any) -> pl.DataFrame: ...
@overload
def read_file(path: str | PathLike[str], *, lazy: Literal[True], **options: Any) -> pl.LazyFrame: ...
def read_file(  # type: ignore[misc]
    path: str | PathLike[str],
    *,
    layouts: str | PathLike[str] | Sequence[Options] | None = None,
    sheet: str | Sequence[str] | None = None,
    range: str | None = None,
    header_row: int | Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    until: str | Sequence[str] | None = None,
    totals: str | Sequence[str] | None = None,
    skip: str | Sequence[str] | None = None,
    drop_total: bool | None = None,
    drop_extras: bool | None = None,
    struck: str | None = None,
    hidden: str = "read",
    columns: Mapping[str, pl.DataType | type] | None = None,
    aliases: Mapping[str, Sequence[str]] | None = None,
    optional: Sequence[str] | None = None,
    other_columns: str = "keep",
    cells: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    origin: bool = False,
    separator: str | None = None,
    encoding: str = "utf-8-sig",
    password: str | None = None,
    locale: str | None = None,
    date_format: str | None = None,
    decimal_comma: bool | None = None,
    max_rejects: int | str = 0,
    on_reject: Callable[[pl.DataFrame], object] | None = None,
    lazy: bool = False,
) -> pl.DataFrame | pl.LazyFrame:
    """Read the table in a workbook, text file, Parquet file or archive, or raise `DataError` to say why not.

    `columns` names the columns that must be there, with their types. Most other options are needed only where
    the file could mean two things, and the error then gives those that read it. With `lazy`, the file is
    read and checked now, a part at a time, and its rows wait on disk.
    """
    options = dict(locals())
    del options["path"], options["layouts"]
    known = None
    if isinstance(layouts, str | PathLike):
        if listener := read_listener.get():
            listener.before_read(Path(layouts).expanduser().absolute())
        known = load_layouts(Path(layouts).expanduser())
    elif layouts is not None:
        known = checked_layouts(layouts, {})
    return read_source(Path(path).expanduser().absolute(), None, options, known).frame


def read_source(path: Path, key: str | None, options: Options, layouts: Sequence[Layout] | None) -> Reading:
    """Like `read_file`. Rejects name the file by `key`, which is also what a layout's `files` must match."""
    on_reject = (options := dict(options)).pop("on_reject", None)
    if on_reject is not None and not callable(on_reject):
        raise TypeError(f"on_reject must be a function that takes a frame, not {on_reject!r}.")
    if listener := read_listener.get():
        listener.before_read(path)
    layout, outcome = choose_layout(path, key or path.as_posix(), options, layouts)
    if error := outcome.error:
        add_advice(error, path, outcome.options)
        error.rejects = outcome.rejects.frame(key or path.name, MOST_OF_A_FAILED_FILE)
        if on_reject:
            on_reject(error.rejects)
        raise error
    if layout:
        outcome.place.note(f'read with the layout "{layout}"')
    for note in outcome.place.notes:
        (warn if note.is_warning else inform)(note.text)
    rejects = outcome.rejects.frame(key or path.name)
    if rejects.height and on_reject:
        on_reject(rejects)
        rejects = NO_REJECTS.clone()
    elif rejects.height and not listener:
        count, listing = counted(rejects.height, "bad row"), outcome.rejects.listing()
        warn(f"{outcome.place}: left out {count}.\n{listing}\nPass on_reject to get them as a frame.")
    rows = outcome.in_parts.rows if outcome.in_parts else outcome.frame
    reading = Reading(
        path=path,
        frame=rows.lazy() if outcome.in_parts else outcome.frame,
        height=rows.height,
        origin=outcome.origin,
        headers={name: header for table in outcome.tables[::-1] for name, header in table.headers.items()},
        rejects=rejects,
        error_cells=sum(table.error_cells for table in outcome.tables),
        layout=layout,
        notes=tuple(outcome.place.notes),
    )
    if listener:
        listener.after_read(reading)
    return reading


def choose_layout(
    path: Path, key: str, options: Options, layouts: Sequence[Layout] | None
) -> tuple[str | None, Outcome]:
    """Read with the first layout whose columns are found. If none fits, give the nearest one's error."""
    if layouts is None:
        return None, read_once(path, options)
    misfits: list[tuple[Layout, Outcome, ReadError]] = []
    for layout in (one for one in layouts if one.is_for(key)):
        outcome = read_once(path, overlaid(options, layout.options))
        if not outcome.error:
            return layout.name, outcome
        if outcome.rejects.missing == 0:
            outcome.error.args = (f"{outcome.error}\nThe layout is {listed([layout.name])}.",)
            return layout.name, outcome
        misfits.append((layout, outcome, outcome.error))
    if not misfits:
        problem = f"its name matches the files of none of the layouts {listed(one.name for one in layouts)}"
        return None, Outcome.refused(PlaceInFile(path.name).error(problem, "Rename it, or add a layout"))
    # The nearest is one that names the file, and then the one that lacks the fewest columns.
    layout, outcome, error = min(misfits, key=lambda one: (not one[0].files, one[1].rejects.missing or inf))
    error.args = (f"{error}\nNo layout fits. That is why the nearest, {listed([layout.name])}, does not.",)
    return None, outcome
