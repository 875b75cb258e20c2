"""Open a workbook safely and choose its sheet."""

import io
import logging
import posixpath
import zlib
from collections.abc import Collection
from dataclasses import replace
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import fastexcel

from data_engine.helpers.reading import limits
from data_engine.helpers.reading.sheet import Sheet
from data_engine.helpers.reading.table import Place, Table, listed

_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_DAMAGE = (fastexcel.FastExcelError, BadZipFile, zlib.error, EOFError, ElementTree.ParseError)

# It logs a warning for each empty column.
logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)


def read_workbook(
    data: bytes, place: Place, *, sheet: str | None, header_row: int | None, expected: Collection[str]
) -> Table:
    try:
        name, unsaved = _inspect(data, sheet, place)
        reader = fastexcel.read_excel(data)
        if name is None:
            name = _choose(dict.fromkeys(reader.sheet_names, True), sheet, place)
        table = Sheet(reader, name, replace(place, sheet=name)).read(header_row, expected)
    except _DAMAGE as error:
        if _ENCRYPTED in data or "password" in str(error).lower():
            raise place.error("the file is password-protected", "Save a copy with no password") from error
        raise place.error(
            "the file is truncated, damaged or not a workbook", "Open it in Excel and save it again"
        ) from error
    if unsaved and int("".join(filter(str.isdigit, unsaved))) >= table.first_row:
        raise table.place.error(
            f"the formula in {unsaved} has no saved result", "Open the file in Excel and save it again"
        )
    return table


def _inspect(data: bytes, sheet: str | None, place: Place) -> tuple[str | None, str | None]:
    """Apply the limits. Gives the sheet's name, and its last formula with no saved result."""
    if data.startswith(b"PK"):
        archive = ZipFile(io.BytesIO(data))
        limits.check_archive(archive, len(data), place)
        if {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
            return _inspect_xlsx(archive, data, sheet, place)
    return limits.try_in_child(data, sheet, place), None


def _inspect_xlsx(archive: ZipFile, data: bytes, sheet: str | None, place: Place) -> tuple[str, str | None]:
    parts = {part.lower(): part for part in archive.namelist()}
    for key, part in parts.items():
        if posixpath.basename(key) in ("sharedstrings.xml", "styles.xml", ".rels", "app.xml", "core.xml"):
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
    sheet_part = sheet_parts[name]
    fits, unsaved = limits.scan_sheet(archive, sheet_part) if sheet_part else (False, None)
    if not fits:
        limits.try_in_child(data, name, replace(place, sheet=name))
    return name, unsaved


def _choose(visible: dict[str, bool], wanted: str | None, place: Place) -> str:
    if wanted in visible:
        return wanted
    for name, shown in visible.items():
        if shown if wanted is None else name.strip().casefold() == wanted.strip().casefold():
            return name
    problem = "there is no visible sheet" if wanted is None else f'there is no sheet "{wanted}"'
    raise place.error(f"{problem}. The sheets are {listed(list(visible))}", "Pass one of them as sheet")
