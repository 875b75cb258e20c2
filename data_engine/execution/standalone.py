"""`run_once()` and `preview()`: the same executor, with no Dagster and no history."""

import atexit
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from data_engine.authoring.arguments import optional_text, require
from data_engine.authoring.context import FlowContext
from data_engine.authoring.flow import Flow
from data_engine.authoring.inputs import parse_inputs
from data_engine.authoring.places import WHOLE
from data_engine.discovery.catalog import Catalog
from data_engine.discovery.loading import check_runnable
from data_engine.errors import FlowExecutionError, FlowValidationError
from data_engine.execution.attempt import TRIES_WHILE_MOVING, attempt
from data_engine.execution.memory import prune
from data_engine.execution.pool import Pool
from data_engine.execution.report import Outcome
from data_engine.execution.scratch import ScratchUnit
from data_engine.execution.session import Session
from data_engine.execution.sources import Sighting, sight, signature_now
from data_engine.storage.state import State
from data_engine.tracking.launches import rivals
from data_engine.tracking.outputs import workspace_of
from data_engine.tracking.owners import Owners
from data_engine.tracking.records import DeadRun, Record
from data_engine.tracking.scan import in_order, scan
from data_engine.tracking.turns import Turn

_RUN_PREFIX = "local-"


class _OwnersLedger:
    """All that is known without a history: the record kept with each output."""

    def records(self, flow: Flow, keys: Collection[str] | None = None) -> Mapping[str, Record]:
        found = (owner.record for owner in Owners(workspace_of(flow).state).all() if owner.flow_id == flow.id)
        current = (record for record in found if bool(record.key) == flow.places.per_file)
        return {record.key: record for record in sorted(current, key=lambda record: record.at)}

    def adopt(self, flow: Flow, run: DeadRun) -> bool:
        return run.run_id.startswith(_RUN_PREFIX)


def run_once(flow: Flow, inputs: Mapping[str, object] | None) -> list[FlowContext]:
    with ExitStack() as stack:
        if workspace := flow.origin.workspace:
            state = workspace.state
        else:
            temporary = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            state = State(temporary, temporary)
        session = _session(flow, inputs, state)
        keys = _keys(session)
        state.prepare()
        turn, pool = Turn(state, flow, session.run_id), Pool(session.stopping)
        # An interrupted unit has undone itself, and there are no records to hand on.
        stack.callback(pool.stop, then=lambda: turn.end(recorded=True))
        workers = turn.wait(session.ledger, keys, min(flow.trigger.max_parallel, len(keys) or 1), [], {})

        def work(key: str) -> Outcome:
            for _ in range(TRIES_WHILE_MOVING):
                if (outcome := _attempt(session, key)).record.outcome != "interrupted":
                    break
            turn.show_progress()
            return outcome

        groups = rivals(keys)
        inline = (work(key) for group in groups for key in group)
        outcomes = {
            done.record.key: done for done in (inline if workers == 1 else pool.run(work, groups, workers))
        }
        prune(session, keys)
    return _contexts(flow, (outcomes[key] for key in keys))


def preview(
    flow: Flow,
    *,
    use: str | None,
    file: str | os.PathLike[str] | None,
    inputs: Mapping[str, object] | None,
    synthetic: bool,
) -> object:
    until = optional_text(use, "use")
    flow.require_saved(until)
    scratch = Path(tempfile.mkdtemp(prefix="data-engine-preview-")).resolve()
    value = None
    try:
        session = _session(flow, inputs, State(scratch / "state", scratch / "state"))
        session.scratch, session.synthetic, session.until = scratch, synthetic, until
        [context] = _contexts(
            flow,
            [attempt(session, None, Sighting(_previewed(session, file)), ScratchUnit)],
        )
        require(
            until in (None, "current", *context.objects),
            f"No step saved {until!r}. Saved: {', '.join(context.objects) or 'nothing'}.",
        )
        value = context.objects.get(until, context.current) if until else context.current
        return value
    finally:
        if value is None or isinstance(value, pl.DataFrame):
            shutil.rmtree(scratch, ignore_errors=True)
        else:  # a path or a lazy frame may still lead there
            atexit.register(shutil.rmtree, scratch, ignore_errors=True)


def _session(flow: Flow, inputs: Mapping[str, object] | None, state: State) -> Session:
    check_runnable(flow)
    owners = Owners(flow.origin.workspace.state if flow.origin.workspace else state)
    return Session(
        flow=flow,
        catalog=Catalog(),
        ledger=_OwnersLedger(),
        state=state,
        run_id=f"{_RUN_PREFIX}{uuid.uuid4().hex}",
        inputs=parse_inputs(flow.manual_inputs, inputs),
        listing=scan(flow, owners),
    )


def _keys(session: Session) -> list[str]:
    places, listing = session.flow.places, session.listing
    if (places.per_file and not listing.reachable) or (places.one_file and not listing.files):
        raise FlowValidationError(f"The source {places.source} is missing. {listing.problem or ''}".strip())
    return in_order(listing.files) if places.per_file else [WHOLE]


def _previewed(session: Session, file: str | os.PathLike[str] | None) -> str:
    places = session.flow.places
    if file is not None:
        root = places.source_root
        require(root and places.unit_has_file, "file= needs a flow that runs once for each file.")
        assert root
        for path in (root / file, Path(file).absolute(), Path(file).resolve()):
            if (
                path.is_relative_to(root)
                and (name := path.relative_to(root).as_posix()) in session.listing.files
            ):
                return name if places.per_file else WHOLE
        raise FlowValidationError(f"{file} is not one of the files that this flow takes from {root}.")
    if session.synthetic and not session.listing.files:
        return f"synthetic{(session.flow.trigger.extensions or ['.csv'])[0]}" if places.per_file else WHOLE
    keys = _keys(session)
    require(keys, f"{places.source} has no file to preview. Add one, or use synthetic=True.")
    return keys[0]


def _attempt(session: Session, key: str) -> Outcome:
    if not session.flow.places.unit_has_file:
        signature_now(session, key)
    try:
        seen = sight(session, key)
    except OSError:  # gone since the scan: the step that reads it will say so
        seen = Sighting(key)
    return attempt(session, None, seen)


def _contexts(flow: Flow, outcomes: Iterable[Outcome]) -> list[FlowContext]:
    """The finished contexts, or one error that lists every failure."""
    contexts, errors = [], []
    for outcome in outcomes:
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
