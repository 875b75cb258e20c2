"""Read from an xlsx file's XML what the parser does not report, such as formulas, formats and names."""

import io
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from xml.etree import ElementTree
from zipfile import ZipFile

import polars as pl

from data_engine.reading.addresses import Area, parse_area, row_and_position
from data_engine.reading.formats import limits
from data_engine.reading.table import Merge

TOP_BYTES = 1 << 18
COLUMNAR_FROM = 1 << 17

_CHUNK, _CHUNKS_IN_A_QUERY = 1 << 19, 8
_OVERLAP = 1 << 13
_FORMULA = r'<c r="[A-Z]+[0-9]+"(?: s="[0-9]+")?(?: t="n")?><f[^>]*(?:/>|>[^<]*</f>)'
_FORMULA_TAG = re.compile("f(?<=<f)[ >/]")
_NO_RESULT = r"(?:<v ?/>|<v></v>)?</c>"
_FIRST_ROW = re.compile(r'<dimension ref="A1:([A-Z]+[0-9]+)".*?<row r="1"(.*?)</row>', re.DOTALL)
_TEXT_CELL = re.compile(' t="(?:s|inlineStr)"')
_SHORTEST_CELL = 20
_END_OF_STRING = re.compile(rb"</(?:\w+:)?si\s*>|<(?:\w+:)?si\s*/>")
_SHARED_STRING = r"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>[0-9]{1,9}"""
_HIDDEN_ROW = re.compile(r'[<:]row( [^>]*hidden="(?:1|true)"[^>]*)>')
_CELL = re.compile(r"[<:]c( [^>]*)>(?:<v>([0-9]+)</v>)?")
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')
_MERGE = re.compile(r'mergeCell ref="([A-Z]+[0-9]+):([A-Z]+[0-9]+)"')
_BUILT_IN_FORMATS = {"14": "d/m/y", "15": "d-m-y", "22": "d/m/y h:m"} | dict.fromkeys(
    ("18", "19", "20", "21", "45", "47"), "h:m"
)


@dataclass
class SheetScan:
    fits: bool = True
    """Whether the sheet is surely within the limit on cells."""
    merges: set[Merge] = field(default_factory=set)
    uncalculated: list[str] = field(default_factory=list)
    """The cells whose formula has no saved result."""


