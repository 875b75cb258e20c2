"""The struck-through cells of xls and xlsb files, which the parser does not report.

Both formats are lists of numbered records, which Microsoft describes in [MS-XLS] and [MS-XLSB]. A cell names
a style, a style names a font, and a font has a flag for the line.
"""

import io
import re
from collections.abc import Iterator
from struct import unpack_from
from xml.etree import ElementTree
from zipfile import ZipFile

import olefile

_STRUCK = 0x08
_XLS_END, _XLS_FONT, _XLS_SHEET, _XLS_STYLE, _XLS_NUMBERS = 0x0A, 0x31, 0x85, 0xE0, 0xBD
_XLS_CELLS = (0x06, 0xD6, 0xFD, 0x203, 0x204, 0x205, 0x27E)
_XLSB_ROW, _XLSB_FONT, _XLSB_STYLE, _XLSB_SHEET, _XLSB_CELL_STYLES = 0, 43, 47, 156, 617
_XLSB_CELLS = (*range(2, 12), 62)
_XLSB_HEAD = re.compile(rb"([\x80-\xff]?[\x00-\x7f])([\x80-\xff]{0,3}[\x00-\x7f])")


def struck_in_xls(data: bytes, sheet_index: int) -> Iterator[tuple[int, int]]:
    with olefile.OleFileIO(io.BytesIO(data)) as file:
        stream = file.openstream("Workbook" if file.exists("Workbook") else "Book").read()
    book = list(_xls_records(stream, 0))
    fonts = [body[2] & _STRUCK for kind, body in book if kind == _XLS_FONT]
    fonts.insert(4, 0)  # No font has that number.
    styles = [any(fonts) and fonts[unpack_from("<H", body)[0]] for kind, body in book if kind == _XLS_STYLE]
    starts = [unpack_from("<I", body)[0] for kind, body in book if kind == _XLS_SHEET]
    for kind, body in _xls_records(stream, starts[sheet_index]) if any(styles) else ():
        if kind in (*_XLS_CELLS, _XLS_NUMBERS):
            row, left = unpack_from("<HH", body)
            # A run of numbers has 6 bytes for each, of which the first 2 are its style.
            offsets = range(4, len(body) - 2, 6) if kind == _XLS_NUMBERS else [4]
            for at, offset in enumerate(offsets, left):
                if styles[unpack_from("<H", body, offset)[0]]:
                    yield row + 1, at


def _xls_records(stream: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    while (head := unpack_from("<HH", stream, start))[0] != _XLS_END:
        yield head[0], stream[start + 4 : start + 4 + head[1]]
        start += 4 + head[1]


def struck_in_xlsb(archive: ZipFile, sheet_index: int) -> Iterator[tuple[int, int]]:
    styles: list[int] = []
    fonts, row = [], 0
    for kind, body in _xlsb_records(archive, "styles.bin") if "xl/styles.bin" in archive.namelist() else ():
        if kind == _XLSB_FONT:
            fonts.append(body[2] & _STRUCK)
        elif kind == _XLSB_CELL_STYLES:  # The styles before this are named ones, which no cell refers to.
            styles = []
        elif kind == _XLSB_STYLE:
            styles.append(any(fonts) and fonts[unpack_from("<H", body, 4)[0]])
    if not any(styles):
        return
    sheets = [body for kind, body in _xlsb_records(archive, "workbook.bin") if kind == _XLSB_SHEET]
    entry = sheets[sheet_index]
    link_id = entry[12 : 12 + 2 * unpack_from("<I", entry, 8)[0]].decode("utf-16-le")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.bin.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for kind, body in _xlsb_records(archive, targets[link_id].removeprefix("/xl/")):
        if kind == _XLSB_ROW:
            (row,) = unpack_from("<I", body)
        elif kind in _XLSB_CELLS and styles[unpack_from("<H", body, 4)[0]]:
            yield row + 1, unpack_from("<I", body)[0]


def _xlsb_records(archive: ZipFile, part: str) -> Iterator[tuple[int, bytes]]:
    """Each record starts with its kind and its size, which are written 7 bits to a byte."""
    data, end = archive.read(f"xl/{part}"), 0
    while head := _XLSB_HEAD.match(data, end):
        kind, size = (sum((byte & 127) << 7 * at for at, byte in enumerate(one)) for one in head.groups())
        end = head.end() + size
        yield kind, data[head.end() : end]
