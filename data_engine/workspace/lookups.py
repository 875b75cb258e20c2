"""Noticing the files that a flow's code reads with Polars.

Polars opens files outside Python, where no audit hook sees it. So its readers are wrapped. Outside a flow's
import and its steps, the wrappers only pass the call on.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.errors import DataError
from data_engine.model.address import is_url
from data_engine.model.lookups import Lookups
from data_engine.reading.listener import Reading, read_listener

_FORMATS = ("avro", "csv", "delta", "excel", "ipc", "ipc_stream", "json", "lines", "ndjson", "ods", "parquet")

lookup_listener: ContextVar[Callable[[Path], None] | None] = ContextVar("lookup_listener", default=None)


@contextmanager
def remembering(lookups: Lookups) -> Iterator[None]:
    """Add what is read in the block to the lookups that a flow's code holds."""
    tokens = lookup_listener.set(lookups.remember), read_listener.set(_ImportListener(lookups))
    try:
        yield
    finally:
        lookup_listener.reset(tokens[0])
        read_listener.reset(tokens[1])


class _ImportListener:
    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups

    def before_read(self, path: Path) -> None:
        self._lookups.remember(Path(os.path.normpath(path)))

    def after_read(self, reading: Reading) -> None:
        if reading.rejects.height:
            raise DataError(
                f"{reading.path.name} has bad rows, and outside a step they have nowhere to go. Give "
                "read_file on_reject=."
            )


def _followed(reader: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(reader)
    def read(*arguments: Any, **options: Any) -> Any:
        if listener := lookup_listener.get():
            source = arguments[0] if arguments else options.get("source")
            for one in source if isinstance(source, list | tuple) else [source]:
                name = os.fspath(one) if isinstance(one, str | os.PathLike) else getattr(one, "name", None)
                if isinstance(name, str) and not is_url(name):
                    listener(Path(os.path.normpath(Path(name).expanduser().absolute())))
        return reader(*arguments, **options)

    return read


for _name in (f"{verb}_{kind}" for verb in ("read", "scan") for kind in _FORMATS):
    if hasattr(pl, _name):
        setattr(pl, _name, _followed(getattr(pl, _name)))
