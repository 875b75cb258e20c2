"""The commands that show flows: `list`, `show` and `preview`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import dagster as dg
import polars as pl
import typer

from data_engine.errors import FlowValidationError
from data_engine.model.spec import FlowSpec
from data_engine_dagster.cli.arguments import (
    Inputs,
    OneFlow,
    errors_as_exits,
    one_flow,
    parse_dates,
    report_broken,
)
from data_engine_dagster.cli.home import UsageError, job_of, open_project, open_repositories, select


def list_flows() -> None:
    """List the flows, and any module that does not load."""
    with errors_as_exits():
        flows, broken = select(open_project(), None)
    rows = [
        (flow.id, flow.group, flow.trigger.mode, flow.origin.description or flow.label or "")
        for flow in flows
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    report_broken(broken)
    if broken:
        raise typer.Exit(1)


def show(flow: OneFlow) -> None:
    """Show a flow's trigger, paths and steps."""
    with errors_as_exits():
        found = one_flow(flow)
    typer.echo("\n".join(filter(None, [repr(found), found.origin.description])))


def preview(
    flow: OneFlow,
    use: Annotated[str | None, typer.Option(metavar="NAME", help="Stop at the value saved as NAME.")] = None,
    file: Annotated[Path | None, typer.Option(help="The source file. The default is the first.")] = None,
    inputs: Inputs = None,
    synthetic: Annotated[
        bool, typer.Option("--synthetic", help="Make rows up from the declared columns.")
    ] = False,
) -> None:
    """Run a flow on one file and print the result, changing nothing."""
    with errors_as_exits():
        found = one_flow(flow)
        try:
            with _resources_of(found) as resources:
                value = found.preview(use, file, parse_dates(inputs), synthetic, resources=resources)
        except FlowValidationError as error:
            raise UsageError(str(error)) from error
    if isinstance(value, Path) and value.suffix == ".parquet":
        value = pl.read_parquet(value.read_bytes())
    typer.echo(value.collect() if isinstance(value, pl.LazyFrame) else value)


@contextmanager
def _resources_of(flow: FlowSpec) -> Iterator[dict[str, object]]:
    """The resources that the project's definitions give the flow."""
    if not flow.resources:
        yield {}
        return
    job = job_of(flow.id, open_repositories())
    with dg.build_resources({key: job.resource_defs[key] for key in flow.resources}) as built:
        yield {key: getattr(built, key) for key in flow.resources}
