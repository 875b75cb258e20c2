"""Open a file by its ending, and give what it holds: a workbook, delimited text, or records."""

import codecs
import io
import re
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, TypeAlias

import webencodings

from data_engine.reading.formats import (
    BUNDLES,
    DATA_FILES,
    LAZY_FILES,
    MAILS,
    PROBLEMS_SHEET,
    TEXTS,
    WORKBOOKS,
)
from data_engine.reading.formats.archives import gunzipped, mail_members, zip_members
from data_engine.reading.formats.delimited import DelimitedText
from data_engine.reading.formats.limits import UnpackBudget
from data_engine.reading.formats.records import Records
from data_engine.reading.messages import PlaceInFile
from data_engine.reading.options import ReadOptions

if TYPE_CHECKING:
    from data_engine.reading.formats.workbook import Workbook

Content: TypeAlias = "Workbook | DelimitedText | Records"

_MARKED = {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16"}


def contents(path: Path, place: PlaceInFile, options: ReadOptions) -> Generator[Content, None, None]:
    """The file's content, or each member's in a zip or a mail. Each is open until the next is asked for."""
    if not path.name.lower().endswith((*DATA_FILES, *BUNDLES)):
        kinds = ", ".join((*WORKBOOKS, *TEXTS, ".parquet", ".zip"))
        raise place.error(
            "this kind of file cannot be read", f"Save it as one of {kinds}, or text as .csv.gz"
        )
    if options.lazy and not path.name.lower().endswith(LAZY_FILES):
        raise place.error(f"lazy=True reads only {', '.join(LAZY_FILES)}", "Save it as CSV, or read it whole")
    if not path.is_file():
        raise place.error(f"there is no such file in {path.parent}", "Check the path")
    budget = UnpackBudget(path.stat().st_size, place, options.lazy)
    with path.open("rb") as whole:
        members: Iterable[tuple[PlaceInFile, IO[bytes]]] = [(place, whole)]
        if (suffix := path.suffix.lower()) in BUNDLES:
            unpack = mail_members if suffix in MAILS else zip_members
            members = unpack(whole, place, budget, options.password)
        for inner, stream in members:
            yield from _opened(stream, PurePosixPath(inner.file.lower()), inner, options, budget)


def _opened(
    stream: IO[bytes], name: PurePosixPath, place: PlaceInFile, options: ReadOptions, budget: UnpackBudget
) -> Iterator[Content]:
    start = stream.read(1024)
    stream.seek(0)
    if not start:
        raise place.error("the file is empty", "Save or copy it again")
    if name.suffix == ".gz":
        with gunzipped(stream, place, budget) as unpacked:
            yield from _opened(unpacked, name.with_suffix(""), place, options, budget)
    elif name.suffix == ".parquet":
        yield Records(place, stream, name.suffix)
    elif name.suffix in WORKBOOKS and not _is_text(start, name.suffix):
        # The workbook parsers are imported only now, so that a flow of CSV files starts sooner.
        from data_engine.reading.formats.workbook import Workbook

        book = Workbook(stream.read(), place, budget, options.password)
        # A sender may send back the workbook from `feedback`, which has only some of the file's rows.
        if PROBLEMS_SHEET in book.visible and options.sheet != PROBLEMS_SHEET:
            raise place.error("this is the list of problems, and not the file itself", "Correct the file")
        yield book
    else:
        mark = webencodings.decode(start[:4], "x-user-defined")[1].name
        is_wide = start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE))  # The web has no UTF-32.
        encoding = "utf-32" if is_wide else _MARKED.get(mark, options.encoding)
        with io.TextIOWrapper(stream, encoding, newline="") as text:
            if name.suffix in (".json", ".jsonl"):
                yield Records(place, text, name.suffix)
            else:
                yield DelimitedText(text, place, options)


def _is_text(start: bytes, suffix: str) -> bool:
    """Whether a file with a workbook's ending is really text.

    Many programs export a web page or delimited text and call it .xls, since Excel opens that too.
    """
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith((b"PK", b"\xd0\xcf")):
        return False
    return start.lower().startswith((b"<html", b"<!doctype")) or (
        suffix == ".xls" and bool(re.search(rb"[<\t;,|]", start))
    )
