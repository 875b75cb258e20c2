"""`run_once()`: one run of every file, in this process and with no Dagster."""

import logging
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

from data_engine.context.flow_context import FlowContext
from data_engine.errors import FlowExecutionError, FlowValidationError
from data_engine.ledger.ledger import scratch_ledger
from data_engine.model.files import in_order
from data_engine.model.spec import FlowSpec
from data_engine.planning.launches import Launch
from data_engine.runtime.looking.listing import Listing, hint_about_base
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.running.outcome import Outcome
from data_engine.runtime.running.run import Run
from data_engine.runtime.scratch import folder_until_exit
from data_engine.store.store import Store
from data_engine.workspace.catalog import Catalog
from data_engine.workspace.loading import check_runnable, with_fresh_lookups


def run_once(
    flow: FlowSpec, inputs: Mapping[str, object] | None, resources: Mapping[str, object]
) -> list[FlowContext]:
    check_runnable(flow)
    flow = with_fresh_lookups(flow)
    with ExitStack() as stack:
        opened = OpenFlow(flow, Catalog())
        if flow.origin.workspace is None:  # Such a flow has no id of its own, so it is not remembered.
            stack.enter_context(in_scratch(opened, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        return run_everything(opened, inputs, folder_until_exit(), resources)


def run_everything(
    opened: OpenFlow,
    inputs: Mapping[str, object] | None,
    context_folder: Path,
    resources: Mapping[str, object],
) -> list[FlowContext]:
    """Force every file of an open flow. The files that the contexts refer to go in `context_folder`."""
    with Run(
        opened,
        Launch(inputs=inputs or {}),
        run_id=f"local-{uuid.uuid4().hex}",
        context_folder=context_folder,
        resources=resources,
    ) as run:
        require_source(opened.flow, run.look.listing)
        outcomes = {}
        for outcome in chain.from_iterable(run.outcomes()):
            if outcome.error or outcome.report:
                outcomes[outcome.key] = outcome
    passed_over = [one.reason for one in run.look.batch_files.values() if one.state == "failed"]
    return contexts_of(opened.flow, (outcomes[key] for key in in_order(outcomes)), passed_over)


@contextmanager
def in_scratch(opened: OpenFlow, folder: Path) -> Iterator[OpenFlow]:
    """Give a flow a ledger, a store and a journal of its own, in a folder that is thrown away."""
    opened.state, opened.ledger = folder, scratch_ledger(folder)
    opened.store = Store(opened.ledger, folder, is_scratch=True)
    try:
        yield opened
    finally:
        opened.ledger.database.close()


def contexts_of(
    flow: FlowSpec, outcomes: Iterable[Outcome], passed_over: Iterable[str] = ()
) -> list[FlowContext]:
    """The finished contexts, or one error that lists every failure."""
    contexts, errors = [], [FlowExecutionError(reason, flow_name=flow.short_name) for reason in passed_over]
    for outcome in outcomes:
        for notice in outcome.report.notices if outcome.report else ():
            logging.getLogger("data_engine").info("%s: %s", flow.short_name, notice)
        for warning in outcome.report.warnings if outcome.report else ():
            logging.getLogger("data_engine").warning("%s: %s", flow.short_name, warning)
        if outcome.error:
            errors.append(outcome.error)
        elif outcome.context:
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


def require_source(flow: FlowSpec, listing: Listing) -> None:
    """Raise if the flow's source is missing. One whose server is down pauses the flow instead."""
    places = flow.places
    if listing.is_paused:
        return
    if (places.per_file and listing.unreachable) or (places.one_file and not listing.files):
        why = listing.unreachable or hint_about_base(flow)
        raise FlowValidationError(f"The source {places.source} is missing. {why.strip()}".strip())
