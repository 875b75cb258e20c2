"""Unpack zip files, gzip files and mails, within the limit on unpacked size."""

import gzip
import io
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import IO
from zipfile import BadZipFile, ZipFile

from data_engine.errors import DataError
from data_engine.reading.formats import DATA_FILES, TEXTS, mails
from data_engine.reading.formats.limits import UnpackBudget
from data_engine.reading.formats.passwords import unlocked_member
from data_engine.reading.messages import PlaceInFile

_PASSED_OVER = "passed over this file, as its kind cannot be read"
_CHUNK = 1 << 20
_MOST_IN_MEMORY = 16 << 20
_DAMAGE = (BadZipFile, gzip.BadGzipFile, EOFError, NotImplementedError, zlib.error)
# Operating systems, Excel and packagers leave these files beside the data.
_NO_DATA = re.compile(r"(?:^|/)(?:__MACOSX/|\.[^./]|~\$|(?:readme|licen[cs]e)[^/]*\.txt$)", re.IGNORECASE)


def zip_members(
    stream: IO[bytes], place: PlaceInFile, budget: UnpackBudget, password: str | None
) -> Generator[tuple[PlaceInFile, IO[bytes]], None, None]:
    """The data files of a zip, in the order of their names. Each is open until the next is asked for."""
    try:
        archive = ZipFile(stream)
        budget.spend_on(archive)
        files = [one for one in archive.infolist() if not (one.is_dir() or _NO_DATA.search(one.filename))]
        data = [one for one in files if one.filename.lower().endswith(DATA_FILES)]
        if not data:
            raise place.error("the archive holds no data file", f"Pack files such as {', '.join(TEXTS)}")
        for member in sorted(files, key=lambda one: one.filename):
            inner = replace(place, file=f"{place.file}/{member.filename}")
            if member not in data:
                inner.note(_PASSED_OVER, is_warning=True)
            elif member.flag_bits & 1:
                yield inner, unlocked_member(stream, member, password, inner)
            else:
                with archive.open(member) as packed, _seekable_copy(packed) as unpacked:
                    yield inner, unpacked
    except _DAMAGE as error:
        raise place.error("the file is truncated, damaged or not a zip", "Pack it again") from error


def mail_members(
    stream: IO[bytes], place: PlaceInFile, budget: UnpackBudget, password: str | None
) -> Generator[tuple[PlaceInFile, IO[bytes]], None, None]:
    """The data files that are attached to a mail, or are in an attached zip, in the order of their names."""
    try:
        files = mails.attachments(stream.read(mails.LARGEST_MAIL + 1), place.file)
    except DataError as error:
        raise place.error(str(error), "Save its attachments as files") from error
    if not any(name.lower().endswith((*DATA_FILES, ".zip")) for name in files):
        raise place.error("the mail has no data file attached", f"Attach files such as {', '.join(TEXTS)}")
    for name in sorted(files):
        inner, content = replace(place, file=f"{place.file}/{name}"), io.BytesIO(files[name])
        if name.lower().endswith(".zip"):
            yield from zip_members(content, inner, budget, password)
        elif name.lower().endswith(DATA_FILES):
            yield inner, content
        else:
            inner.note(_PASSED_OVER, is_warning=True)


@contextmanager
def gunzipped(stream: IO[bytes], place: PlaceInFile, budget: UnpackBudget) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(stream) as packed, _seekable_copy(packed, budget) as unpacked:
            yield unpacked
    except _DAMAGE as error:
        raise place.error("the file is truncated, damaged or not gzip", "Pack it again") from error


@contextmanager
def _seekable_copy(
    packed: IO[bytes] | gzip.GzipFile, budget: UnpackBudget | None = None
) -> Iterator[IO[bytes]]:
    """Unpack to a copy that can be read more than once. A large copy is kept on disk."""
    with SpooledTemporaryFile(_MOST_IN_MEMORY) as copy:
        while chunk := packed.read(_CHUNK):
            if budget:
                budget.spend(len(chunk), is_all=False)
            copy.write(chunk)
        copy.seek(0)
        yield copy
