"""Read CSV and other delimited text as columns of text.

The file is read in blocks, so that it is never in memory whole. A block is regular if each line has as many
values as the header and its quotes are in order. Polars parses those quickly, but it would hide short rows
and stray quotes, so the `csv` module parses every other block.
"""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import IO, AnyStr, TextIO, TypeVar

import polars as pl

from data_engine.reading.addresses import Area
from data_engine.reading.formats import limits
from data_engine.reading.formats.separator import find_separator
from data_engine.reading.messages import PlaceInFile
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import SEARCHED_ROWS, Grid, RawTable, Row, as_row, row_numbers
from data_engine.reading.values.cells import Cells

BLOCK = 4 << 20
LONGEST_VALUE = 1 << 24

_Result = TypeVar("_Result")
_MOST_THREADS = 8
_WIDEST_PATTERN = 200
_WORTH_POLARS = 1 << 16
_SPECIAL_STARTS = (codecs.BOM_UTF8, b"x^")
_EVERY_BYTE = bytes(range(256))
_LONE_RETURN = re.compile(rb"\r(?!\n)")


class DelimitedText(Grid):
    def __init__(self, stream: TextIO, place: PlaceInFile, options: ReadOptions) -> None:
        # The whole process shares this limit, so never lower it.
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_VALUE))
        self.place, self._stream, self._options = place, stream, options
        skipped = (options.header_row or options.area or (1,))[0] - 1
        self._lines = lines = list(islice(stream, skipped + 2 * SEARCHED_ROWS))
        if "\0" in (start := "".join(lines)):
            raise UnicodeError("zero bytes")
        if re.match(r"\s*<(?:html|!doctype|table|\?xml|meta|head)", start, re.IGNORECASE):
            raise place.error(
                "the file is a web page (HTML) or XML, and not a workbook or CSV",
                "Open it in Excel and save it as xlsx, or export it as CSV",
            )
        unquoted = [line for line in lines if len(line) > limits.MAX_COLUMNS and '"' not in line]
        limits.check_columns(max((line.count(one) for line in unquoted for one in ",;\t|"), default=0), place)
        self._sep_line = re.match(r'"?sep=([ !#-~\t])[^\w\r\n]*[\r\n]', start, re.IGNORECASE)
        sample = lines[skipped : options.area and options.area.bottom]
        self.separator = options.separator or (
            self._sep_line[1] if self._sep_line else find_separator(sample, options, place)
        )
        self._top: list[list[str]] = []
        self._values = self._padding = 0

    def top(self, height: int) -> list[Row]:
        rows = [
            as_row(map(_unwrapped, row) if '="' in "".join(row) else row) for row in self._first_rows(height)
        ]
        return [{}, *rows[1:]] if self._sep_line and rows else rows

    def value(self, row: int, position: int) -> str | None:
        rows = self.top(row)
        return rows[-1].get(position) if len(rows) == row else None

    def _first_rows(self, height: int) -> list[list[str]]:
        if len(self._top) < height:
            self._stream.seek(0)
            rows = self._rows(self._stream, 1, padded=True, strict=not self._options.area)
            self._top = list(islice(rows, height))
            limits.check_columns(max(map(len, self._top), default=0), self.place)
        return self._top[:height]

    def below(self, header_row: int, area: Area | None) -> RawTable:
        width, frames = self.frames_below(header_row, area)
        frame = pl.concat(list(frames) or [pl.DataFrame(schema=_schema(width))], how="diagonal")
        return self.table_of(frame, header_row + 1, width, area)

    def frames_below(self, header_row: int, area: Area | None) -> tuple[int, Iterator[pl.DataFrame]]:
        """How many values the header's line has, and the cells of each block below it."""
        self._stream.seek(0)
        reader = csv.reader(self._stream, delimiter=self.separator, skipinitialspace=True)
        skipped, start = list(islice(reader, header_row)), reader.line_num
        if area and area.bottom:  # Go on to the range's last row, to learn how many lines it takes up.
            deque(islice(reader, max(area.bottom - header_row, 0)), maxlen=0)
        self._stream.seek(0)
        above = list(islice(self._stream, start))
        header_rows = self._options.header_row or (header_row,)
        width = len(self._options.names) or max(len(skipped[row - 1]) for row in header_rows)
        width = max(width, area.right + 1) if area else width
        # Some writers put a space after each separator, which is then no part of the value.
        line = next(islice(self._lines, max(header_row - 1, 0), None), "")
        padded = line.count(self.separator) == line.count(f"{self.separator} ") > 0
        if area and area.bottom:
            in_range = "".join(islice(self._stream, reader.line_num - start))
            body = _blocks(io.BytesIO(in_range.encode()), BLOCK)
        else:
            body = self._body(above)
        return width, self._frames(body, header_row + 1, width, padded=padded)

    def table_of(self, frame: pl.DataFrame, first_row: int, width: int, area: Area | None) -> RawTable:
        columns = {at: Cells(frame[str(at)]) for at in (area.positions if area else range(width))}
        rows = row_numbers(first_row, frame.height)
        table = RawTable(self.place, rows, columns, separator=self.separator, width=width)
        if "length" in frame.columns:
            table.lengths, table.surplus = frame["length"].fill_null(width), frame[str(width)]
            if area:
                # Only a value that touches the range can have been shifted out of it.
                is_shifted = ~table.surplus.str.starts_with(self.separator) & (area.right + 1 == width)
                table.surplus = table.surplus.set(~is_shifted.fill_null(False), None)
                clipped = table.lengths.clip(width if area.bottom else 0, width)
                table.lengths = table.lengths.zip_with(table.surplus.is_not_null(), clipped)
        return table

    def _body(self, above: list[str]) -> Iterator[bytes]:
        """The rest of the file, after the lines `above`, as blocks of UTF-8."""
        is_utf8 = codecs.lookup(self._stream.encoding).name.startswith("utf-8")
        if not (is_utf8 and above and above[-1].endswith("\n")):
            return (block.encode() for block in _blocks(self._stream, BLOCK))
        # Read the bytes directly. Decoding and encoding them again would add a tenth to the time.
        raw = self._stream.buffer
        raw.seek(0)
        mark = len(codecs.BOM_UTF8) if raw.read(3) == codecs.BOM_UTF8 and above[0][0] != "\ufeff" else 0
        raw.seek(mark + len("".join(above).encode()))
        return _blocks(raw, BLOCK)

    def _frames(
        self, body: Iterator[bytes], first_row: int, width: int, *, padded: bool
    ) -> Iterator[pl.DataFrame]:
        blocks = self._parsed(body, width, padded=padded)
        for block, frame in blocks:
            if frame is None:
                later = (data.decode() for data, _ in blocks)
                frame = self._read_irregular(block.decode(), later, first_row, width, padded)
            first_row += frame.height
            yield frame

    def _parsed(
        self, body: Iterator[bytes], width: int, *, padded: bool
    ) -> Iterator[tuple[bytes, pl.DataFrame | None]]:
        """Each block with its cells, or with `None` if it is not regular."""

        def parse(block: bytes) -> tuple[bytes, pl.DataFrame | None]:
            if b"\0" in block:
                raise UnicodeError("zero bytes")
            return block, None if padded else _read_regular(block, self.separator, width)

        for block, frame in _in_threads(parse, body):
            if frame is None:
                # Try smaller blocks, so that only the few irregular lines go through the `csv` module.
                yield from map(parse, _blocks(io.BytesIO(block), BLOCK // 32))
            else:
                yield block, frame

    def _read_irregular(
        self, block: str, later: Iterator[str], first_row: int, width: int, padded: bool
    ) -> pl.DataFrame:
        """Parse a block with the `csv` module, and note how many values each row has."""
        waiting = deque(io.StringIO(block, newline=""))

        def lines() -> Iterator[str]:
            # The parser asks for more only while a quoted value is open, which then runs into the next block.
            while waiting:
                yield waiting.popleft()
                if not waiting:
                    waiting.extend(io.StringIO(next(later, ""), newline=""))

        cells: list[str | None] = []
        lengths = []
        for row in self._rows(lines(), first_row, padded=padded):
            lengths.append(len(row))
            self._values += len(row) + 1
            self._padding += width
            limits.check_sparseness(self._padding, self._values, self.place)
            cells += row[:width]
            cells += [None] * (width - len(row))
            cells.append(self.separator.join(row[width:]) if any(map(str.strip, row[width:])) else None)
            if not waiting:
                break
        return _as_columns(cells, width + 1).hstack([pl.Series("length", lengths, dtype=pl.UInt32)])

    def _rows(
        self, lines: Iterable[str], first_row: int, *, padded: bool, strict: bool = True
    ) -> Iterator[list[str]]:
        number = first_row
        try:
            for row in csv.reader(lines, delimiter=self.separator, strict=strict, skipinitialspace=padded):
                yield row
                number += 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise self.place.at(number).error(
                    f"a value is longer than {LONGEST_VALUE:,} characters, or its quote is never closed",
                    "Close the quote, or save the data as Parquet or JSON",
                ) from error
            raise self.place.at(number).error(
                f"a quoted value does not end properly, or the file is truncated ({error})",
                "Close the quote, double any quote inside it, or export the file again",
            ) from error


def _unwrapped(cell: str) -> str:
    """The code in `="0042"`."""
    return cell[2:-1] if cell.startswith('="') else cell


def _blocks(stream: IO[AnyStr], size: int) -> Iterator[AnyStr]:
    """Cut the stream into blocks of about `size`, each of whole lines."""
    while block := stream.read(size) + stream.readline():
        yield block


def _in_threads(work: Callable[[bytes], _Result], blocks: Iterator[bytes]) -> Iterator[_Result]:
    """Like a thread pool's `map`, but read only a few blocks ahead, and start no thread for one block."""
    start = list(islice(blocks, 2))
    if len(start) < 2:
        yield from map(work, start)
        return
    threads = min(pl.thread_pool_size(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[_Result]] = deque()
        for block in chain(start, blocks):
            ahead.append(pool.submit(work, block))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _schema(width: int) -> dict[str, pl.DataType]:
    return {str(position): pl.String() for position in range(width)}


def _read_regular(data: bytes, separator: str, width: int) -> pl.DataFrame | None:
    """The block's cells, or `None` if the block is not regular."""
    quoted = b'"' in data
    if len(data) < _WORTH_POLARS and not quoted:
        cells = split_unquoted(data.decode(), separator, width)
        return _as_columns(cells, width) if cells else None
    # Polars would drop a byte-order mark, and unpack a block that starts as zlib's data does.
    if data.startswith(_SPECIAL_STARTS) or (quoted and not _is_well_quoted(data.decode(), separator, width)):
        return None
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=separator,
            schema=_schema(width),
            null_values="" if quoted else None,
        )
    except pl.exceptions.PolarsError:
        return None
    if quoted:
        return frame
    if b"\r" in data and _LONE_RETURN.search(data):
        return None
    # Polars refuses a long row, but pads a short one with nulls.
    if frame.to_series(-1).has_nulls() and data.count(separator.encode()) != frame.height * (width - 1):
        return None
    return frame


def split_unquoted(block: str, separator: str, width: int) -> list[str] | None:
    """The cells of successive rows, if each has `width`. For a small block, that is quicker than Polars."""
    block = (block.replace("\r\n", "\n") if "\r" in block else block).removesuffix("\n")
    # Without its values, a regular block is one line of separators over and over.
    marks = block.encode().translate(None, _EVERY_BYTE.translate(None, f"{separator}\r\n".encode())) + b"\n"
    line = f"{separator * (width - 1)}\n".encode()
    if marks != line * (len(marks) // len(line)):
        return None
    return block.replace("\n", separator).split(separator)


def _as_columns(cells: Sequence[str | None], width: int) -> pl.DataFrame:
    """Cut the cells of successive rows into columns, in which an empty cell is null."""
    columns = (cells[at::width] for at in range(width))
    with_nulls = (texts if all(texts) else [text or None for text in texts] for texts in columns)
    return pl.DataFrame([pl.Series(str(at), texts, dtype=pl.String) for at, texts in enumerate(with_nulls)])


def _is_well_quoted(block: str, separator: str, width: int) -> bool:
    """Whether every row has `width` values, and every quote opens or closes a whole value."""
    sep = f"\\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"]|"")*"|[^"\r\n{sep}]*)'
    row = f"{cell}(?:{sep}{cell}){{{width - 1}}}"
    pattern = rf"\A{row}(?:\r?\n{row})*(?:\r?\n)?\z"
    return width <= _WIDEST_PATTERN and pl.Series([block]).str.contains(pattern).item()
