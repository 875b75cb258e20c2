"""A digest of what a file holds, which stays the same when the file is saved, packed or locked again."""

import codecs
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from data_engine.errors import DataError
from data_engine.reading.formats import DATA_FILES, WORKBOOKS
from data_engine.reading.formats.archives import gunzipped, zip_members
from data_engine.reading.formats.limits import UnpackBudget
from data_engine.reading.messages import PlaceInFile


def digest_of_cells(path: Path, passwords: list[str]) -> str:
    """Of a workbook's values or a text's lines. It is empty for other files, and if they cannot be read."""
    if not path.name.lower().endswith((*DATA_FILES, ".zip")):
        return ""
    for password in passwords or [""]:
        digest, place = hashlib.sha256(), PlaceInFile(path.name)
        with suppress(DataError), path.open("rb") as stream:
            for line in _lines(stream, place, UnpackBudget(path.stat().st_size, place), password):
                digest.update(line + b"\n")
            return digest.hexdigest()[:32]
    return ""


def _lines(stream: IO[bytes], place: PlaceInFile, budget: UnpackBudget, password: str) -> Iterator[bytes]:
    name, start = place.file.lower(), stream.read(2)
    stream.seek(0)
    if name.endswith(".zip"):
        for inner, member in zip_members(stream, place, budget, password):
            yield ascii(inner.file.removeprefix(place.file)).encode()
            yield from _lines(member, inner, budget, password)
        others = (one for one in ZipFile(stream).infolist() if not one.filename.lower().endswith(DATA_FILES))
        yield ascii(sorted((one.filename, one.CRC, one.file_size) for one in others)).encode()
    elif name.endswith(".gz"):
        with gunzipped(stream, place, budget) as unpacked:
            yield from _text(unpacked)
    elif name.endswith(".parquet"):
        yield from stream
    elif name.endswith(WORKBOOKS) and start in (b"PK", b"\xd0\xcf"):
        yield from _rows(stream.read(), place, budget, password)
    else:
        yield from _text(stream)


def _text(stream: IO[bytes]) -> Iterator[bytes]:
    yield stream.readline().removeprefix(codecs.BOM_UTF8).rstrip()
    yield from filter(None, map(bytes.rstrip, stream))


def _rows(data: bytes, place: PlaceInFile, budget: UnpackBudget, password: str) -> Iterator[bytes]:
    from data_engine.reading.formats.workbook import Workbook  # A flow of CSV files never needs its parsers.

    book = Workbook(data, place, budget, password)
    for name in book.visible:
        sheet = book.sheet(name)
        rows = enumerate(sheet.top(sheet.height))
        yield from (ascii((name, number, row)).encode() for number, row in rows if row)
