"""`flow.status()`, and what `status --check` asks."""

from collections.abc import Iterator

import polars as pl

from data_engine.model.arguments import require
from data_engine.model.spec import FlowSpec
from data_engine.runtime.alerting.concerns import FlowConcerns
from data_engine.runtime.looking.look import Look
from data_engine.runtime.looking.status_rows import StatusRow, file_rows
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.tick import recover_and_look
from data_engine.workspace.catalog import Catalog
from data_engine.workspace.folders import workspace_folders

_COLUMNS = ("workspace", "flow", *StatusRow._fields)


def status_frame(flow: FlowSpec) -> pl.DataFrame:
    require(flow.origin.workspace, "status() needs a flow in a workspace. Get it with load_flow().")
    catalog = Catalog()
    # Whether a file fits depends on whether another flow loads this one.
    catalog.discover(workspace_folders(flow.workspace.project))
    rows = file_rows(recover_and_look(OpenFlow(flow, catalog)))
    return pl.DataFrame([entry(flow.id, row) for row in rows], schema=dict.fromkeys(_COLUMNS, pl.String))


def entry(flow_id: str, row: StatusRow) -> dict[str, str | None]:
    """One row as `status --json` has it."""
    return dict(zip(_COLUMNS, (*flow_id.split("/", 1), *row), strict=True))


def needs_a_person(look: Look) -> Iterator[str]:
    """All that would be alerted, and what else will not mend itself."""
    for concern in FlowConcerns(look, pause=None, will_retry=False).current:
        yield f"{concern.subject} {concern.explain()}"
    # A flow that only waits for another is left out. If something is wrong there, that flow says so.
    yield from (one for one in look.problems if one != look.facts.blocked and one not in look.doubts)
    yield from look.undelivered
    for row in file_rows(look) if look.flow.trigger.on_code_change != "keep" else ():
        if row.state == "outdated":
            yield f"{row.file or 'The flow'} is outdated: {row.reason}"
