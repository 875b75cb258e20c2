"""What the commands share: their arguments, and how they report what is wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, cast

import typer

from data_engine.authoring.flow import Flow
from data_engine.errors import DataEngineError
from data_engine.workspace.catalog import BrokenFlow
from data_engine_dagster.cli.home import UsageError, open_project, select
from data_engine_dagster.project import Project

Flows = Annotated[list[str] | None, typer.Argument(metavar="[FLOW]...", help="name, or workspace/name.")]
OneFlow = Annotated[str, typer.Argument(metavar="FLOW", help="name, or workspace/name.")]
Files = Annotated[
    list[str] | None, typer.Argument(metavar="[FILE]...", help="As status names them. The default is all.")
]
Inputs = Annotated[
    list[str] | None, typer.Option("--input", metavar="NAME=START..END", help="A manual flow's date range.")
]


def one_flow(name: str, project: Project | None = None) -> Flow:
    flows, broken = select(project or open_project(), [name])
    if broken:
        raise broken[0].error
    return cast(Flow, flows[0])


def parse_dates(inputs: list[str] | None) -> dict[str, Any]:
    parsed = {}
    for given in inputs or ():
        name, _, dates = given.partition("=")
        start, dots, end = dates.partition("..")
        if not dots:
            raise UsageError(
                f"--input takes NAME=START..END, as in period=2026-01-01..2026-01-31, not {given!r}."
            )
        parsed[name] = {"start": start, "end": end}
    return parsed


def report_broken(broken: list[BrokenFlow]) -> None:
    for item in broken:
        typer.echo(f"{item.id}: does not load\n  {item.error}")


@contextmanager
def errors_as_exits() -> Iterator[None]:
    try:
        yield
    except (DataEngineError, OSError) as error:
        typer.echo(error, err=True)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from error
