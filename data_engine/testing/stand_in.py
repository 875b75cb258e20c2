"""A copy of a flow for `run_flow`: the same steps, with the source and every output in a scratch folder."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from data_engine.errors import FlowValidationError
from data_engine.model import steps as kinds
from data_engine.model.address import Address, is_url, without_secrets
from data_engine.model.arguments import require
from data_engine.model.places import places_of
from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import Trigger

Loads = Mapping[str, pl.DataFrame | pl.LazyFrame]


def stand_in(flow: FlowSpec, scratch: Path, loads: Loads) -> FlowSpec:
    """The caller puts the source files in `scratch / "source"`."""
    targets = [step.target for step in flow.steps if isinstance(step, kinds.Load)]
    for name in loads.keys() - set(targets):
        raise FlowValidationError(
            f"{flow.id} does not load {name!r}. It loads: {', '.join(targets) or 'nothing'}."
        )
    real, watched, source = flow.workspace, flow.trigger, scratch / "source"
    workspace = replace(real, root=scratch / "workspaces" / real.name, neighbours={}, alerts=())
    for folder in ("config", "templates"):
        if (real.root / folder).is_dir():
            shutil.copytree(real.root / folder, workspace.root / folder)
    trigger = Trigger(
        run_as=watched.run_as,
        source=watched.source and str(source / _watched_file(flow)),
        extensions=watched.extensions,
        pattern=watched.pattern,
        latest_by=watched.latest_by,
        senders=watched.senders,
    )
    mirror = source if flow.mirror_root == watched.source else scratch / "mirror"
    return replace(
        flow,
        origin=replace(flow.origin, workspace=workspace),
        trigger=trigger,
        mirror_root=flow.mirror_root and str(mirror),
        mirror_options={},
        feedback_to=None,
        steps=tuple(_step_in_scratch(step, flow, source, loads) for step in flow.steps),
    )


def _watched_file(flow: FlowSpec) -> str:
    """The name of the one file that the flow watches, or `""` if it watches a folder."""
    trigger, base = replace(flow.trigger, archive=None, storage_options={}), flow.workspace.base
    try:
        places = places_of(trigger, None, base)
    except FlowValidationError:  # A variable is not set, so judge by the last part of the source alone.
        name = PurePosixPath(without_secrets(trigger.source or "")).name.replace("$", "")
        places = places_of(replace(trigger, source=name), None, base)
    return places.source.name if places.source and places.one_file else ""


def _step_in_scratch(step: kinds.Step, flow: FlowSpec, source: Path, loads: Loads) -> kinds.Step:
    """The step, or a harmless one in its place if it would reach outside the scratch folder."""
    common: dict[str, Any] = {"use": step.use, "save_as": step.save_as, "label": step.label}
    match step:
        case kinds.Sink():
            return kinds.Call(fn=lambda context: context.current, **common)
        case kinds.Load():
            require(
                isinstance(frame := loads.get(step.target), pl.DataFrame | pl.LazyFrame),
                f"{flow.id} loads {step.target!r}. Give a stand-in for it: loads={{{step.target!r}: frame}}.",
            )
            assert frame is not None
            return kinds.Call(fn=lambda context: frame.lazy(), **common)
        case kinds.WriteTable() if step.is_delta or "${" in step.database or is_url(step.database):
            return replace(step, database="stand_in.duckdb", is_delta=False, storage_options={})
        case kinds.Collect() if step.root and flow.trigger.source in (None, step.root):
            return replace(step, root=str(source))
        case kinds.Collect() if step.root:
            require(
                Address.resolve(step.root, flow.workspace.base).path,
                f"run_flow() reaches no remote store, and {flow.id} collects from one.",
            )
    return step
