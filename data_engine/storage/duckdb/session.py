"""One transaction on a DuckDB file, and frames moved in and out of it unchanged."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from data_engine.errors import DataError, LockTimeoutError, MissingError
from data_engine.storage import locks, unit_hooks
from data_engine.storage.atomic import remove_drafts, replacing
from data_engine.storage.sql_table import quote
from data_engine.storage.widening import cast_exactly

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

Connect = Callable[[Path], AbstractContextManager["DuckDBPyConnection"]]

LARGE_FRAME = 50_000
_FINDS_VARIABLES = (
    "SELECT current_setting('enable_external_access') AND current_setting('python_enable_replacements')"
)
_SHARING_VIOLATION = 32


class DuckDBSession:
    """The `SqlSession` of DuckDB.

    `path` is the database that the caller named, and `file` is the one that is open. They differ in a
    preview, which works on a scratch copy.
    """

    def __init__(self, connection: DuckDBPyConnection, path: Path, file: Path, *, writes: bool) -> None:
        self._connection = connection
        self._numbers = count()
        self._lent: object = None
        self._memory_limit = ""
        self.path = path
        self.file = file
        self.writes = writes
        self.deletions: set[str] = set()
        """The statements that have deleted rows in this transaction."""
        self.catalog: str = self.run("SELECT current_database()")[0][0]

    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        _data_engine_lent = self._lent  # DuckDB finds it by this name.
        rows = self._connection.execute(sql, values).fetchall()
        if sql.startswith("DELETE") and rows != [(0,)]:
            self.deletions.add(sql)
        return rows

    def frame(self, sql: str, *values: object) -> pl.DataFrame:
        """A query's result. Times with a zone come in UTC, whatever the machine's zone is."""
        relation, intervals = self._importable(sql, values)
        return _imported(relation.pl(), intervals)

    def frames(self, sql: str, rows: int) -> Iterator[pl.DataFrame]:
        relation, intervals = self._importable(sql, ())
        yield _imported(relation.limit(0).pl(), intervals)
        for batch in relation.to_arrow_reader(rows):
            yield _imported(pl.DataFrame(batch), intervals)

    def _importable(self, sql: str, values: Sequence[object]) -> tuple[DuckDBPyRelation, list[bool]]:
        """The query with its intervals as microseconds, since Polars cannot import DuckDB's intervals.

        The list says of each column whether it was an interval.
        """
        relation = self._connection.sql(sql, params=values or None)
        if relation is None:
            raise ValueError(f"This SQL returns no table: {sql}")
        names = relation.columns
        intervals = [str(kind) == "INTERVAL" for kind in relation.types]
        if any(intervals):
            relation = relation.project(
                ", ".join(
                    f"{f'epoch_us(#{place})' if interval else f'#{place}'} AS {quote(name)}"
                    for place, (name, interval) in enumerate(zip(names, intervals, strict=True), 1)
                )
            )
        return relation, intervals

    def register_frame(self, frame: pl.DataFrame) -> tuple[str, list[str]]:
        view = f"_data_engine_frame_{next(self._numbers)}"
        self._connection.register(view, _as_arrow(frame))
        types = [str(kind) for kind in self._connection.sql(f"FROM {view}").types]
        _require_exact(frame, types)
        return view, types

    @contextmanager
    def lending(self, frame: pl.DataFrame) -> Iterator[tuple[str, list[str]]]:
        """Like `register_frame`, for `run` within the block. A large frame's memory is then given back.

        DuckDB keeps a registered frame until the transaction ends, but not one that it finds in a variable.
        """
        if frame.height < LARGE_FRAME or self.run(_FINDS_VARIABLES) != [(True,)]:
            yield self.register_frame(frame)
            return
        _require_exact(frame, types := self.register_frame(frame.clear())[1])
        self._lent = _as_arrow(frame)
        yield "_data_engine_lent", types
        self._lent = None
        self._empty_cache()

    def _empty_cache(self) -> None:
        """DuckDB caches what it writes, up to its memory limit. Indexes need that to stay high."""
        import duckdb

        with self._connection.cursor() as other, suppress(duckdb.Error):
            self._memory_limit = (
                self._memory_limit or self.run("SELECT current_setting('memory_limit')")[0][0]
            )
            other.execute("SET memory_limit = '200MB'")
            other.execute("SET memory_limit = ?", [self._memory_limit])

    def sql_type(self, dtype: pl.DataType) -> str:
        return self.register_frame(pl.Series(dtype=dtype).to_frame())[1][0]

    def polars_type(self, sql_type: str) -> pl.DataType:
        return self.frame(f"SELECT CAST(NULL AS {sql_type})").dtypes[0]

    def checkpoint(self) -> bool:
        """Commit, free unused blocks unless another connection is writing, and start a new transaction."""
        import duckdb

        self.run("COMMIT")
        try:
            self.run("VACUUM; CHECKPOINT")
        except duckdb.TransactionException:
            return False
        finally:
            self.run("BEGIN")
        return True


def _require_exact(frame: pl.DataFrame, types: Sequence[str]) -> None:
    for series, kind in zip(frame, types, strict=True):
        may_round = kind == "TIMESTAMP WITH TIME ZONE" and getattr(series.dtype, "time_unit", "") == "ns"
        if may_round and (series.to_physical() % 1000).max():
            raise _inexact(series)  # That type holds microseconds.


def _as_arrow(frame: pl.DataFrame) -> object:
    return pl.DataFrame([storable(one).alias(f"c{place}") for place, one in enumerate(frame)]).to_arrow()


def _imported(frame: pl.DataFrame, intervals: list[bool]) -> pl.DataFrame:
    return frame.with_columns(
        series.cast(pl.Duration("us")) if interval else series.dt.convert_time_zone("UTC")
        for series, interval in zip(frame, intervals, strict=True)
        if interval or getattr(series.dtype, "time_zone", None)
    )


_CAST_BEFORE_STORING: dict[type[pl.DataType], pl.DataType] = {
    pl.Int128: pl.Decimal(38, 0),
    pl.UInt128: pl.Decimal(38, 0),
    pl.Float16: pl.Float32(),
    pl.Duration: pl.Duration("us"),
}


def storable(series: pl.Series) -> pl.Series:
    """`series` in a type that DuckDB takes without rounding."""
    dtype = _CAST_BEFORE_STORING.get(type(series.dtype))
    result = series if dtype is None else cast_exactly(series, dtype)
    if result is None or series.dtype == pl.Object or any(map(_needs_cast, _inner_types(series.dtype))):
        raise _inexact(series)
    return result


def _inexact(series: pl.Series) -> DataError:
    return DataError(
        f'Column "{series.name}" is {series.dtype}, and DuckDB cannot hold its values exactly. '
        "Round them, or cast the column to another type."
    )


def _inner_types(dtype: object) -> Sequence[object]:
    if isinstance(dtype, pl.Struct):
        return [field.dtype for field in dtype.fields]
    return [dtype.inner] if isinstance(dtype, pl.List | pl.Array) else []


def _needs_cast(dtype: object) -> bool:
    return type(dtype) in _CAST_BEFORE_STORING or any(map(_needs_cast, _inner_types(dtype)))


@contextmanager
def transaction(
    path: str | PathLike[str],
    *,
    write: bool,
    create: bool = False,
    connect: Connect | None = None,
    patience: float | None = None,
) -> Iterator[DuckDBSession]:
    """Lock and open a database, and commit what the block did only if it succeeds.

    `patience` is the longest wait, in seconds, for another program to close the file.
    """
    import duckdb

    named = Path(path).expanduser().resolve()
    missing = MissingError(f"There is no database at {named}. Check the path, or write a table to it first.")
    # Check before locking, which would create the folder. In a flow the check has to wait, because a
    # preview may have a scratch copy of a database that does not really exist.
    if not create and unit_hooks.active_unit.get() is None and not named.exists():
        raise missing
    with unit_hooks.locked_database(named, write=write) as file, ExitStack() as stack:
        if not file.exists():
            if not create:
                raise missing
            _create(file)
        seconds = locks.lock_timeout() if patience is None else min(patience, locks.lock_timeout())
        connection = stack.enter_context(_connected(file, write, connect, seconds))
        try:
            connection.execute("BEGIN" if write else "BEGIN TRANSACTION READ ONLY").fetchall()
            yield DuckDBSession(connection, named, file, writes=write)
            connection.commit()
        except BaseException:
            with suppress(duckdb.Error):  # A failed commit has rolled back already.
                connection.rollback()
            raise
        finally:
            connection.close()


def _create(file: Path) -> None:
    """Make an empty database in the storage format of DuckDB 1.0, which many BI drivers still need."""
    import duckdb

    remove_drafts(file)
    # The log of a database that was deleted must not be replayed into the new one.
    file.with_name(f"{file.name}.wal").unlink(missing_ok=True)
    with replacing(file) as draft:
        duckdb.connect(draft, config={"storage_compatibility_version": "v1.0.0"}).close()


def is_open_elsewhere(error: BaseException) -> bool:
    """Whether DuckDB raised this because another process has the file open."""
    signs = ["set lock on file", "File is already open in"]
    if sys.platform == "win32":  # DuckDB cannot always name the process, but it quotes the system.
        signs.append(ctypes.FormatError(_SHARING_VIOLATION).strip())
    return type(error).__name__ == "IOException" and any(sign in str(error) for sign in signs)


@contextmanager
def _connected(
    file: Path, write: bool, connect: Connect | None, patience: float
) -> Iterator[DuckDBPyConnection]:
    import duckdb

    read_only = not write and file.exists() and not os.access(file, os.W_OK)
    deadline = time.monotonic() + patience
    with ExitStack() as stack:
        while True:
            try:
                opening = connect(file) if connect and not read_only else None
                connection = stack.enter_context(opening or duckdb.connect(file, read_only=read_only))
                break
            except duckdb.ConnectionException:
                # This process has the file open with other settings, and DuckDB wants them to match.
                if connect:
                    connect = None
                elif not write and not read_only:
                    read_only = True
                else:
                    raise
            except duckdb.IOException as error:
                if not is_open_elsewhere(error):
                    raise
                if time.monotonic() >= deadline:
                    raise LockTimeoutError(
                        f"Another process still had {file} open after {patience:g} s. Close it there. "
                        f"DuckDB said: {error}"
                    ) from error
                time.sleep(0.05)
        yield connection
