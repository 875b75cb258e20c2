"""CSV and TSV files, as columns of text."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby, islice

import polars as pl

from data_engine.helpers.reading.header import SEARCHED_ROWS, find_header, holds_names, is_label
from data_engine.helpers.reading.table import Column, Place, Table

# The comma is last so that it loses ties: it also turns up inside numbers and sentences.
_SEPARATORS = "\t;|,"
_ONE_COLUMN = "\x1f"


def read_delimited(
    data: bytes, place: Place, *, header_row: int | None, expected: Collection[str], encoding: str
) -> Table:
    text = _decode(data, encoding, place)
    lines = io.StringIO(text, newline="")
    skipped = header_row - 1 if header_row else 0
    top = list(islice(lines, skipped, skipped + 2 * SEARCHED_ROWS))
    separator = _separator(top)
    if _may_be_phrases(top, separator):
        if header_row is None and not expected:
            raise place.at(1).error(
                f'this could be a title, or the header of one column whose values hold "{separator} "',
                "Pass header_row=2 for the first, or header_row=1 for the second",
            )
        if header_row or holds_names(top[0].strip('"\r\n').split(separator), expected):
            separator = _ONE_COLUMN
    lines.seek(0)
    if header_row is None:
        header_row = find_header(list(islice(_rows(lines, separator, place), SEARCHED_ROWS)), expected, place)
        lines.seek(0)
    first_line = next(islice(lines, header_row - 1, None), "")
    padded = first_line.count(separator) == first_line.count(f"{separator} ") > 0
    lines.seek(0)
    rows = _rows(lines, separator, place, padded=padded)
    header = next(islice(rows, header_row - 1, None), [])
    if not any(cell.strip() for cell in header):
        raise place.at(header_row).error("the row is empty", "Pass the header's row as header_row")
    body = text[lines.tell() :]
    if _is_regular(body, separator, len(header)):
        schema = {str(position): pl.String for position in range(len(header))}
        frame = pl.read_csv(body.encode(), has_header=False, separator=separator, schema=schema)
    else:
        frame = _read_irregular(rows, len(header), place, header_row, ended=text.endswith(("\n", "\r")))
    columns = [Column(name, position, frame.to_series(position)) for position, name in enumerate(header)]
    return Table(place, header_row + 1, columns, separator)


def _decode(data: bytes, encoding: str, place: Place) -> str:
    advice = 'Save it as "CSV UTF-8", or pass its encoding, such as encoding="cp1252" or encoding="utf-16"'
    problem = f"the file is not {encoding.upper().removesuffix('-SIG')} text"
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise place.error(f"{problem} ({error})", advice) from error
    if "\0" in text:
        raise place.error(f"{problem} (it holds zero bytes)", advice)
    return text


def _separator(lines: list[str]) -> str:
    """The separator that gives the longest block of even rows.

    The sniffers of DuckDB and the standard library take decimal commas for separators, or give up at a title.
    """
    return max(_ONE_COLUMN + _SEPARATORS, key=lambda separator: _evenness(lines, separator))


def _may_be_phrases(lines: list[str], separator: str) -> bool:
    """Like `name` above `Smith, John`: one cell, then only text with a space after each separator."""
    if len(lines) < 2 or separator in lines[0] or not lines[0].strip() or not lines[1].strip():
        return False
    body = "".join(lines[1:])
    cells = [cell.strip() for line in lines[1:] for cell in line.split(separator)]
    return body.count(separator) == body.count(f"{separator} ") > 0 and all(map(is_label, cells))


def _evenness(lines: list[str], separator: str) -> int:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The rows so far still count, and the real read reports what is wrong.
        rows.extend(csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True))
    start = next((index for index, row in enumerate(rows) if len(row) > 1), None)
    if start is None:
        return 0
    split = [row for row in rows if len(row) > 1]
    widths = [len(row) for row in rows[start:] if row]
    # A one-column file splits too: at its decimal commas, or where a few values hold the separator.
    if start and rows[start - 1]:
        labelled = any(is_label(cell) for row in split for cell in row)
        if not labelled or len(split) < max(2, len(widths) / 2):
            return 0
    even = max(len(list(block)) for width, block in groupby(widths) if width > 1)
    unbroken = max(len(list(block)) for is_split, block in groupby(w > 1 for w in widths) if is_split)
    return even + unbroken


def _rows(lines: io.StringIO, separator: str, place: Place, *, padded: bool = True) -> Iterator[list[str]]:
    done = 0
    try:
        for row in csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=padded):
            yield row
            done += 1
    except csv.Error as error:
        raise place.at(done + 1).error(
            f"a quoted value does not end properly, or the file is truncated ({error})",
            "Close the quote, double any quote inside it, or export the file again",
        ) from error


def _is_regular(body: str, separator: str, width: int) -> bool:
    """Whether Polars, which is far faster than `csv` but lenient in other ways, would read the same cells."""
    sep = f"\\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"]|"")*"|[^" \r\n{sep}][^"\r\n{sep}]*|)'
    row = f"{cell}(?:{sep}{cell}){{{width - 1}}}"
    pattern = rf"\A{row}(?:\r?\n{row})*(?:\r?\n)?\z"
    return len(body) > 20_000 and 1 < width <= 200 and pl.Series([body]).str.contains(pattern).item()


def _read_irregular(
    rows: Iterator[list[str]], width: int, place: Place, header_row: int, *, ended: bool
) -> pl.DataFrame:
    cells = []
    length = previous = width
    for number, row in enumerate(rows, header_row + 1):
        previous, length = length, len(row)
        if length > width and any(cell.strip() for cell in row[width:]):
            raise place.at(number).error(
                f"the row has {length} values, but the header has {width}",
                "Put quotes round values that hold the separator, or name every column",
            )
        cells.append(row if length == width else (row + [""] * width)[:width])
    if length < width == previous and not ended:
        raise place.at(header_row + len(cells)).error(
            f"the file stops after {length} of {width} values, so it seems truncated",
            "Export it again, or end the last line if it is complete",
        )
    return pl.DataFrame(cells, schema={str(position): pl.String for position in range(width)}, orient="row")
