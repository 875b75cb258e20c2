"""The commands that decide about files and flows: `restore`, `forget`, `rename` and `adopt`."""

from contextlib import suppress
from typing import Annotated

import dagster as dg
import typer

from data_engine.errors import UnavailableError
from data_engine.runtime.commands import deciding, forgetting
from data_engine.runtime.commands.vanished import VanishedFlow, forget_vanished
from data_engine.runtime.preparing.prepare import prepare
from data_engine_dagster.cli.arguments import Files, OneFlow, errors_as_exits, one_flow
from data_engine_dagster.cli.home import UsageError, open_instance, open_project, select_vanished
from data_engine_dagster.project import Project


def restore(flow: OneFlow, files: Files = None) -> None:
    """Put back the outputs of files that were deleted."""
    with errors_as_exits(), open_instance() as instance:
        project = open_project()
        lines = deciding.restore(project.open(one_flow(flow, project), instance), files or ())
    typer.echo("\n".join(lines) or "There is nothing to restore.")


def forget(
    flow: OneFlow,
    files: Files = None,
    orphans: Annotated[
        bool, typer.Option("--orphans", help="With no FILE: also take kept and restored files.")
    ] = False,
    history: Annotated[bool, typer.Option("--history", help="Also take what keep_history holds.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
) -> None:
    """Delete for good what belongs to files that are gone, or to a flow that no longer exists."""
    with errors_as_exits(), open_instance() as instance:
        project = open_project()
        if vanished := _vanished(flow, project, instance):
            lines = forget_vanished(vanished, files or (), history=history, dry_run=dry_run)
        else:
            opened = project.open(one_flow(flow, project), instance)
            lines = forgetting.forget(opened, files or (), orphans=orphans, history=history, dry_run=dry_run)
        line = None
        for line in lines:  # Each is printed as it comes, in case an error stops the rest.
            typer.echo(line)
        if line is None:
            typer.echo("There is nothing to forget.")


def rename(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The flow whose module has vanished.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The flow that is to have its files.")],
) -> None:
    """Let a flow take over the files and outputs of one whose module has vanished."""
    with errors_as_exits(), open_instance() as instance:
        project = open_project()
        opened = project.open(one_flow(new, project), instance)
        with suppress(UnavailableError):  # It may well be waiting for this very command.
            prepare(opened)
        if not (vanished := select_vanished(project, [old])):
            raise UsageError(f"There is no vanished flow {old!r}. See: data-engine status")
        for line in deciding.rename(opened, vanished[0].stores):
            typer.echo(line)


def adopt(flow: OneFlow) -> None:
    """Take over what another ledger wrote to a flow's outputs."""
    with errors_as_exits(), open_instance() as instance:
        project = open_project()
        for line in deciding.adopt(project.open(one_flow(flow, project), instance)):
            typer.echo(line)


def _vanished(name: str, project: Project, instance: dg.DagsterInstance) -> VanishedFlow | None:
    """The vanished flow with this name. One that was only renamed is first taken over, and so is none."""
    for other in project.flows.values() if select_vanished(project, [name]) else ():
        with suppress(UnavailableError):
            prepare(project.open(other, instance))
    return next(iter(select_vanished(project, [name])), None)
