"""`context.debug`: values that a step saves for people to inspect. They are not outputs."""

import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.errors import FlowValidationError
from data_engine.storage.atomic import replacing

PREVIEW_ROWS = 20


@dataclass(frozen=True)
class DebugArtifact:
    name: str
    step: str | None
    path: Path
    info: Mapping[str, Any]
    head: pl.DataFrame | None = None


class Debug:
    def __init__(self, folder: Path) -> None:
        self.artifacts: list[DebugArtifact] = []
        self._folder = folder
        self._step: str | None = None
        self._numbers = itertools.count(1)

    def set_step(self, label: str | None) -> None:
        """List whatever is saved from now on under `label`. The runtime sets each step's own label first."""
        self._step = label

    def save_frame(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        name: str | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> Path:
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
            raise FlowValidationError(f"save_frame() needs a Polars frame, not {type(frame).__name__}.")
        eager = frame.lazy().collect()
        head = eager[list(range(min(eager.height, PREVIEW_ROWS)))]  # A slice would keep all rows in memory.
        artifact = self._add(name, "parquet", info, head)
        with replacing(artifact.path) as draft:
            eager.write_parquet(draft)
        return artifact.path

    def save_json(
        self, value: object, name: str | None = None, info: Mapping[str, Any] | None = None
    ) -> Path:
        artifact = self._add(name, "json", info, None)
        with replacing(artifact.path) as draft:
            draft.write_text(json.dumps(value, indent=2, default=str))
        return artifact.path

    def _add(
        self, name: str | None, suffix: str, info: Mapping[str, Any] | None, head: pl.DataFrame | None
    ) -> DebugArtifact:
        title = str(name or self._step or "value")
        stem = re.sub(r"\W+", "_", title)[:60]
        path = self._folder / f"{next(self._numbers)}_{stem}.{suffix}"
        artifact = DebugArtifact(title, self._step, path, dict(info or {}), head)
        self.artifacts.append(artifact)
        return artifact
