"""A folder of files kept in the ledger's database, for workers that share no volume."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import BinaryIO, cast

import sqlalchemy as sa

from data_engine.ledger.database import LedgerDatabase
from data_engine.ledger.schema import files
from data_engine.storage.names import short_hash

PART = 8 << 20
"""Bytes in one row. A value in Postgres is sent whole, and may not pass 1 GB."""


class LedgerFolder:
    """An `OutputFolder` in a Postgres ledger. `folder` is the stored path that it stands in for."""

    def __init__(self, database: LedgerDatabase, folder: str) -> None:
        self._database, self._folder = database, folder

    def signatures(self, names: Sequence[str], *, others: bool = False) -> dict[str, str]:
        query = sa.select(files.c.name, files.c.signature).where(
            files.c.folder == self._folder, files.c.part == 0
        )
        with self._database.reading() as connection:
            rows = connection.execute(query if others else query.where(self._among(names)))
            return {json.loads(name): signature for name, signature in rows}

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with tempfile.SpooledTemporaryFile(PART) as copy:
            with self._database.reading() as connection:
                if not (count := connection.scalar(sa.select(sa.func.count()).where(self._among([name])))):
                    raise FileNotFoundError(name)
                for part in range(count):
                    query = sa.select(files.c.content).where(self._among([name]), files.c.part == part)
                    copy.write(connection.execute(query).scalar_one())
            copy.seek(0)
            yield cast(BinaryIO, copy)

    @contextmanager
    def change(self, write: Mapping[str, bytes], delete: Sequence[str]) -> Iterator[Mapping[str, str]]:
        signatures = {name: hashlib.sha256(content).hexdigest()[:32] for name, content in write.items()}
        yield signatures
        rows = [
            {"id": self._id(name), "folder": self._folder, "name": json.dumps(name)}
            | {"part": start // PART, "signature": signatures[name], "content": content[start : start + PART]}
            for name, content in write.items()
            for start in range(0, len(content), PART)
        ]
        with self._database.writing() as connection:
            connection.execute(files.delete().where(self._among([*write, *delete])))
            if rows:
                connection.execute(files.insert(), rows)

    def probe(self) -> None:
        with self._database.writing(durable=False):
            pass

    def _id(self, name: str) -> str:
        return short_hash(self._folder, name)

    def _among(self, names: Sequence[str]) -> sa.ColumnElement[bool]:
        """A condition for these files. It binds one array, since a statement takes at most 65,535 values."""
        return files.c.id == sa.any_(sa.literal([*map(self._id, names)], sa.ARRAY(sa.Text)))
