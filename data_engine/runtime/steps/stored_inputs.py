"""Storing the values before a step with `asset=True`, so that the step can be run alone.

They are kept as a zip file with one pickle. Frames are stored beside it as Parquet, because one version of
Polars cannot read the pickles of another.
"""

import io
import pickle
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.context.batch import Batch, FileRef
from data_engine.errors import FlowValidationError
from data_engine.model.steps import StoredCall
from data_engine.runtime.running.attempt import Attempt
from data_engine.storage.atomic import replacing
from data_engine.storage.names import short_hash


def store_inputs(step: StoredCall, attempt: Attempt) -> None:
    """Store the context's values at once, even if the attempt then fails.

    A step that fails is the one most likely to be mended and run alone.
    """
    context, file = attempt.context, attempt.cache.keep(_inputs_file(step, attempt))
    try:
        with replacing(file) as draft:
            _save_value((context.current, context.objects, context.metadata), draft)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        file.unlink(missing_ok=True)
        attempt.warn(f"{step.label} cannot be run alone, as a value before it cannot be stored: {error}")


def restore_inputs(step: StoredCall, attempt: Attempt) -> None:
    """Put the stored values back into the context."""
    context, file = attempt.context, _inputs_file(step, attempt)
    if not file.exists():
        raise FlowValidationError(
            f"Nothing is stored before {step.label} yet. Materialize the whole flow once."
        )
    with zipfile.ZipFile(file) as archive:
        context.current, context.objects, metadata = _Reader(archive).load()
    context.metadata = metadata | context.metadata | {"step_outputs": metadata.get("step_outputs", {})}
    stored_at = datetime.fromtimestamp(file.stat().st_mtime, UTC)
    context.metadata["input_stored_at_utc"] = stored_at.isoformat(timespec="seconds")


def _save_value(value: object, file: Path) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        pickled = io.BytesIO()
        _Writer(pickled, archive).dump(value)
        archive.writestr("value.pickle", pickled.getvalue())


def _inputs_file(step: StoredCall, attempt: Attempt) -> Path:
    return attempt.cache.folder / f"before-{short_hash(step.name)}.zip"


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, archive: zipfile.ZipFile) -> None:
        super().__init__(file, protocol=5)
        self._archive = archive
        self._members: dict[int, str] = {}

    def persistent_id(self, value: object) -> tuple[str, object] | None:
        if isinstance(value, pl.DataFrame | pl.LazyFrame):
            if id(value) not in self._members:
                self._members[id(value)] = f"{len(self._members)}.parquet"
                content = io.BytesIO()
                value.lazy().collect().write_parquet(content)
                self._archive.writestr(self._members[id(value)], content.getvalue())
            return "frame" if isinstance(value, pl.DataFrame) else "lazy", self._members[id(value)]
        if isinstance(value, Batch):
            return "batch", value.items
        if isinstance(value, FileRef | Path):
            return "path" if isinstance(value, Path) else "file", str(value)
        return None


class _Reader(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(io.BytesIO(archive.read("value.pickle")))
        self._archive = archive

    def persistent_load(self, stored: Any) -> object:
        kind, value = stored
        if kind in ("frame", "lazy"):
            frame = pl.read_parquet(self._archive.read(value))
            return frame.lazy() if kind == "lazy" else frame
        return {"batch": Batch, "file": FileRef, "path": Path}[kind](value)
