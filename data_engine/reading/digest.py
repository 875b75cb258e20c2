"""A digest of what a file holds, which stays the same when the file is opened and saved again."""

import codecs
import hashlib
from collections.abc import Iterator
from pathlib import Path

from data_engine.errors import DataError
from data_engine.reading.formats import TEXTS, WORKBOOKS
from data_engine.reading.formats.opening import contents
from data_engine.reading.messages import PlaceInFile
from data_engine.reading.options import ReadOptions


def digest_of_cells(path: Path) -> str:
    """Of a workbook's values or a text's lines. It is empty for other files, and if they cannot be read."""
    if (suffix := path.suffix.lower()) not in (*TEXTS, *WORKBOOKS):
        return ""
    digest = hashlib.sha256()
    try:
        for line in _lines(path) if suffix in TEXTS else _rows(path):
            digest.update(line + b"\n")
    except DataError:
        return ""
    return digest.hexdigest()[:32]


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield file.readline().removeprefix(codecs.BOM_UTF8).rstrip()
        yield from filter(None, map(bytes.rstrip, file))


def _rows(path: Path) -> Iterator[bytes]:
    from data_engine.reading.formats.workbook import Workbook  # A flow of CSV files never needs its parsers.

    for book in contents(path, PlaceInFile(path.name), ReadOptions()):
        if not isinstance(book, Workbook):  # It is text with a workbook's ending.
            yield from _lines(path)
            continue
        for name in book.visible:
            sheet = book.sheet(name)
            rows = enumerate(sheet.top(sheet.height))
            yield from (ascii((name, number, row)).encode() for number, row in rows if row)
