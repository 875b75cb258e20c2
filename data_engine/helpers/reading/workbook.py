"""Open a workbook safely and choose its sheet."""

import io
import logging
import posixpath
import zlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import fastexcel

from data_engine.errors import DataError
from data_engine.helpers.reading import limits
from data_engine.helpers.reading.sheet import Sheet
from data_engine.helpers.reading.table import Place, Table, listed

_ZIP_DAMAGE = (BadZipFile, NotImplementedError, ValueError, zlib.error, EOFError, ElementTree.ParseError)

# It logs a warning for each empty column.
logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)


def read_workbook(
    path: Path, data: bytes, *, sheet: str | None, header_row: int | None, expected: Collection[str]
) -> Table:
    place = Place(path.name)
    try:
        reader, name, unsaved = _open(path, data, sheet, place)
    except DataError:
        raise
    except (fastexcel.FastExcelError, *_ZIP_DAMAGE) as error:
        raise limits.unreadable(place) from error
    try:
        table = Sheet(reader, name, replace(place, sheet=name)).read(header_row, expected)
    except fastexcel.FastExcelError as error:
        raise limits.unreadable(place) from error
    if unsaved and int("".join(filter(str.isdigit, unsaved))) >= table.first_row:
        raise table.place.error(
            f"the formula in {unsaved} has no saved result", "Open the file in Excel and save it again"
        )
    lone_cell = len(table.columns) == 1 and table.columns[0].values.is_empty()
    if lone_cell and sheet is None and len(reader.sheet_names) > 1:
        raise table.place.error(
            f"the sheet holds no table. The sheets are {listed(reader.sheet_names)}",
            "Pass one of them as sheet",
        )
    return table


def _open(
    path: Path, data: bytes, sheet: str | None, place: Place
) -> tuple[fastexcel.ExcelReader, str, str | None]:
    """Apply the limits. Also gives the sheet's name, and its last formula with no saved result."""
    size = len(data)
    if data.startswith(b"PK"):
        archive = ZipFile(io.BytesIO(data))
        size = limits.unpacked_size(archive, size, place)
        if {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
            name, part = _find_xlsx_sheet(archive, sheet, place)
            # Opening reads the shared strings but no sheet, so it is safe while the sheet is being checked.
            with ThreadPoolExecutor(1) as pool:
                opening = pool.submit(fastexcel.read_excel, data)
                fits, unsaved = limits.scan_sheet(archive, part, size) if part else (False, None)
            if not fits:
                limits.try_in_child(path, size, name, replace(place, sheet=name))
            return opening.result(), name, unsaved
    found = limits.try_in_child(path, size, sheet, place)
    reader = fastexcel.read_excel(data)
    return reader, found or _choose(dict.fromkeys(reader.sheet_names, True), sheet, place), None


def _find_xlsx_sheet(archive: ZipFile, sheet: str | None, place: Place) -> tuple[str, str | None]:
    """The sheet's name and its part of the archive. fastexcel tells visibility only after loading a sheet."""
    parts = {part.lower(): part for part in archive.namelist()}
    for key, part in parts.items():
        if posixpath.basename(key) in ("sharedstrings.xml", "styles.xml", ".rels"):
            limits.verify_part(archive, part)
    targets = {
        link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lstrip("/").lower()
        for link in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        if not link.get("Type", "").endswith("chartsheet")
    }
    visible, sheet_parts = {}, {}
    for entry in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link_id = next((value for key, value in entry.items() if key.endswith("}id")), None)
        if link_id in targets:
            visible[entry.get("name", "")] = entry.get("state", "visible") == "visible"
            sheet_parts[entry.get("name", "")] = parts.get(targets[link_id])
    name = _choose(visible, sheet, place)
    return name, sheet_parts[name]


def _choose(visible: dict[str, bool], wanted: str | None, place: Place) -> str:
    if wanted in visible:
        return wanted
    for name, shown in visible.items():
        if shown if wanted is None else name.strip().casefold() == wanted.strip().casefold():
            return name
    problem = "there is no visible sheet" if wanted is None else f'there is no sheet "{wanted}"'
    raise place.error(f"{problem}. The sheets are {listed(list(visible))}", "Pass one of them as sheet")
