"""`data-engine status`."""

import json
from typing import Annotated

import typer

from data_engine.errors import DataEngineError
from data_engine.runtime.commands.status import entry, needs_a_person
from data_engine.runtime.looking.look import Look
from data_engine.runtime.looking.status_rows import StatusRow, file_rows
from data_engine_dagster.cli.arguments import Flows, errors_as_exits, report_broken
from data_engine_dagster.cli.home import is_called, open_instance, open_project, select, select_vanished
from data_engine_dagster.looker import Looker
from data_engine_dagster.reporting import status_text

_VANISHED = "The flow no longer exists. What it wrote stays until: data-engine forget FLOW"


def status(
    flows: Flows = None,
    as_json: Annotated[bool, typer.Option("--json", help="One entry for each file.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if anything needs a person.")] = False,
) -> None:
    """Count each flow's files by state. With FLOW, say what became of each file."""
    looks, errors = [], {}
    with errors_as_exits():
        project = open_project()
        vanished = select_vanished(project, flows)
        named = [name for name in flows or () if not any(is_called(flow.id, name) for flow in vanished)]
        chosen, broken = select(project, named) if named or not flows else ([], [])
        with open_instance() as instance:
            for flow in chosen:
                try:
                    looks.append(Looker(project, flow).look(instance).look)
                except DataEngineError as error:  # One flow must not hide the others.
                    errors[flow.id] = str(error)
        vanished = select_vanished(project, flows)  # A look may have found one of them under its new name.
    if as_json:
        rows = [(look.flow.id, row) for look in looks for row in file_rows(look)]
        rows += [(one.id, StatusRow(None, "failed", f"does not load: {one.error}")) for one in broken]
        for gone in vanished:
            rows += [(gone.id, StatusRow(one.key or None, "orphaned", _VANISHED)) for one in gone.files]
        typer.echo(json.dumps([entry(*row) for row in rows], indent=2))
    else:
        for look in looks:
            _print(look, with_files=bool(flows))
        for gone in vanished:
            typer.echo(f"{gone.id}: {len(gone.files)} orphaned\n  {_VANISHED}")
        report_broken(broken)
    complaints = list(errors.items())
    if check:
        complaints += [(look.flow.id, text) for look in looks for text in needs_a_person(look)]
        complaints += [(one.id, "The flow does not load.") for one in broken]
        complaints += [(gone.id, _VANISHED) for gone in vanished]
    for flow_id, text in complaints:
        typer.echo(f"{flow_id}: {text}", err=True)
    if complaints:
        raise typer.Exit(1)


def _print(look: Look, *, with_files: bool) -> None:
    typer.echo(f"{look.flow.id}: {status_text.counts_line(look)}")
    listed = [*file_rows(look), *status_text.ignored_rows(look)] if with_files else []
    lines = [f"{state:10} {file or '(all files)'}: {reason}" for file, state, reason in listed]
    for line in [*look.problems, *look.notices, *lines]:
        typer.echo(f"  {line}")
