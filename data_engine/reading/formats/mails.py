"""Take the attachments out of a mail, in the internet's format (.eml) or in Outlook's (.msg).

Anyone can write a mail, so its names are made safe, and its size and nesting are limited.
"""

import email
import io
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from email.headerregistry import HeaderRegistry
from email.message import Message
from itertools import count, islice
from typing import Any

from data_engine.errors import DataError

LARGEST_MAIL = 64 << 20
DEEPEST_FORWARD = 5
MOST_ATTACHMENTS = 200

_LONGEST_NAME = 150
_UNSAFE_SIGNS = re.compile(r'[:*?"<>|]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.I)
# Signatures, business cards, and the pieces into which Exchange cuts a mail's text.
_NO_FILE = re.compile(r".*\.(p7s|vcf)|(openpgp_)?signature\.asc|ATT\d{5}\.(txt|html?)", re.I)

Attachment = tuple[str, bytes]


def attachments(data: bytes, name: str = "mail.eml") -> dict[str, bytes]:
    """By name, the files in a mail and in those that it forwards. Raises `DataError` to say why not."""
    check_size(len(data))
    try:
        found = list(islice(_in_file(name, data, 0), MOST_ATTACHMENTS + 1))
    except DataError:
        raise
    except Exception as error:  # The parsers raise errors of many classes.
        raise DataError("the mail is damaged") from error
    if len(found) > MOST_ATTACHMENTS:
        raise DataError(f"the mail has more than {MOST_ATTACHMENTS} attachments")
    named: dict[str, Attachment] = {}
    for wanted, content in found:
        stem, ending = posixpath.splitext(wanted)
        numbered = (f"{stem}~{number}{ending}" if number > 1 else wanted for number in count(1))
        free = next(one for one in numbered if one.casefold() not in named)
        named[free.casefold()] = free, content
    return dict(named.values())


def check_size(size: int) -> None:
    if size > LARGEST_MAIL:
        raise DataError(f"the mail is larger than {LARGEST_MAIL >> 20} MiB")


def decoded(header: str) -> str:
    """A header's text on one line, with its encoded words spelled out."""
    text = re.sub(r"[\r\n]", "", header[:2000])
    with suppress(UnicodeError):  # Some encodings can spell half of a character.
        text = str(HeaderRegistry()("subject", text))
    return "".join(sign if sign.isprintable() else " " for sign in text).strip()


def raw_headers(message: Message, name: str) -> list[str]:
    """The values as they were sent. Nothing is decoded, so no encoded text can pose as an address."""
    values = (value for header, value in message.raw_items() if header.lower() == name)
    return [" ".join(one.encode(errors="surrogateescape").decode(errors="replace").split()) for one in values]


def _in_file(name: str, content: bytes, depth: int) -> Iterator[Attachment]:
    if name.lower().endswith(".eml"):
        yield from _in_part(email.message_from_bytes(content), _deeper(depth))
    elif name.lower().endswith(".msg"):
        import olefile

        with olefile.OleFileIO(io.BytesIO(content)) as storage:
            yield from _in_msg(storage, "", _deeper(depth))
    elif not _NO_FILE.fullmatch(name):
        yield name, content


def _in_part(part: Message, depth: int) -> Iterator[Attachment]:
    kind, payload = part.get_content_maintype(), part.get_payload()
    if isinstance(payload, list):
        for inner in payload:
            assert isinstance(inner, Message)
            yield from _in_part(inner, _deeper(depth) if kind == "message" else depth)
        return
    # Names that are sent as plain UTF-8 would be garbled by `get_filename`.
    headers = Message()
    for header in ("content-disposition", "content-type"):
        headers[header] = next(iter(raw_headers(part, header)), "")[:4000]
    name, is_attached = headers.get_filename(), headers.get_content_disposition() == "attachment"
    is_in_text = kind == "image" and not is_attached
    if (name or is_attached) and not (is_in_text or part.get_content_subtype().endswith("-signature")):
        content = part.get_payload(decode=True)
        assert isinstance(content, bytes)
        yield from _in_file(_safe(decoded(name or "")), content, depth)


def _in_msg(storage: Any, prefix: str, depth: int) -> Iterator[Attachment]:
    """An Outlook file is a tree with a folder for each attachment, and a stream for each property."""

    def read(path: str) -> bytes:
        return bytes(storage.openstream(path).read()) if storage.exists(path) else b""

    def text(path: str) -> str:
        wide, narrow = read(f"{path}001F"), read(f"{path}001E")
        return (wide.decode("utf-16-le", "replace") or narrow.decode("cp1252", "replace")).rstrip("\0")

    folders = ("/".join(parts) for parts in storage.listdir(streams=False, storages=True))
    for folder in (one for one in folders if re.fullmatch(rf"{re.escape(prefix)}__attach_[^/]+", one)):
        at = f"{folder}/__substg1.0_"
        is_in_text = text(f"{at}370E").startswith("image/") and text(f"{at}3712")
        if storage.exists(forwarded := f"{at}3701000D"):
            yield from _in_msg(storage, f"{forwarded}/", _deeper(depth))
        elif storage.exists(f"{at}37010102") and not is_in_text:
            yield from _in_file(_safe(text(f"{at}3707") or text(f"{at}3704")), read(f"{at}37010102"), depth)


def _deeper(depth: int) -> int:
    if depth > DEEPEST_FORWARD:
        raise DataError(f"the mail holds forwarded mails more than {DEEPEST_FORWARD} deep")
    return depth + 1


def _safe(name: str) -> str:
    """A name with no folder in it, which a file can have on any system."""
    name = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1]
    name = _UNSAFE_SIGNS.sub("_", "".join(filter(str.isprintable, name))).strip(". ") or "attachment"
    stem, ending = posixpath.splitext(f"_{name}" if _DEVICE.match(name) else name)
    return stem.encode()[:_LONGEST_NAME].decode(errors="ignore") + ending[:12].rstrip(". ")
