"""The sender's workbook: a sheet of problems, and then their own rows with the bad cells marked.

Every cell is written as text, so nothing that a sender typed becomes a formula or a link.
"""

import io
import re
from collections.abc import Sequence
from itertools import count
from typing import Any

import xlsxwriter  # type: ignore[import-untyped]

from data_engine.reading.addresses import letters
from data_engine.reading.formats import PROBLEMS_SHEET
from data_engine.runtime.feedback.problems import MOST_PROBLEMS, OwnFile, OwnSheet, Problem

_WIDTHS = {"Sheet": 16, "Cell": 9, "Column": 18, "Value": 22, "What is wrong": 42, "What is expected": 28}
_HEADER_ROW = 4
_LONGEST_VALUE = 300
_LINE = {"valign": "top", "bottom": 1, "bottom_color": "#D9D9D9"}
_STYLES: dict[str, dict[str, object]] = {
    "title": {"bold": True, "font_size": 14},
    "header": {"bold": True, "bg_color": "#1F3864", "font_color": "white"},
    "listed": {"text_wrap": True, **_LINE},
    "link": {"font_color": "#0563C1", "underline": 1, **_LINE},
    "plain": {},
    "marked": {"bg_color": "#FFC7CE", "font_color": "#9C0006", "bold": True, "border": 1},
}


def workbook_of(name: str, outcome: str, problems: Sequence[Problem], own: OwnFile) -> bytes:
    """`outcome` is a sentence on what became of the file `name`."""
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        styles = {style: book.add_format({"num_format": "@", **look}) for style, look in _STYLES.items()}
        listing, titles = _add_sheet(book, PROBLEMS_SHEET), dict[tuple[str, str], str]()
        for place, sheet in own.sheets.items():
            page = _add_sheet(book, " ".join(filter(None, place)) or "Your rows")
            _copy(page, sheet, [one for one in problems if (one.member, one.sheet) == place], styles)
            titles[place] = page.name
        listing.write_string(0, 0, f"Problems in {name}", styles["title"])
        listing.write_string(1, 0, f"{outcome} Please correct your own file, and send the whole of it again.")
        listing.write_string(2, 0, _about_the_rest(problems, own))
        _list(listing, problems, titles, styles)
    return file.getvalue()


def _about_the_rest(problems: Sequence[Problem], own: OwnFile) -> str:
    parts = ["There may be more problems than are listed here."] if len(problems) >= MOST_PROBLEMS else []
    if own.sheets:
        are_whole = all(sheet.is_whole for sheet in own.sheets.values())
        marks = ", with these cells in red" if any(one.row for one in problems) else ""
        parts.append(f"A copy of your {'' if are_whole else 'first '}rows follows this sheet{marks}.")
    elif own.may_be_locked and any(one.row for one in problems):
        parts.append("Your file is locked, so its values are not shown here.")
    return " ".join(parts)


def _add_sheet(book: Any, wanted: str) -> Any:
    """Add a sheet under a name that Excel allows, and that no other has."""
    title = re.sub(r"[\[\]:*?/\\'\0-\x1f]", " ", wanted)[:31].strip() or "Sheet"
    taken = {"history", *(sheet.name.casefold() for sheet in book.worksheets())}
    numbered = (f"{title[:25]} ({number})" if number > 1 else title for number in count(1))
    page = book.add_worksheet(next(one for one in numbered if one.casefold() not in taken))
    page.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    page.set_landscape()
    page.fit_to_pages(1, 0)
    return page


def _list(
    page: Any, problems: Sequence[Problem], titles: dict[tuple[str, str], str], styles: dict[str, Any]
) -> None:
    page.hide_gridlines(2)
    page.freeze_panes(_HEADER_ROW + 1, 0)
    for at, (header, width) in enumerate(_WIDTHS.items()):
        page.set_column(at, at, width)
        page.write_string(_HEADER_ROW, at, header, styles["header"])
    for line, one in enumerate(problems, _HEADER_ROW + 1):
        cells = [f"{letters(at)}{one.row}" for at in one.positions]
        where = ", ".join(cells) or (f"Row {one.row}" if one.row else "")
        value = one.value if len(one.value) <= _LONGEST_VALUE else f"{one.value[:_LONGEST_VALUE]}..."
        sheet = ", ".join(filter(None, [one.member, one.sheet]))
        sentences = (text[:1].upper() + text[1:] for text in (one.what, one.expected))
        for at, text in enumerate([sheet, where, one.column, value, *sentences]):
            _write(page, line, at, text, styles["listed"])
        if cells:
            target = f"internal:'{titles[one.member, one.sheet]}'!{cells[0]}"
            page.write_url(line, 1, target, styles["link"], where)


def _copy(page: Any, sheet: OwnSheet, problems: Sequence[Problem], styles: dict[str, Any]) -> None:
    """Each cell stays where it was. A problem with no one cell marks its whole row."""
    shown = ((one.row, one.positions) for one in problems if one.row and one.row <= len(sheet.rows))
    marked = {(row, at) for row, positions in shown for at in positions or sheet.rows[row - 1]}
    widths: dict[int, int] = {}
    for number, row in enumerate(sheet.rows, 1):
        for at, text in row.items():
            _write(page, number - 1, at, text, styles["plain"])
            widths[at] = max(widths.get(at, 8), len(text) if len(row) > 1 else 0)  # A title may run over.
    for number, at in marked:
        _write(page, number - 1, at, sheet.rows[number - 1].get(at, ""), styles["marked"])
    for at, width in widths.items():
        page.set_column(at, at, min(width, 40) + 2)


def _write(page: Any, row: int, column: int, text: str, style: Any) -> None:
    # XlsxWriter takes a text of this form for markup of its own, and would not escape it.
    is_like_markup = text.startswith("<r>") and text.endswith("</r>")
    page.write_string(row, column, f"{text} " if is_like_markup else text, style)
