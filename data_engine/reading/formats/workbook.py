"""Open a workbook, and load its sheets within the limits."""

import io
import json
import struct
import subprocess
import sys
import zlib
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import fastexcel
import python_calamine as calamine
from olefile.olefile import OleFileError

from data_engine.errors import DataError
from data_engine.reading.addresses import Area
from data_engine.reading.formats import binary, limits, measure_sheets
from data_engine.reading.formats.columnar import load_columnar
from data_engine.reading.formats.ods import Ods
from data_engine.reading.formats.passwords import unlocked_workbook
from data_engine.reading.formats.sheet import Sheet
from data_engine.reading.formats.xlsx import TOP_BYTES, Xlsx
from data_engine.reading.messages import PlaceInFile, ReadError, listed
from data_engine.reading.options import selects_several
from data_engine.reading.table import Merge

_DAMAGE = (
    BadZipFile,
    EOFError,
    ElementTree.ParseError,
    LookupError,
    NotImplementedError,
    OleFileError,
    OverflowError,
    ValueError,
    calamine.CalamineError,
    fastexcel.FastExcelError,
    struct.error,
    zlib.error,
)
_MANIFEST = "META-INF/manifest.xml"
_WORTH_A_THREAD = 1 << 20


class Workbook:
    def __init__(
        self, data: bytes, place: PlaceInFile, budget: limits.UnpackBudget, password: str | None = None
    ) -> None:
        data = unlocked_workbook(data, password, place) if data.startswith(b"\xd0\xcf") else data
        self.place, self._data, self._size = place, data, len(data)
        self._xlsx: Xlsx | None = None
        self._ods: Ods | None = None
        self._book: calamine.CalamineWorkbook | None = None
        self._columnar_book: fastexcel.ExcelReader | None = None
        self._called: dict[str, Sheet] = {}
        self._spans: dict[str, list[int]] = {}  # The height, width and text length of each measured sheet.
        with self._reporting_damage():
            self._archive = archive = ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
            parts = set(archive.namelist()) if archive else set()
            if archive:
                self._size = budget.spend_on(archive)
            if archive and {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= parts:
                self._xlsx = Xlsx(archive)
                self.visible = self._xlsx.visible
                return
            if archive and _MANIFEST in parts and b"encryption-data" in archive.read(_MANIFEST):
                raise place.error("a password-protected ods file cannot be read", "Save it as xlsx")
            self._measure_in_child(None)
            if archive and "content.xml" in parts:
                self._ods = Ods(archive)
            self.visible = {
                sheet.name: sheet.visible == calamine.SheetVisibleEnum.Visible
                for sheet in self._open().sheets_metadata
                if sheet.typ == calamine.SheetTypeEnum.WorkSheet
            }

    def matching(self, wanted: str) -> list[str]:
        """The sheet of that name, or the visible sheets that match the pattern, in any case."""
        if wanted in self.visible:
            return [wanted]
        pattern, is_pattern = wanted.strip().casefold(), selects_several(wanted)
        found = [
            name
            for name, is_visible in self.visible.items()
            if fnmatchcase(name.strip().casefold(), pattern) and (is_visible or not is_pattern)
        ]
        if not found:
            raise self.sheet_error(f'there is no sheet "{wanted}"')
        return found if is_pattern else found[:1]

    def sheet_error(self, problem: str, sheet: str | None = None) -> ReadError:
        problem = f"{problem}. The sheets are {listed(self.visible)}"
        return replace(self.place, sheet=sheet).error(
            problem, "", *({"sheet": name} for name in self.visible)
        )

    def areas(self, name: str) -> dict[str, Area]:
        """By sheet, where the table or the defined name is. Each sheet may define a name for itself."""
        with self._reporting_damage():
            known = list(self._xlsx.named_areas()) if self._xlsx else []
        found = {area.sheet or "": area for own, area in known if own.casefold() == name.casefold()}
        if not found:
            has = f"It has {listed(dict(known)) or 'none'}" if self._xlsx else "Only xlsx files can"
            raise self.place.error(f'the workbook has no table or range called "{name}". {has}')
        return found

    def sheet_called(self, name: str) -> Sheet:
        if name not in self._called:
            self._called[name] = self.sheet(self.matching(name)[0])
        return self._called[name]

    def sheet(self, name: str) -> Sheet:
        place, struck = replace(self.place, sheet=name), partial(self._struck_cells, name)
        with self._reporting_damage():
            if self._xlsx:
                return self._xlsx_sheet(self._xlsx, name, place)
            self._check_span(name, place)
            loaded = self._open().get_sheet_by_name(name, load_merged_cells=not self._ods)
            if self._ods:
                return Sheet(place, lambda: loaded, self._ods.merges(name), struck)
            merges = [
                Merge(range(top + 1, bottom + 2), range(left, right + 1))
                for (top, left), (bottom, right) in loaded.merged_cell_ranges
            ]
            return Sheet(place, lambda: loaded, merges, struck)

    def _struck_cells(self, name: str) -> set[tuple[int, int]]:
        with self._reporting_damage():
            if self._xlsx:
                return set(self._xlsx.struck_cells(name))
            if self._ods:
                return set(self._ods.struck_cells(name, *self._spans[name][:2]))
            index = self._open().sheet_names.index(name)
            if self._archive:
                return set(binary.struck_in_xlsb(self._archive, index))
            return set(binary.struck_in_xls(self._data, index))

    def _xlsx_sheet(self, xlsx: Xlsx, name: str, place: PlaceInFile) -> Sheet:
        def parse() -> calamine.CalamineSheet:
            with self._reporting_damage():
                return self._open().get_sheet_by_name(name, load_merged_cells=False)

        may_be_columnar = xlsx.may_load_columnar(name)
        with ThreadPoolExecutor(1) as pool:
            # Opening reads the shared strings but no sheet, so it is safe while the sheet is being checked.
            if len(self._data) >= _WORTH_A_THREAD:
                pool.submit(self._open_columnar if may_be_columnar else self._open)
            scan = xlsx.scan(name, limits.allowed_cells(self._size))
        limits.check_text(xlsx.text_length(name), self._size, place)
        if not scan.fits:
            self._check_span(name, place)
        struck = partial(self._struck_cells, name)
        columnar = load_columnar(self._open_columnar(), name) if may_be_columnar and not scan.merges else None
        return Sheet(place, parse, scan.merges, struck, xlsx, scan.uncalculated, columnar)

    def first_rows_only(self, names: Collection[str]) -> "Workbook":
        """A workbook that loads quickly, and has at least the first rows of those sheets."""
        if self._xlsx is None or sum(map(self._xlsx.size, names)) <= len(names) * TOP_BYTES:
            return self
        with self._reporting_damage():
            data = self._xlsx.first_rows_only(names)
        return Workbook(data, self.place, limits.UnpackBudget(len(data), self.place))

    def _open(self) -> calamine.CalamineWorkbook:
        self._book = self._book or calamine.CalamineWorkbook.from_filelike(io.BytesIO(self._data))
        return self._book

    def _open_columnar(self) -> fastexcel.ExcelReader:
        self._columnar_book = self._columnar_book or fastexcel.read_excel(self._data)
        return self._columnar_book

    def _check_span(self, name: str, place: PlaceInFile) -> None:
        if name not in self._spans:
            self._measure_in_child(name)
        height, width, text = self._spans[name]
        limits.check_text(text, self._size, place)
        if height * width > limits.allowed_cells(self._size):
            problem = f"the sheet spans {height:,} rows by {width:,} columns"
            raise limits.too_many_cells_error(place, self._size, problem)

    def _measure_in_child(self, name: str | None) -> None:
        """Measure one sheet, or as many as will load, in a child process that may run out of memory."""
        command = [sys.executable, "-P", measure_sheets.__file__, str(limits.CHILD_MEMORY)]
        command += [name] if name else []
        child = subprocess.run(command, input=self._data, capture_output=True, check=False)
        for line in child.stdout.splitlines():
            self._spans |= json.loads(line)
        place = replace(self.place, sheet=name)
        if not child.returncode or (name is None and child.stdout):
            return
        if child.returncode in (1, 2):
            raise RuntimeError(
                f"Could not check the size of {place}:\n{child.stderr.decode(errors='replace')}"
            )
        problem = f"the sheet does not fit in {limits.CHILD_MEMORY >> 30} GiB of memory"
        if child.returncode == measure_sheets.DAMAGED:
            if not self.place.file.lower().endswith(".ods"):
                raise limits.unreadable_error(place)
            problem = "the file is damaged, or a sheet spans too many cells"  # The parser does not say which.
        raise limits.too_many_cells_error(place, self._size, problem)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except DataError:
            raise
        except _DAMAGE as error:
            raise limits.unreadable_error(self.place) from error
