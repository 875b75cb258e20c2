"""Read from an ods file's XML what the parser does not report: merged and struck-through cells."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from data_engine.reading.table import Merge

_TABLE, _STYLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "style", "text")
)
_LINE = (f"{_STYLE}text-line-through-style", f"{_STYLE}text-line-through-type")
_DEFAULT_STYLE = f"{_TABLE}default-cell-style-name"


class Ods:
    def __init__(self, archive: ZipFile) -> None:
        self._content = archive.read("content.xml")
        self._styles = archive.read("styles.xml") if "styles.xml" in archive.namelist() else b"<none/>"

    def merges(self, sheet: str) -> Iterator[Merge]:
        for numbers, row in self._parts_of(sheet, "row", 1) if b"-spanned" in self._content else ():
            for positions, cell in _placed(iter(row), "column", 0):
                top, height = numbers.start, _count(cell, "rows-spanned")
                left, width = positions.start, _count(cell, "columns-spanned")
                if height * width > 1:
                    yield Merge(range(top, top + height), range(left, left + width))

    def struck_cells(self, sheet: str, height: int, width: int) -> Iterator[tuple[int, int]]:
        """The cells that are struck through by their style, or in every run of their text."""
        if not (struck := self._struck_styles()):
            return
        columns = self._parts_of(sheet, "column", 0)
        by_column = {at: one.get(_DEFAULT_STYLE) for positions, one in columns for at in positions[:width]}
        for numbers, row in self._parts_of(sheet, "row", 1):
            for positions, cell in _placed(iter(row), "column", 0):
                style = cell.get(f"{_TABLE}style-name") or row.get(_DEFAULT_STYLE)
                runs = [run for run in cell.iterfind("{*}p/*") if run.get(f"{_TEXT}style-name") in struck]
                in_every_run = runs and _text_of(runs) == _text_of(cell.findall("{*}p"))
                for at in range(positions.start, min(positions.stop, width)):
                    if in_every_run or (style or by_column.get(at)) in struck:
                        yield from product(range(numbers.start, min(numbers.stop, height + 1)), [at])

    def _struck_styles(self) -> set[str | None]:
        """Their names. A style that does not say is struck through if its parent is."""
        if b"line-through" not in self._content and b"line-through" not in self._styles:
            return set()
        is_struck: dict[str | None, bool] = {}
        for style in (*fromstring(self._styles).iter(f"{_STYLE}style"), *self._root.iter(f"{_STYLE}style")):
            own = [line for part in style for name, line in part.items() if name in _LINE]
            inherited = is_struck.get(style.get(f"{_STYLE}parent-style-name"), False)
            is_struck[style.get(f"{_STYLE}name")] = "none" not in own if own else inherited
        return {name for name in is_struck if is_struck[name]}

    @cached_property
    def _root(self) -> Element:
        return fromstring(self._content)

    def _parts_of(self, sheet: str, kind: str, first: int) -> Iterator[tuple[range, Element]]:
        for table in self._root.iter(f"{_TABLE}table"):
            if table.get(f"{_TABLE}name") == sheet:
                yield from _placed(table.iter(f"{_TABLE}table-{kind}"), kind, first)


def _placed(elements: Iterator[Element], kind: str, first: int) -> Iterator[tuple[range, Element]]:
    """Each row, column or cell with the places that it takes up, since one may stand for many repeats."""
    for element in elements:
        places = range(first, first + _count(element, f"{kind}s-repeated"))
        first = places.stop
        yield places, element


def _count(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _text_of(elements: list[Element]) -> str:
    return "".join(text for element in elements for text in element.itertext())
