"""The options of `read_file`, checked before any file is opened."""

import codecs
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

_ADDRESS = re.compile(r"(?:'?(?P<sheet>.+?)'?!)?\$?(?P<column>[A-Za-z]{1,3})\$?(?P<row>[1-9][0-9]{0,6})")


class CellAddress(NamedTuple):
    """A cell's row number, its column's position, and its sheet if one was named."""

    row: int
    position: int
    sheet: str | None = None


def parse_cell_address(text: str) -> CellAddress:
    if not (found := _ADDRESS.fullmatch(text)):
        raise ValueError(f'{text!r} is not a cell. Write "B2", or "Cover!B2" for one on another sheet.')
    letters = enumerate(reversed(found["column"].upper()))
    number = sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in letters)
    return CellAddress(int(found["row"]), number - 1, found["sheet"])


def selects_several(sheet: str | Sequence[str] | None) -> bool:
    """Whether `sheet` is a list or a pattern. Excel allows none of `*?[` in a sheet's name."""
    return sheet is not None and (not isinstance(sheet, str) or any(symbol in sheet for symbol in "*?["))


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | Sequence[str] | None
    declared: dict[str, pl.DataType]
    """The `columns` option."""
    header_rows: tuple[int, ...]
    names: list[str]
    cells: dict[str, CellAddress]
    separator: str | None
    date_format: str | None
    decimal_comma: bool | None
    encoding: str
    drop_total: bool | None
    drop_extras: bool | None
    origin: bool
    max_rejects: int
    on_reject: Callable[[pl.DataFrame], object] | None

    @property
    def expected(self) -> list[str]:
        """The declared names that the header must hold."""
        return [name for name in self.declared if name not in self.cells]


def checked_options(*, columns: Any, header_row: Any, names: Any, cells: Any, **given: Any) -> ReadOptions:
    for name, kind in (
        ("separator", str),
        ("date_format", str),
        ("decimal_comma", bool),
        ("drop_total", bool),
        ("drop_extras", bool),
        ("origin", bool),
    ):
        if not isinstance(given[name], kind | None):
            raise TypeError(f"{name} must be {kind.__name__} or None, not {given[name]!r}.")
    if not isinstance(given["sheet"], str | None) and not _are_texts(given["sheet"]):
        raise TypeError(f"sheet must be a name, a pattern or a list of them, not {given['sheet']!r}.")
    if (separator := given["separator"]) is not None and not re.fullmatch(r"[\x01-\t -!#-~]", separator):
        raise ValueError(f'separator must be one ASCII character, such as ";" or "\\t", not {separator!r}.')
    check_max_rejects(given["max_rejects"])
    if given["on_reject"] is not None and not callable(given["on_reject"]):
        raise TypeError(f"on_reject must be a function that takes a frame, not {given['on_reject']!r}.")
    if given["date_format"] is not None:
        _check_date_format(given["date_format"])
    try:
        codecs.lookup(given["encoding"])
    except LookupError as error:
        raise ValueError(f"There is no encoding called {given['encoding']!r}.") from error
    return ReadOptions(
        declared=_declared_types(columns),
        header_rows=_header_rows(header_row),
        names=_names(names),
        cells=_cells(cells),
        **given,
    )


def check_max_rejects(max_rejects: object) -> None:
    if type(max_rejects) is not int:
        raise TypeError(f"max_rejects must be a whole number, not {max_rejects!r}.")
    if max_rejects < 0:
        raise ValueError(f"max_rejects counts rows, so it cannot be {max_rejects}.")


def _are_texts(values: object) -> bool:
    return isinstance(values, list | tuple) and bool(values) and all(isinstance(v, str) for v in values)


def _check_date_format(date_format: str) -> None:
    try:
        valid = "%" in date_format and pl.Series([""]).str.to_datetime(date_format, strict=False).len()
    except pl.exceptions.PolarsError:
        valid = False
    if not valid:
        raise ValueError(f'date_format must be a pattern such as "%d/%m/%Y", not {date_format!r}.')


def _declared_types(columns: Any) -> dict[str, pl.DataType]:
    if columns is None:
        return {}
    if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
        raise TypeError(f'columns must map names to types, as in {{"amount": pl.Float64}}, not {columns!r}.')
    return dict(pl.DataFrame(schema=dict(columns)).schema)


def _header_rows(header_row: Any) -> tuple[int, ...]:
    if header_row is None:
        return ()
    rows = tuple(header_row) if isinstance(header_row, list | tuple) else (header_row,)
    if not rows or any(type(row) is not int for row in rows):
        raise TypeError(f"header_row must be a row's number, or several, as in (5, 6), not {header_row!r}.")
    if rows[0] < 1 or list(rows) != sorted(set(rows)):
        raise ValueError(f"header_row counts down from 1, as Excel does, so it cannot be {header_row}.")
    return rows


def _names(names: Any) -> list[str]:
    if names is None:
        return []
    if not _are_texts(names):
        raise TypeError(f'names must be a list of column names, as in ["day", "amount"], not {names!r}.')
    if len({name.strip().casefold() for name in names} - {""}) < len(names):
        raise ValueError(f"names must differ in more than case, and none may be empty: {names!r}.")
    return list(names)


def _cells(cells: Any) -> dict[str, CellAddress]:
    if cells is None:
        return {}
    if not isinstance(cells, Mapping) or not all(isinstance(v, str) for v in (*cells, *cells.values())):
        raise TypeError(f'cells must map names to cells, as in {{"branch": "B2"}}, not {cells!r}.')
    return {name: parse_cell_address(text) for name, text in cells.items()}