class Xlsx:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._parts = parts = {part.lower(): part for part in archive.namelist()}
        self._strings = self._style_xml = b""
        for key, part in parts.items():
            # The parser would unpack these parts whatever size they claim. Read them here first, where
            # a part that is larger than it claims fails its checksum.
            if posixpath.basename(key) in ("sharedstrings.xml", "styles.xml", ".rels"):
                with archive.open(part) as stream:
                    content = b"".join(iter(lambda: stream.read(_CHUNK), b""))
                if key.endswith("sharedstrings.xml"):
                    self._strings = content
                elif key == "xl/styles.xml":
                    self._style_xml = content
        self._longest_string = max(map(len, self._strings.split(b"</si>")))
        targets = {
            link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lstrip("/").lower()
            for link in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            if not link.get("Type", "").endswith("chartsheet")
        }
        self._book = book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        self.visible: dict[str, bool] = {}
        self._sheet_parts: dict[str, str] = {}
        for entry in book.iterfind(".//{*}sheet"):
            link_id = next((value for key, value in entry.items() if key.endswith("}id")), None)
            if targets.get(link_id) in parts:
                self.visible[entry.get("name", "")] = entry.get("state", "visible") == "visible"
                self._sheet_parts[entry.get("name", "")] = parts[targets[link_id]]
        flags = {name: value in ("1", "true") for element in book for name, value in element.items()}
        self.is_1904 = flags.get("date1904", False)
        self._awaits_calculation = flags.get("fullCalcOnLoad", False)

    def size(self, sheet: str) -> int:
        return self._archive.getinfo(self._sheet_parts[sheet]).file_size

    def named_areas(self) -> Iterator[tuple[str, Area]]:
        """The defined names and the tables. A table's own row of totals is no part of it."""
        for entry in self._book.iterfind(".//{*}definedName"):
            if (area := parse_area(entry.text or "")) and area.sheet in self.visible:
                yield entry.get("name", ""), area
        for sheet, part in self._sheet_parts.items():
            folder, name = posixpath.split(part)
            for link in self._xml(f"{folder}/_rels/{name}.rels"):
                if link.get("Type", "").endswith("/table"):
                    table = self._xml(posixpath.join(folder, link.get("Target", "")))
                    if (area := parse_area(table.get("ref", ""))) and area.bottom:
                        bottom = area.bottom - int(table.get("totalsRowCount", 0))
                        area = area._replace(bottom=bottom, has_header=table.get("headerRowCount") != "0")
                        yield table.get("displayName", ""), area._replace(sheet=sheet)

    def text_length(self, sheet: str) -> int:
        """How much shared text the sheet's cells hold, or 0 if that is surely within the limit."""
        if self._longest_string * self.size(sheet) // _SHORTEST_CELL <= limits.ALWAYS_ALLOWED_TEXT:
            return 0
        lengths = list(map(len, _END_OF_STRING.split(self._strings)))
        total = 0
        for chunk in self._chunks(sheet, overlap=0):
            cells = pl.Series([chunk]).str.extract_all(_SHARED_STRING).item()
            indexes = cells.str.extract("([0-9]+)$").cast(pl.Int64).clip(0, len(lengths) - 1)
            total += sum(map(lengths.__getitem__, indexes.to_list()))
        return total

    def hidden_rows(self, sheet: str) -> set[int]:
        tags = (tag for chunk in self._chunks(sheet) for tag in _HIDDEN_ROW.findall(chunk))
        return {int(number) for tag in tags for number in re.findall(r' r="([0-9]+)"', tag)}

    def struck_cells(self, sheet: str) -> Iterator[tuple[int, int]]:
        """The cells that are struck through by their style, or in every run of their text."""
        styles, texts = set(), set()
        if b"strike" in self._style_xml:
            fonts = {str(at) for at, one in enumerate(self._styles.iterfind("{*}fonts/*")) if _is_struck(one)}
            formats = enumerate(self._styles.iterfind("{*}cellXfs/*"))
            styles = {str(at) for at, one in formats if one.get("fontId") in fonts}
        if b"<strike" in self._strings:
            runs = (text.findall("{*}r") for text in ElementTree.fromstring(self._strings))
            texts = {str(at) for at, own in enumerate(runs) if own and all(map(_is_struck, own))}
        for chunk in self._chunks(sheet) if styles or texts else ():
            for tag, value in _CELL.findall(chunk):
                cell = dict(_ATTRIBUTE.findall(tag))
                is_struck = cell.get("s", "0") in styles or (cell.get("t") == "s" and value in texts)
                if is_struck and "r" in cell:
                    yield row_and_position(cell["r"])

    def _xml(self, part: str) -> ElementTree.Element:
        name = self._parts.get(posixpath.normpath(part).lstrip("/").lower())
        return ElementTree.fromstring(self._archive.read(name) if name else "<none/>")

    @cached_property
    def _styles(self) -> ElementTree.Element:
        return ElementTree.fromstring(self._style_xml or "<none/>")

    def may_load_columnar(self, sheet: str) -> bool:
        """Whether the sheet is large, and its first row is text from edge to edge."""
        if self.size(sheet) < COLUMNAR_FROM:
            return False
        with self._archive.open(self._sheet_parts[sheet]) as part:
            start = _FIRST_ROW.search(part.read(_OVERLAP).decode("latin-1"))
        return bool(start and len(_TEXT_CELL.findall(start[2])) == row_and_position(start[1])[1] + 1)

    def scan(self, sheet: str, allowed_cells: int) -> SheetScan:
        """Go through the sheet's XML once, before it is loaded.

        The sheet's dimension tag may be wrong, so the address of every cell is checked against the limit.
        """
        scan, outside = SheetScan(), ""
        zeros: list[str] = []
        calculated_columns: set[str] = set()
        waiting = self._chunks(sheet)
        while chunks := list(islice(waiting, _CHUNKS_IN_A_QUERY)):
            outside = outside or limits.outside_box(chunks[0], allowed_cells)
            scan.fits = scan.fits and not pl.Series(chunks).str.contains(outside).any()
            for chunk in chunks:
                scan.merges.update(_merge(*ends) for ends in _MERGE.findall(chunk, chunk.rfind("row>") + 1))
            for xml in (pl.Series([chunk]) for chunk in chunks if _has_formula(chunk)):
                scan.uncalculated += _references(xml, _FORMULA + _NO_RESULT).to_list()
                if self._awaits_calculation:
                    zeros += _references(xml, _FORMULA + "<v>0</v>").to_list()
                    others = _references(xml, _FORMULA + "<v>(?:[^0<]|0[^<])")
                    calculated_columns.update(others.str.strip_chars_end("0123456789").unique())
        # A program that cannot calculate stores 0 for each formula, and asks Excel to recalculate. So zeros
        # are real results only in a column where some formula has another result.
        scan.uncalculated += [cell for cell in zeros if cell.rstrip("0123456789") not in calculated_columns]
        return scan

    def formatted_numbers(
        self, sheet: str, wanted: Callable[[str], object], value: str
    ) -> Iterator[tuple[tuple[int, int], float, str]]:
        """The numbers whose format is a wanted one and whose text matches `value`, each with its format."""
        if not (styles := [str(style) for style, code in enumerate(self._formats) if wanted(code)]):
            return
        pattern = re.compile(
            rf'<c r="([A-Z]+[0-9]+)" s="({"|".join(styles)})"(?: t="n")?>'
            rf"(?:<f[^>]*(?:/>|>[^<]*</f>))?<v>({value})</v>"
        )
        for chunk in self._chunks(sheet):
            for cell, style, number in pattern.findall(chunk):
                yield row_and_position(cell), float(number), self._formats[int(style)]

    @cached_property
    def _formats(self) -> list[str]:
        """Each style's number format for positive numbers, without its colours and its locale."""
        styles = self._styles
        custom = {one.get("numFmtId"): one.get("formatCode", "") for one in styles.iterfind("{*}numFmts/*")}
        ids = (style.get("numFmtId", "") for style in styles.iterfind("{*}cellXfs/*"))
        codes = (custom.get(one) or _BUILT_IN_FORMATS.get(one, "") for one in ids)
        return [re.sub(r"\[[^\]]{3,}\]", "", code).partition(";")[0] for code in codes]

    def first_rows_only(self, sheets: Collection[str]) -> bytes:
        """Copy the workbook with only the first rows of those sheets, as the parser loads a sheet whole."""
        wanted, buffer = {self._sheet_parts[sheet] for sheet in sheets}, io.BytesIO()
        with ZipFile(buffer, "w") as copy:
            for key, part in self._parts.items():
                if part in wanted:
                    with self._archive.open(part) as stream:
                        copy.writestr(part, _closed(stream.read(TOP_BYTES)))
                elif posixpath.dirname(key) in ("", "_rels", "xl", "xl/_rels") and "calcchain" not in key:
                    copy.writestr(part, self._archive.read(part))
        return buffer.getvalue()

    def _chunks(self, sheet: str, overlap: int = _OVERLAP) -> Iterator[str]:
        """The sheet's XML in pieces that overlap, so that no tag is missed at a cut."""
        tail = b""
        with self._archive.open(self._sheet_parts[sheet]) as part:
            while chunk := part.read(_CHUNK):
                yield (tail + chunk).decode("latin-1")
                tail = chunk[len(chunk) - min(overlap, len(chunk)) :]


def _is_struck(element: ElementTree.Element) -> bool:
    return any(one.get("val") not in ("0", "false") for one in element.iterfind(".//{*}strike"))


def _has_formula(xml: str) -> bool:
    """Cells with no formula seldom hold an "f", and a search for one letter is far quicker than for a tag."""
    letter = xml.find("f", xml.find("<c "), xml.rfind("</c>"))
    return letter > 0 and bool(_FORMULA_TAG.search(xml, letter))


def _references(xml: pl.Series, pattern: str) -> pl.Series:
    cells: pl.Series = xml.str.extract_all(pattern).item()
    return cells.str.extract('"([^"]+)"')


def _merge(first: str, last: str) -> Merge:
    (top, left), (bottom, right) = row_and_position(first), row_and_position(last)
    return Merge(range(top, bottom + 1), range(left, right + 1))


def _closed(start: bytes) -> bytes:
    """The start of a sheet's XML, cut after its last whole row."""
    if len(start) < TOP_BYTES or not (ends := list(re.finditer(rb"</(\w+:)?row>", start))):
        return start
    prefix = ends[-1][1] or b""
    return start[: ends[-1].end()] + b"</%bsheetData></%bworksheet>" % (prefix, prefix)
