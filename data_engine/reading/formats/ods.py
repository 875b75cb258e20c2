"""The merged cells of an ods file, which the parser does not report."""

from collections import defaultdict
from xml.etree import ElementTree
from zipfile import ZipFile

from data_engine.reading.table import Merge

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def merges_by_sheet(archive: ZipFile) -> dict[str, list[Merge]]:
    merges: dict[str, list[Merge]] = defaultdict(list)
    if b"-spanned" not in (content := archive.read("content.xml")):
        return merges
    for sheet in ElementTree.fromstring(content).iter(f"{_TABLE}table"):
        number = 1
        for row in sheet.iter(f"{_TABLE}table-row"):
            position = 0
            for cell in row:
                height, width = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
                if height * width > 1:
                    area = Merge(range(number, number + height), range(position, position + width))
                    merges[sheet.get(f"{_TABLE}name", "")].append(area)
                position += _count(cell, "columns-repeated")
            number += _count(row, "rows-repeated")
    return merges


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
