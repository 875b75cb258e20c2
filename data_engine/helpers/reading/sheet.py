"""One sheet's cells, with none changed or lost.

fastexcel converts a whole column to one type, and each load parses the sheet again. A tidy sheet takes one
strict load. Any other is loaded as text, then again for the exact numbers and durations that text lacks.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import fastexcel
import polars as pl

from data_engine.helpers.reading.header import SEARCHED_ROWS, find_header, is_label
from data_engine.helpers.reading.table import Column, Place, Table, listed

_REPEAT = "\x1f"
_ERROR_KIND = re.compile(r"got 'Error\((\w+)\)'$")
_ERROR_TEXTS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
}
_PRINTED_NUMBER = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]*[1-9])?$"
_PRINTED_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:"
_PRINTED_DURATION = r"^(?:1899|1900|1904-01)-[-0-9]+ [0-9]{2}:"
# The only printed numbers that would mean something else if they were typed as text.
_DOUBTFUL_NUMBER = r"^-?[0-9]{1,3}\.[0-9]{3}$|^-?[0-9]{16}"


@dataclass(frozen=True, slots=True)
class _Load:
    """Columns by their position on the sheet, and the (row, position) of cells that did not convert."""

    values: dict[int, pl.Series]
    headers: dict[int, str]
    error_cells: dict[tuple[int, int], str]
    unconverted: set[int]
    first_position: int


@dataclass(frozen=True, slots=True)
class Sheet:
    reader: fastexcel.ExcelReader
    name: str
    place: Place

    def read(self, header_row: int | None, expected: Collection[str]) -> Table:
        return self._read_tidy(header_row, expected) or self._read_untidy(header_row, expected)

    def _read_tidy(self, header_row: int | None, expected: Collection[str]) -> Table | None:
        row = header_row or 1
        try:
            load = self._load(header_row=row - 1, dtype_coercion="strict")
        except (fastexcel.UnsupportedColumnTypeCombinationError, fastexcel.InvalidParametersError):
            return None
        headers = [header.strip() for header in load.headers.values()]
        named = headers and all(header and is_label(header) for header in headers)
        if not named or load.unconverted or load.error_cells or load.values.keys() != load.headers.keys():
            return None
        # A full row of labels is the header, unless it is narrow or near a gap, as a title is.
        first = next(iter(load.values.values()))
        if header_row is None and (len(headers) <= 2 or None in first.head(3).to_list()):
            top = [values.head(SEARCHED_ROWS - 1).to_list() for values in load.values.values()]
            rows = [[None if cell is None else str(cell) for cell in r] for r in zip(*top, strict=True)]
            if find_header([headers, *rows], expected, self.place) != 1:
                return None
        columns = [Column(load.headers[at], at, values) for at, values in load.values.items()]
        return Table(self.place, row + 1, columns)

    def _read_untidy(self, header_row: int | None, expected: Collection[str]) -> Table:
        load = self._load(header_row=None, dtypes="string")
        if not load.values:
            raise self.place.error(
                f"the sheet is empty. The sheets are {listed(self.reader.sheet_names)}",
                "Check the file, or pass another as sheet",
            )
        texts = _with_error_cells(load)
        if header_row is None:
            top = zip(*(text.head(SEARCHED_ROWS) for text in texts.values()), strict=True)
            header_row = find_header(list(top), expected, self.place)
        headers = {at: next(iter(text.slice(header_row - 1, 1)), None) for at, text in texts.items()}
        if not any(headers.values()):
            raise self.place.at(header_row).error("the row is empty", "Pass the header's row as header_row")
        texts = {at: text.slice(header_row) for at, text in texts.items()}
        exact = self._exact_values(texts, header_row, load)
        columns = []
        for at, text in texts.items():
            header, values = headers[at], exact.get(at)
            header = header and header.removesuffix(" 00:00:00")
            if values is None:
                columns.append(Column(header, at, text))
            elif values.dtype == pl.Float64 and values.count() < text.count():
                columns.append(Column(header, at, text, numbers=values))
            elif values.count() >= text.count():
                columns.append(Column(header, at, values))
            else:
                columns.append(Column(header, at, _clock_text(values).fill_null(text)))
        return Table(self.place, header_row + 1, columns)

    def _exact_values(
        self, texts: dict[int, pl.Series], header_row: int, load: _Load
    ) -> dict[int, pl.Series]:
        """Real numbers, which text rounds to nine places, and durations, which it shows as dates."""
        printed = {at: text.str.contains(_PRINTED_NUMBER) for at, text in texts.items()}
        dtypes: dict[int, str] = {at: "float" for at in texts if printed[at].any()}
        for at, text in texts.items():
            early = text.str.contains(_PRINTED_DURATION).sum()
            if at in load.unconverted or (early and early == text.str.contains(_PRINTED_DATE).sum()):
                dtypes[at] = "duration"
        exact = self._load_as(dtypes, header_row, load)
        doubtful = [at for at in exact if texts[at].str.contains(_DOUBTFUL_NUMBER).any()]
        # Text converts to a float, but never to a boolean.
        real = self._load_as(dict.fromkeys(doubtful, "boolean"), header_row, load)
        for at in exact:
            if dtypes[at] == "float":
                keep = printed[at].fill_null(False)
                if at in doubtful:
                    keep &= real[at].is_not_null() if at in real else pl.Series([False])
                exact[at] = exact[at].set(~keep, None)
        return exact

    def _load_as(self, dtypes: dict[int, str], header_row: int, text: _Load) -> dict[int, pl.Series]:
        if not dtypes:
            return {}
        by_index = {at - text.first_position: dtype for at, dtype in dtypes.items()}
        sheet = self.reader.load_sheet(
            self.name,
            header_row=None,
            skip_rows=0,
            use_columns=lambda column: column.absolute_index in dtypes,
            dtypes=by_index,  # type: ignore[arg-type]
        )
        frame = sheet.to_polars().slice(header_row)
        return {info.absolute_index: frame[info.name] for info in sheet.selected_columns}

    def _load(self, **options: Any) -> _Load:
        sheet = self.reader.load_sheet(
            self.name, skip_rows=0, schema_sample_rows=None, duplicate_column_separator=_REPEAT, **options
        )
        infos = sheet.selected_columns
        if not infos:
            return _Load({}, {}, {}, set(), 0)
        batch, errors = sheet.to_arrow_with_errors()
        del sheet
        error_cells, unconverted = {}, set()
        for error in errors.errors if errors else ():
            row, index = error.offset_position
            at = infos[index].absolute_index
            if kind := _ERROR_KIND.search(error.detail):
                error_cells[row, at] = _ERROR_TEXTS.get(kind[1], "#VALUE!")
            else:
                unconverted.add(at)
        headers = {
            info.absolute_index: info.name.partition(_REPEAT)[0]
            for info in infos
            if info.column_name_from == "looked_up"
        }
        wanted = headers.keys() | unconverted | {at for _, at in error_cells}
        values = {
            info.absolute_index: pl.Series("", array)
            for info, array in zip(infos, batch.columns, strict=True)
            if info.absolute_index in wanted or array.null_count < len(array)
        }
        return _Load(values, headers, error_cells, unconverted, infos[0].absolute_index)


def _with_error_cells(load: _Load) -> dict[int, pl.Series]:
    """Error cells as the text that Excel shows, which is also how they reach a CSV file."""
    by_column: dict[int, dict[int, str]] = {}
    for (row, at), text in load.error_cells.items():
        by_column.setdefault(at, {})[row] = text
    return load.values | {
        at: load.values[at].scatter(list(cells), list(cells.values())) for at, cells in by_column.items()
    }


def _clock_text(durations: pl.Series) -> pl.Series:
    """Durations as `36:00:00`, for a column that also holds text."""
    seconds = durations.abs().dt.total_seconds()
    parts = (seconds // 3600, seconds // 60 % 60, seconds % 60)
    sign = pl.when(durations.dt.total_seconds() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    clock = pl.concat_str([pl.lit(part.cast(pl.String).str.zfill(2)) for part in parts], separator=":")
    return pl.select(sign + clock).to_series()
