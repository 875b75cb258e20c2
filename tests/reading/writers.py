"""Real files for the reader's tests."""

import csv
import io
import re
from datetime import date, datetime, time, timedelta

import xlsxwriter
from msoffcrypto.format.ooxml import OOXMLFile

from data_engine.reading.values.text_kinds import is_error

FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm", timedelta: "[h]:mm"}


def write_book(path, sheets, then=None, **settings):
    """`sheets` maps names to rows. `then(book, sheet)` may add to the last sheet."""
    with xlsxwriter.Workbook(path, {"in_memory": True, **settings}) as book:
        formats = {kind: book.add_format({"num_format": code}) for kind, code in FORMATS.items()}
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for r, row in enumerate(rows):
                for c, value in enumerate(row):
                    if isinstance(value, str) and is_error(value):
                        sheet.write_formula(r, c, "=1/0", None, value)
                    elif isinstance(value, str):
                        sheet.write_string(r, c, value)
                    else:
                        sheet.write(r, c, value, formats.get(type(value)))
        if then:
            then(book, sheet)
    return path


def write_xlsx(path, rows, then=None, **settings):
    return write_book(path, {"Docs": rows}, then, **settings)


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def grid(text):
    """Rows from `a,b / 1,2`, as wide as a spreadsheet saves them."""
    rows = [line.strip().split(",") for line in re.split(r"(?<= )/(?= )", text)]
    rows = [row + [""] * (max(map(len, rows)) - len(row)) for row in rows]
    return [[_value(cell) for cell in row] for row in rows]


def advice_in(message):
    """The options that an error suggests, each with the number of rows that it promises."""
    lines = re.findall(r"^(\w+=.*) gives ([\d,]+) rows? of ", str(message), re.M)
    return [(eval(f"dict({options})"), int(rows.replace(",", ""))) for options, rows in lines]


def lock(path, password):
    """Encrypt a workbook in place."""
    with path.open("rb") as plain:
        OOXMLFile(plain).encrypt(password, locked := io.BytesIO())
    path.write_bytes(locked.getvalue())
    return path


def _value(text):
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?\d+\.\d+", text) else text or None
