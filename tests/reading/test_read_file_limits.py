import os
import re
import struct
import subprocess
import sys
import zipfile

import pytest
import xlsxwriter
from odf import opendocument, table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap")

SHEET = "xl/worksheets/sheet1.xml"
# Each thread reserves address space, so their number must not depend on the machine.
TWO_THREADS = os.environ | {"POLARS_MAX_THREADS": "2", "MALLOC_ARENA_MAX": "2"}
READ_UNDER_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from data_engine.errors import DataError
from data_engine.reading import read_file
try:
    print(read_file(sys.argv[1]).rows())
except DataError as error:
    print(error)
"""


def read_under_cap(path):
    child = subprocess.run(
        [sys.executable, "-c", READ_UNDER_CAP, path], capture_output=True, text=True, env=TWO_THREADS
    )
    assert child.returncode == 0, child.stderr
    return child.stdout


def workbook(folder, stray=None, value="stray"):
    with xlsxwriter.Workbook(path := folder / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write_row(1, 0, [1, 2])
        if stray:
            sheet.write(stray, value, book.add_format({"bold": True}))
    return path


def rewritten(path, name, chunks):
    target = path.with_stem("rewritten")
    with (
        zipfile.ZipFile(path) as old,
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for other in set(old.namelist()) - {name}:
            new.writestr(other, old.read(other))
        with new.open(name, "w") as part:
            part.writelines(chunks(old.read(name)))
    return target


def claiming_size(path, size):
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size)
    path.write_bytes(data)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stray", "pattern", "replacement"),
    [
        ("XFD1048576", b"^", b""),
        ("XFD1048576", rb"A1:XFD1048576", b"A1:B2"),
        ("XFD1048576", rb"<dimension [^>]*>", b""),
        ("XFD1048576", rb'<c r="(\w+)" s="1"', rb"""<c s="1" r='\1'"""),
        ("E1000001", b"^", b""),
    ],
    ids=["honest", "lying dimension", "no dimension", "other quoting", "just over"],
)
def test_a_far_stray_cell_is_refused(tmp_path, stray, pattern, replacement):
    path = rewritten(workbook(tmp_path, stray), SHEET, lambda xml: [re.sub(pattern, replacement, xml)])
    assert "The limit is 5,000,000 cells" in read_under_cap(path)


@pytest.mark.slow
def test_a_stray_cell_just_within_the_limit_is_read(tmp_path):
    assert read_under_cap(workbook(tmp_path, "E1000000", 7)) == "[(1, 2, None), (None, None, 7)]\n"


@pytest.mark.slow
def test_a_far_cell_with_only_formatting_is_ignored(tmp_path):
    assert read_under_cap(workbook(tmp_path, "XFD1048576", None)) == "[(1, 2)]\n"


@pytest.mark.slow
def test_a_far_stray_cell_is_refused_in_ods_too(tmp_path):
    sheet = table.Table(name="Docs")
    for rows, gap in ((1, 1), (1_000_000, 16_000)):
        sheet.addElement(table.TableRow(numberrowsrepeated=rows))
        sheet.addElement(row := table.TableRow())
        row.addElement(table.TableCell(numbercolumnsrepeated=gap))
        row.addElement(table.TableCell(valuetype="float", value=1))
    book = opendocument.OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet)
    book.save(tmp_path / "far.ods")
    assert "The limit is 5,000,000 cells" in read_under_cap(tmp_path / "far.ods")


@pytest.mark.slow
@pytest.mark.parametrize("part", [SHEET, "xl/sharedStrings.xml"])
def test_a_zip_bomb_is_refused_whatever_size_it_claims(tmp_path, part):
    path = rewritten(workbook(tmp_path), part, lambda xml: [xml, *[b" " * 2**20] * 100])
    assert "100 times the file's own size" in read_under_cap(path)
    assert "unpacks to 3,072 MiB. The limit is 1,024 MiB" in read_under_cap(claiming_size(path, 3 << 30))
    assert "damaged" in read_under_cap(claiming_size(path, 1000))


@pytest.mark.parametrize("how", ["shared", pytest.param("merged", marks=pytest.mark.slow)])
def test_one_long_text_in_many_cells_is_refused(tmp_path, how):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet, text = book.add_worksheet(), "x" * 32_000
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write_column(1, 0, range(20_000))
        if how == "shared":
            sheet.write_column(1, 1, [text] * 20_000)
        else:
            sheet.merge_range(1, 1, 20_000, 1, text)
    assert "over 256 MiB of text" in read_under_cap(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("wide.csv", [",".join(f"c{n}" for n in range(200_000))] * 2, "16,384 columns"),
        ("keys.jsonl", (f'{{"k{n}": 1}}' for n in range(200_000)), "nearly all empty"),
        ("short.csv", [",".join(f"c{n}" for n in range(10_000)), *["1,2"] * 200_000], "nearly all empty"),
    ],
    ids=["wide", "sparse records", "short rows"],
)
def test_text_that_would_make_a_vast_table_is_refused(raw, name, lines, message):
    assert message in read_under_cap(raw("\n".join(lines), name))
