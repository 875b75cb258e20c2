"""`run_once()` and `preview()`: the same runtime, with no Dagster."""

import logging
import os
import secrets
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl

from data_engine.context.flow_context import FlowContext
from data_engine.errors import FlowExecutionError, FlowValidationError
from data_engine.ledger.ledger import scratch_ledger
from data_engine.model.arguments import require
from data_engine.model.files import FileVersion, in_order
from data_engine.model.inputs import parse_inputs
from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.planning.launches import Launch
from data_engine.runtime.looking.listing import Listing, hint_about_base, list_flow, units_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.outcome import Outcome
from data_engine.runtime.previewing import preview_unit
from data_engine.runtime.run import Run
from data_engine.runtime.scratch import lasting_folder
from data_engine.workspace.catalog import Catalog
from data_engine.workspace.loading import check_runnable


def run_once(flow: FlowSpec, inputs: Mapping[str, object] | None) -> list[FlowContext]:
    check_runnable(flow)
    with ExitStack() as stack:
        opened = OpenFlow(flow, Catalog())
        if flow.origin.workspace is None:  # Nothing tells one such flow from another, so none is remembered.
            stack.enter_context(in_scratch(opened, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        return run_everything(opened, inputs, lasting_folder())


def run_everything(opened: OpenFlow, inputs: Mapping[str, object] | None, lasting: Path) -> list[FlowContext]:
    """What the contexts lead to is kept in `lasting`."""
    with Run(opened, Launch(inputs=inputs or {}), run_id=f"local-{uuid.uuid4().hex}", lasting=lasting) as run:
        _require_source(opened.flow, run.look.listing)
        outcomes = {}
        for outcome in run.outcomes():
            if outcome.error or outcome.report or outcome.record.outcome == "interrupted":
                outcomes[outcome.record.key] = outcome
    return contexts_of(opened.flow, (outcomes[key] for key in in_order(outcomes)))


def preview(
    flow: FlowSpec,
    *,
    until: str | None,
    file: str | os.PathLike[str] | None,
    inputs: Mapping[str, object] | None,
    synthetic: bool,
) -> object:
    check_runnable(flow)
    parsed, real = parse_inputs(flow.manual_inputs, inputs), OpenFlow(flow, Catalog())
    listing = list_flow(
        real, real.ledger.records(flow.id) if flow.places.archive and flow.origin.workspace else {}
    )
    unit = _previewed(flow, listing, file, synthetic=synthetic)
    scratch, value = lasting_folder() / secrets.token_hex(6), None
    try:
        with in_scratch(real.other(flow), scratch / "state") as opened:
            outcome = preview_unit(opened, listing, unit, parsed, scratch, until=until, synthetic=synthetic)
        [context] = contexts_of(flow, [outcome])
        require(
            until in (None, "current", *context.objects),
            f"No step saved {until!r}. Saved: {', '.join(context.objects) or 'nothing'}.",
        )
        value = context.objects.get(until, context.current) if until else context.current
        return value
    finally:
        if value is None or isinstance(value, pl.DataFrame):  # A path or a lazy frame may still lead there.
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def in_scratch(opened: OpenFlow, folder: Path) -> Iterator[OpenFlow]:
    """Give a flow a ledger and a journal of its own, in a folder that is thrown away."""
    opened.state, opened.ledger = folder, scratch_ledger(folder)
    try:
        yield opened
    finally:
        opened.ledger.database.close()


def contexts_of(flow: FlowSpec, outcomes: Iterable[Outcome]) -> list[FlowContext]:
    """The finished contexts, or one error that lists every failure."""
    contexts, errors = [], []
    for outcome in outcomes:
        for notice in outcome.report.notices if outcome.report else ():
            logging.getLogger("data_engine").info("%s: %s", flow.short_name, notice)
        for warning in outcome.report.warnings if outcome.report else ():
            logging.getLogger("data_engine").warning("%s: %s", flow.short_name, warning)
        if outcome.error or not outcome.context:
            moved = f"{outcome.record.reason}. Run it again."
            errors.append(outcome.error or FlowExecutionError(moved, flow_name=flow.short_name))
        else:
            contexts.append(outcome.context)
    if len(errors) > 1:
        first = errors[0]
        raise FlowExecutionError(
            "\n".join([f"{len(errors)} of {len(errors) + len(contexts)} files failed:", *map(str, errors)]),
            flow_name=first.flow_name,
            step_label=first.step_label,
            source_path=first.source_path,
        ) from first.__cause__
    if errors:
        raise errors[0]
    return contexts


def _require_source(flow: FlowSpec, listing: Listing) -> None:
    places = flow.places
    if listing.is_paused:
        return
    if (places.per_file and listing.unreachable) or (places.one_file and not listing.files):
        why = listing.unreachable or hint_about_base(flow)
        raise FlowValidationError(f"The source {places.source} is missing. {why.strip()}".strip())


def _previewed(
    flow: FlowSpec, listing: Listing, file: str | os.PathLike[str] | None, *, synthetic: bool
) -> FileVersion:
    places, units = flow.places, units_of(flow, listing)
    if file is not None:
        root = places.source_root
        require(root and places.unit_has_file, "file= needs a flow that runs once for each file.")
        names = [Path(file).as_posix()]
        for path in (Path(file).absolute(), Path(file).resolve()):
            if root and root.path and path.is_relative_to(root.path):
                names.append(path.relative_to(root.path).as_posix())
        in_inbox = {name: key for key, name in listing.inbox_names.items()}
        for key in (in_inbox.get(name, name) for name in names):
            if key in listing.files:
                return units[key if places.per_file else WHOLE]
        raise FlowValidationError(f"{file} is not one of the files that this flow takes from {root}.")
    if synthetic and not listing.files:
        key = f"synthetic{(flow.trigger.extensions or ['.csv'])[0]}" if places.per_file else WHOLE
        return FileVersion(key, "synthetic", 0, 0)
    if listing.is_paused:
        raise FlowValidationError(listing.unreachable or "")
    _require_source(flow, listing)
    require(
        units or places.is_batch, f"{places.source} has no file to preview. Add one, or use synthetic=True."
    )
    return units[in_order(units)[0]] if units else FileVersion(WHOLE, "empty", 0, 0)
