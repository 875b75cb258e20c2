"""A folder of files kept in the ledger's database, for workers that share no volume."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import sqlalchemy as sa

from data_engine.ledger.database import LedgerDatabase
from data_engine.ledger.schema import chunks
from data_engine.storage.contents import Content, stream_of
from data_engine.storage.names import short_hash

PART = 8 << 20
"""Bytes in one row. A value in Postgres is sent whole, and may not pass 1 GB."""


class LedgerFolder:
    """A `Folder` in a Postgres ledger. `folder` names it, and `prefix` is a subfolder of it."""

    def __init__(self, database: LedgerDatabase, folder: str, prefix: str = "") -> None:
        self._database, self._folder, self._prefix = database, folder, prefix

    def under(self, name: str) -> "LedgerFolder":
        return LedgerFolder(self._database, self._folder, f"{self._prefix}{name}/")

    def signatures(
        self, names: Sequence[str], *, others: str | tuple[str, ...] | None = None
    ) -> dict[str, str]:
        inside = chunks.c.name.startswith(json.dumps(self._prefix)[:-1], autoescape=True)
        query = sa.select(chunks.c.name, chunks.c.signature).where(
            chunks.c.folder == self._folder,
            chunks.c.part == 0,
            self._among(names) if others is None else inside,
        )
        with self._database.reading() as connection:
            found = {
                json.loads(name).removeprefix(self._prefix): one for name, one in connection.execute(query)
            }
        return {name: one for name, one in found.items() if name.endswith(others or "") or name in names}

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with tempfile.SpooledTemporaryFile(PART) as copy:
            with self._database.reading() as connection:
                if not (count := connection.scalar(sa.select(sa.func.count()).where(self._among([name])))):
                    raise FileNotFoundError(name)
                for part in range(count):
                    query = sa.select(chunks.c.content).where(self._among([name]), chunks.c.part == part)
                    copy.write(connection.execute(query).scalar_one())
            copy.seek(0)
            yield cast(BinaryIO, copy)

    def write(self, files: Mapping[str, Content], *, durable: bool = True) -> None:
        if not files:
            return
        with self._database.writing(durable=durable) as connection:
            connection.execute(chunks.delete().where(self._among(list(files))))
            waiting: list[dict[str, Any]] = []
            for row in (row for name, content in files.items() for row in self._rows(name, content)):
                if waiting and len(waiting[-1]["content"]) == PART:
                    connection.execute(chunks.insert(), waiting)
                    waiting = []
                waiting.append(row)
            connection.execute(chunks.insert(), waiting)

    def _rows(self, name: str, content: Content) -> Iterator[dict[str, Any]]:
        size, stream = len(content), stream_of(content)
        file = {"id": self._id(name), "folder": self._folder, "name": json.dumps(self._prefix + name)}
        for start in range(0, max(size, 1), PART):
            yield file | {"part": start // PART, "signature": str(size), "content": stream.read(PART)}

    def delete(self, names: Sequence[str]) -> None:
        if names:
            with self._database.writing() as connection:
                connection.execute(chunks.delete().where(self._among(names)))

    def probe(self) -> None:
        with self._database.writing(durable=False):
            pass

    def _id(self, name: str) -> str:
        return short_hash(self._folder, self._prefix + name)

    def _among(self, names: Sequence[str]) -> sa.ColumnElement[bool]:
        """A condition for these files. It binds one array, since a statement takes at most 65,535 values."""
        return chunks.c.id == sa.any_(sa.literal([*map(self._id, names)], sa.ARRAY(sa.Text)))
