"""The commands that guard what has been reported: `close`, `reopen`, `approve` and `reject`."""

from typing import Annotated

import typer

from data_engine.runtime.commands import closing
from data_engine_dagster.cli.arguments import OneFlow
from data_engine_dagster.cli.looking_back import opened_flow

Period = Annotated[str, typer.Argument(help="Such as 2026-03, 2026-Q1, 2026 or 2026-03-31.")]
HeldFiles = Annotated[
    list[str] | None,
    typer.Argument(metavar="[FILE]...", help="As status names them. The default is all that are held."),
]
By = Annotated[str, typer.Option(help="Who decides. The default is your login.")]
Note = Annotated[str, typer.Option(help="Why.")]


def close(flow: OneFlow, period: Period, by: By = "", note: Note = "") -> None:
    """Close a period and all before it. Any change to their rows is then held until it is approved."""
    with opened_flow(flow) as opened:
        typer.echo("\n".join(closing.close(opened, period, by, note)))


def reopen(flow: OneFlow, period: Period, by: By = "", note: Note = "") -> None:
    """Open a closed period and all after it. The changes that were held there then count."""
    with opened_flow(flow) as opened:
        typer.echo("\n".join(closing.reopen(opened, period, by, note)))


def approve(flow: OneFlow, files: HeldFiles = None, by: By = "", note: Note = "") -> None:
    """Let held changes into the outputs."""
    with opened_flow(flow) as opened:
        typer.echo("\n".join(closing.approve(opened, files or (), by, note)) or "Nothing is held.")


def reject(flow: OneFlow, files: HeldFiles = None, by: By = "", note: Note = "") -> None:
    """Keep held changes out of the outputs, or withdraw a file that has loaded."""
    with opened_flow(flow) as opened:
        typer.echo("\n".join(closing.reject(opened, files or (), by, note)) or "Nothing is held.")
