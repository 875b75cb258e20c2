"""`data-engine board`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import dagster as dg
import typer

from data_engine.errors import DataEngineError
from data_engine.model.spec import FlowSpec
from data_engine.model.workspace import Workspace
from data_engine.runtime.board import page
from data_engine.workspace.catalog import BrokenFlow
from data_engine_dagster.cli.arguments import errors_as_exits
from data_engine_dagster.cli.home import open_instance, open_project, select
from data_engine_dagster.looker import Looker
from data_engine_dagster.project import Project


def board(
    to: Annotated[Path | None, typer.Option(help="One file for the flows of all workspaces.")] = None,
) -> None:
    """Write a web page of which files have come. It goes where workspace.toml says, or to board.html."""
    with errors_as_exits():
        project = open_project()
        flows, broken = select(project, None)
        pages: dict[Workspace | None, list[FlowSpec | BrokenFlow]] = defaultdict(list)
        every: list[FlowSpec | BrokenFlow] = [*flows, *broken]
        for flow in sorted(every, key=lambda one: one.id):
            pages[flow.workspace if flow.workspace.board and not to else None].append(flow)
        with open_instance() as instance:
            for keeper, shown in pages.items():
                path = page.path_of(keeper) if keeper else to or Path("board.html")
                title = ", ".join(sorted({one.workspace.name for one in shown}))
                page.write_page(
                    path, title, [_part(project, instance, one, len(shown)) for one in shown], keeper
                )
                typer.echo(path)


def _part(
    project: Project, instance: dg.DagsterInstance, flow: FlowSpec | BrokenFlow, flows: int
) -> page.Part:
    if isinstance(flow, BrokenFlow):
        return page.broken_part(flow.name, str(flow.error))
    try:
        seen = Looker(project, flow).look(instance)
    except DataEngineError as error:
        return page.broken_part(flow.short_name, str(error))
    return page.part_of(seen.opened, seen.look, flows, {})
