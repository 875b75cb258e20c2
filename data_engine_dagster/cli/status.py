"""`data-engine status`."""

import json
from typing import Annotated

import typer

from data_engine_dagster.cli.arguments import (
    Flows,
    errors_as_exits,
    report_broken,
)
from data_engine_dagster.cli.home import (
    is_called,
    open_instance,
    open_project,
    select,
    select_vanished,
)
from data_engine_dagster.looker import Looker
from data_engine_dagster.reporting import status_text

_VANISHED = "The flow no longer exists. What it wrote stays until: data-engine forget FLOW"


def status(
    flows: Flows = None,
    as_json: Annotated[bool, typer.Option("--json", help="One entry for each file.")] = False,
) -> None:
    """Count each flow's files by state. With FLOW, say what became of each file."""
    with errors_as_exits():
        project = open_project()
        vanished = select_vanished(project, flows)
        named = [name for name in flows or () if not any(is_called(flow.id, name) for flow in vanished)]
        chosen, broken = select(project, named) if named or not flows else ([], [])
        with open_instance() as instance:
            looks = [Looker(project, flow).look(instance).look for flow in chosen]
        vanished = select_vanished(project, flows)  # A look may have found one of them under its new name.
    if as_json:
        rows = [_row(look.flow.id, *entry) for look in looks for entry in status_text.file_rows(look)]
        rows += [_row(item.id, None, "failed", f"does not load: {item.error}") for item in broken]
        rows += [
            _row(flow.id, one.key or None, "orphaned", _VANISHED) for flow in vanished for one in flow.files
        ]
        typer.echo(json.dumps(rows, indent=2))
        return
    for look in looks:
        typer.echo(f"{look.flow.id}: {status_text.counts_line(look)}")
        listed = [*status_text.file_rows(look), *status_text.ignored_rows(look)] if flows else []
        lines = [f"{state:10} {file or '(all files)'}: {reason}" for file, state, reason in listed]
        for line in [*look.problems, *look.notices, *lines]:
            typer.echo(f"  {line}")
    for flow in vanished:
        typer.echo(f"{flow.id}: {len(flow.files)} orphaned\n  {_VANISHED}")
    report_broken(broken)


def _row(flow_id: str, file: str | None, state: str, reason: str) -> dict[str, str | None]:
    workspace, _, flow = flow_id.partition("/")
    return {"workspace": workspace, "flow": flow, "file": file, "state": state, "reason": reason}
