"""Struck-through rows in the workbooks that are not xlsx."""

import struct
import zipfile

import pytest
import xlwt
from odf import opendocument, style, table, text
from pyxlsbwriter import XlsbWriter

from data_engine.errors import DataError
from data_engine.helpers import read_file

ROWS = [("item", "jan", "feb"), ("Travel", 110, 230), ("Rent", 470, 510), ("Legal", 260, 120)]
STRUCK = {(2, 0), (2, 1), (2, 2), (3, 1)}


def write_xls(path):
    book, struck = xlwt.Workbook(), xlwt.easyxf("font: struck_out on")
    book.add_sheet("Cover").write(1, 0, "Costs", struck)
    sheet = book.add_sheet("Docs")
    for r, row in enumerate(ROWS):
        for c, value in enumerate(row):
            sheet.write(r, c, value, *[struck] * ((r, c) in STRUCK))
    book.save(path)


def write_ods(path):
    """The struck row has a cell of each kind: in a run of text, by its column's style, and by a parent style."""
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Docs")
    for name, family, line in (
        ("cut", "table-cell", "solid"),
        ("run", "text", "single"),
        ("off", "table-cell", "none"),
    ):
        book.styles.addElement(one := style.Style(name=name, family=family))
        option = "textlinethroughtype" if name == "run" else "textlinethroughstyle"
        one.addElement(style.TextProperties(**{option: line}))
    book.automaticstyles.addElement(style.Style(name="child", family="table-cell", parentstylename="cut"))
    sheet.addElement(table.TableColumn())
    sheet.addElement(table.TableColumn(defaultcellstylename="cut", numbercolumnsrepeated=16000))
    for r, values in enumerate(ROWS):
        sheet.addElement(row := table.TableRow())
        for c, value in enumerate(values):
            own = (
                {"stylename": "child"}
                if (r, c) == (2, 2)
                else {}
                if (r, c) in STRUCK
                else {"stylename": "off"}
            )
            row.addElement(cell := table.TableCell(valuetype="string", **own))
            cell.addElement(line := text.P())
            line.addElement(text.Span(text=str(value), stylename="run" if (r, c) == (2, 0) else "plain"))
    book.spreadsheet.addElement(sheet)
    book.save(path)


def write_xlsb(path):
    """The writer has no such font. So strike the bold one of its header, and give cells the header's style."""
    with XlsbWriter(str(path)) as writer:
        for name, rows in (("Cover", [["Costs"]]), ("Docs", ROWS)):
            writer.add_sheet(name)
            writer.write_sheet(list(map(list, rows)))
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    parts["xl/styles.bin"] = parts["xl/styles.bin"].replace(b"\x01\x00\xbc\x02", b"\x09\x00\xbc\x02")
    sheet = parts["xl/worksheets/sheet2.bin"]
    for r, c in STRUCK:
        value = ROWS[r][c] * 4 + 2 if c else 5  # A whole number as it is stored, or the index of "Rent".
        sheet = sheet.replace(struct.pack("<III", c, 0, value), struct.pack("<III", c, 3, value))
    with zipfile.ZipFile(path, "w") as new:
        for name, content in (parts | {"xl/worksheets/sheet2.bin": sheet}).items():
            new.writestr(name, content)


@pytest.mark.slow
@pytest.mark.parametrize("write", [write_xls, write_ods, write_xlsb])
def test_a_struck_through_row_needs_struck(tmp_path, monkeypatch, write):
    monkeypatch.setattr("data_engine.reading.file.add_advice", lambda *_: None)
    write(path := tmp_path / f"March.{write.__name__.removeprefix('write_')}")
    with pytest.raises(DataError, match="row 3: this row is struck through"):
        read_file(path, sheet="Docs")
    assert read_file(path, sheet="Docs", struck="skip").rows() == [ROWS[1], ROWS[3]]
