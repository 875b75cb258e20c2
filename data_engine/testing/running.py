"""`run_flow`: the real run loop, in a folder that is thrown away."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from data_engine.authoring.discovery import workspace_at
from data_engine.errors import FlowValidationError
from data_engine.model.arguments import relative_path, require
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, REJECTS
from data_engine.model.workspace import Workspace
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine.runtime.commands.run_once import in_scratch, run_everything
from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.tick import recover_and_look
from data_engine.testing.stand_in import Loads, stand_in
from data_engine.workspace.catalog import Catalog
from data_engine.workspace.code import read_code
from data_engine.workspace.folders import flow_names, open_workspace, workspace_folders
from data_engine.workspace.loading import build_flow, check_runnable

Content = str | os.PathLike[str] | bytes | pl.DataFrame | pl.LazyFrame


@dataclass(frozen=True)
class FlowResult:
    """Everything is in memory, because the scratch folder is deleted when `run_flow` returns."""

    outputs: dict[str, pl.DataFrame]
    """Each output as `load` would give it, by its name. An unnamed one has the flow's name."""
    rejects: pl.DataFrame
    states: dict[str, str]
    """What became of each file: "done", "superseded" or "ignored"."""
    mirror: dict[str, bytes]
    """Every file that was written to the mirror, by its path there."""


def run_flow(
    name: str,
    *,
    files: Mapping[str, Content] | None = None,
    loads: Loads | None = None,
    inputs: Mapping[str, object] | None = None,
    resources: Mapping[str, object] | None = None,
    data_root: str | os.PathLike[str] | None = None,
) -> FlowResult:
    """Run a flow on `files`, with `loads` in place of what it loads. Sinks are skipped.

    Each file is newer than the one before it. If any fails, this raises `FlowExecutionError`.
    """
    workspace = _workspace_of(name, data_root)
    real = build_flow(workspace, read_code(workspace.module(name)), check=False)
    with tempfile.TemporaryDirectory(prefix="data-engine-") as folder:
        scratch = Path(folder).resolve()
        flow = stand_in(real, scratch, loads or {})
        _write_files(files or {}, scratch / "source")
        check_runnable(flow)
        _require_files(flow, files or {})
        with in_scratch(OpenFlow(flow, Catalog()), scratch / "state") as opened:
            run_everything(opened, inputs, scratch / "kept", resources or {})
            return _result(opened, scratch)


def _workspace_of(name: str, data_root: str | os.PathLike[str] | None) -> Workspace:
    """The workspace that is named, or else the one under `workspaces/` that has the flow."""
    if data_root or os.environ.get("DATA_ENGINE_WORKSPACE_ROOT") or not Path("workspaces").is_dir():
        workspaces = [workspace_at(data_root)]
    else:
        workspaces = [open_workspace(folder) for folder in workspace_folders(Path("workspaces"))]
    found = [workspace for workspace in workspaces if name in flow_names(workspace)]
    known = ", ".join(flow for workspace in workspaces for flow in flow_names(workspace)) or "none"
    require(found, f"There is no flow {name!r}. There are: {known}.")
    require(len(found) == 1, f"Several workspaces have a flow {name!r}. Name one with data_root=.")
    return found[0]


def _require_files(flow: FlowSpec, files: Mapping[str, Content]) -> None:
    if (name := flow.places.file_name("")) and name not in files:
        raise FlowValidationError(f"{flow.id} watches one file. Give it as files={{{name!r}: ...}}.")
    require(
        files or not flow.places.source, f"{flow.id} needs files. Give files={{name: path, bytes or frame}}."
    )


def _write_files(files: Mapping[str, Content], folder: Path) -> None:
    folder.mkdir()
    for age, (name, content) in enumerate(reversed(list(files.items()))):
        path = folder / relative_path(name, "A name in files")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, pl.DataFrame | pl.LazyFrame):
            _write_frame(content.lazy().collect(), path)
        else:
            require(
                isinstance(content, str | os.PathLike) and os.path.isfile(content),  # noqa: PTH113
                f"files[{name!r}] must be bytes, a frame or the path of a file, not {content!r:.80}.",
            )
            shutil.copyfile(content, path)
        os.utime(path, (int(time.time()) - 10 * age,) * 2)


def _write_frame(frame: pl.DataFrame, path: Path) -> None:
    match path.suffix.lower():
        case ".xlsx":
            frame.write_excel(path)
        case ".parquet":
            frame.write_parquet(path)
        case ".csv" | ".tsv" as suffix:
            frame.write_csv(path, separator="," if suffix == ".csv" else "\t")
        case _:
            raise FlowValidationError(
                f"Give {path.name} as bytes or a path. A frame can be an xlsx, csv, tsv or parquet file."
            )


def _result(opened: OpenFlow, scratch: Path) -> FlowResult:
    flow, look = opened.flow, recover_and_look(opened)
    frames = {}
    for name in dict.fromkeys([MAIN, *flow.outputs, REJECTS]):
        if (loaded := LoadedOutput(opened, name)).name == name and loaded.receipts:
            frames[name] = loaded.read(scratch / "read").collect()
    rejects = frames.pop(REJECTS, None) if REJECTS not in flow.outputs else None
    states = dict.fromkeys(look.listing.ignored, "ignored")
    states |= {key: one.state for key, one in look.batch_files.items()}
    for name in look.listing.files:
        states[name] = look.statuses[name].state if flow.places.per_file else states.get(name, "done")
    mirror = flow.places.local_mirror
    written = sorted(path for path in mirror.rglob("*") if path.is_file()) if mirror else []
    return FlowResult(
        outputs={name or flow.short_name: frame for name, frame in frames.items()},
        rejects=pl.DataFrame(schema=REJECTS_SCHEMA) if rejects is None else rejects,
        states=dict(sorted(states.items())),
        mirror={path.relative_to(mirror or scratch).as_posix(): path.read_bytes() for path in written},
    )
