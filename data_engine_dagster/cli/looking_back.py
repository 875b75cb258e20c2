"""The commands that answer questions about the past: `history`, `diff` and `export`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from data_engine.planning.closing import CLOSINGS
from data_engine.runtime.history import differences, versions
from data_engine.runtime.history import export as exporting
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import prepare_facts
from data_engine.store.comparing import changed_rows, difference
from data_engine_dagster.cli.arguments import OneFlow, errors_as_exits, one_flow
from data_engine_dagster.cli.home import open_instance, open_project

MOST_ROWS_SHOWN = 200


def history(
    flow: OneFlow,
    file: Annotated[str | None, typer.Argument(help="As status names it. The default is all.")] = None,
) -> None:
    """Show each version of a flow's files: when it came, when it counted, and what was decided about it."""
    with opened_flow(flow) as opened:
        rows = versions.history(opened, file)
        closings = [] if file else opened.ledger.decisions(opened.id, CLOSINGS)
    times = pl.col(pl.Datetime(time_zone="*")).dt.strftime("%Y-%m-%d %H:%M:%S")
    short = pl.col("digest", "code").str.head(8)
    _echo(rows.with_columns(times, short, pl.col("decisions").list.join("; ")))
    typer.echo("Times are in UTC.")
    for one in closings:
        closed = f"Closed up to {one.subject['last_day']}" if one.subject else "All open"
        typer.echo(f"{closed}: {one.as_text()}")


def diff(
    flow: OneFlow,
    file: Annotated[str, typer.Argument(help="As status names it.")],
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="What tells rows apart. It may be repeated.")
    ] = None,
) -> None:
    """Show what a file changed against the version or file that it replaced, or would replace."""
    with opened_flow(flow) as opened:
        before, after, against = differences.sides_of(opened, file)
        rows, whole = changed_rows(before, after, key or ()), difference(before, after)
    typer.echo(f"{file} against {against}: {whole._replace(sums={})}.")
    if rows.height:
        _echo(rows.head(MOST_ROWS_SHOWN))
    if rows.height > MOST_ROWS_SHOWN:
        typer.echo(f"And {rows.height - MOST_ROWS_SHOWN:,} more, which flow.diff() gives.")
    for name, (old, new) in whole.sums.items():
        typer.echo(f"Sum of {name}: {old:,f} before, {new:,f} after")


def export(
    flow: OneFlow,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")],
    as_of: Annotated[
        str | None, typer.Option(metavar="TIME", help='"2026-04-05 09:30", or a day for its end.')
    ] = None,
) -> None:
    """Copy a flow's outputs as they are or were, with the kept originals and a manifest."""
    with opened_flow(flow) as opened:
        manifest = exporting.export(opened, to, as_of)
    typer.echo(f"Exported {opened.id} as of {manifest['as_of']}. Start at {to / 'manifest.json'}.")


@contextmanager
def opened_flow(name: str) -> Iterator[OpenFlow]:
    with errors_as_exits(), open_instance() as instance:
        project = open_project()
        prepare_facts(opened := project.open(one_flow(name, project), instance))
        yield opened


def _echo(rows: pl.DataFrame) -> None:
    with pl.Config(
        tbl_formatting="NOTHING",
        tbl_hide_dataframe_shape=True,
        tbl_hide_column_data_types=True,
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=1000,
        fmt_float="full",
    ):
        # A control character in someone's cell must not reach the terminal.
        text = pl.col(pl.String).str.replace_all(r"\p{Cc}", " ").fill_null("")
        typer.echo("\n".join(line.rstrip() for line in str(rows.with_columns(text)).splitlines()))
