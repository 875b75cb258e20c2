"""Open locked workbooks and zips. What is decrypted stays in memory."""

import io
from typing import IO
from zipfile import ZipInfo

from data_engine.errors import FlowValidationError
from data_engine.model.address import expand
from data_engine.reading.messages import PlaceInFile
from data_engine.redaction import remember_secrets

_WRONG = ("the password is wrong, or the file is damaged", "Ask its sender for the password")
_EXCELS_OWN = "VelvetSweatshop"
"""Excel encrypts with this a workbook that is only protected from changes."""


def unlocked_workbook(data: bytes, password: str | None, place: PlaceInFile) -> bytes:
    import msoffcrypto

    # The library raises errors of many classes for a file that is not as it expects.
    try:
        file = msoffcrypto.OfficeFile(io.BytesIO(data))
        is_locked = file.is_encrypted()
    except Exception:
        return data  # The parser will say what is wrong.
    if not is_locked:
        return data
    for is_given in (False, True):
        secret = _expanded(password, place) if is_given else _EXCELS_OWN
        try:
            file.load_key(password=secret)
            file.decrypt(plain := io.BytesIO())
        except Exception:
            continue
        return plain.getvalue()
    raise place.error(*_WRONG)


def unlocked_member(
    stream: IO[bytes], member: ZipInfo, password: str | None, place: PlaceInFile
) -> IO[bytes]:
    import pyzipper

    secret = _expanded(password, place).encode()
    try:
        with pyzipper.AESZipFile(stream).open(member.filename, pwd=secret) as packed:
            return io.BytesIO(packed.read(member.file_size + 1))
    except Exception:
        raise place.error(*_WRONG) from None


def _expanded(password: str | None, place: PlaceInFile) -> str:
    if not password:
        raise place.error("the file is password-protected", "Give its password, or save a copy with none")
    try:
        remember_secrets(secret := expand(password), "password")
    except FlowValidationError as error:
        problem = "the file is password-protected, and the flow lacks its password"
        raise place.error(problem, str(error).removesuffix(".")) from None
    return secret
