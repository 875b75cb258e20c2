"""Workbooks in a mirror. Each has its receipt as the comment of its zip archive."""

import io
import json
import os
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile, ZipFile

from data_engine.model.receipts import Receipt

SUFFIXES = (".xlsx", ".xlsm")
_MARK = b"data_engine.receipt "


def with_receipt(content: bytes, receipt: Receipt | None) -> bytes:
    with ZipFile(buffer := io.BytesIO(content), "a") as archive:
        archive.comment = _MARK + json.dumps(receipt.to_json()).encode() if receipt else b""
    return buffer.getvalue()


def receipt_text(file: BinaryIO) -> str | None:
    """A workbook has none once a person has saved it, or if it is cut short."""
    try:
        with ZipFile(file) as archive:
            return archive.comment.removeprefix(_MARK).decode() if archive.comment.startswith(_MARK) else None
    except BadZipFile:
        return None


def require_closed(workbook: Path) -> None:
    """Only Windows refuses to replace an open workbook, but Excel and LibreOffice everywhere mark one."""
    for mark in (f"~${workbook.name}", f".~lock.{workbook.name}#"):
        if os.path.lexists(workbook.with_name(mark)):
            raise PermissionError(
                f"{workbook.name} is open in a spreadsheet program, and is changed once it is closed. "
                f"If nobody has it open, delete {mark} beside it."
            )
