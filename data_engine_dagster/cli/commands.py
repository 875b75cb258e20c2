"""The commands, and what they print."""

import json
import os
import runpy
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, cast

import dagster as dg
import dotenv
import polars as pl
import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from data_engine.authoring.flow import Flow
from data_engine.errors import DataEngineError, FlowValidationError, UnavailableError
from data_engine.model.inputs import parse_inputs
from data_engine.model.spec import FlowSpec
from data_engine.runtime.alerting.sending import alert_about_loading
from data_engine.runtime.commands import deciding, forgetting
from data_engine.runtime.preparing.prepare import prepare
from data_engine.workspace.catalog import BrokenFlow
from data_engine_dagster.cli.home import (
    UsageError,
    dagster_home,
    is_called,
    open_instance,
    open_project,
    select,
    select_vanished,
)
from data_engine_dagster.cli.init import make_project
from data_engine_dagster.cli.inspect import inspect
from data_engine_dagster.cli.one_pass import MOST_RUNS_AT_ONCE, run_pass
from data_engine_dagster.cli.own_definitions import DEFAULT_MODULE, named_modules
from data_engine_dagster.cli.run_process import RunProcesses
from data_engine_dagster.cli.waker import waking
from data_engine_dagster.looker import Looker
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import status_text

app = typer.Typer(
    help="Run and inspect the flows of the project in this folder.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_VANISHED = "The flow no longer exists. What it wrote stays until: data-engine forget FLOW"

Flows = Annotated[list[str] | None, typer.Argument(metavar="[FLOW]...", help="name, or workspace/name.")]
OneFlow = Annotated[str, typer.Argument(metavar="FLOW", help="name, or workspace/name.")]
Files = Annotated[
    list[str] | None, typer.Argument(metavar="[FILE]...", help="As status names them. The default is all.")
]
Inputs = Annotated[
    list[str] | None, typer.Option("--input", metavar="NAME=START..END", help="A manual flow's date range.")
]


@app.callback()
def _start() -> None:
    dotenv.load_dotenv(".env", override=True)  # Dagster's own commands read this file too.


@app.command()
def run(
    flows: Flows = None,
    once: Annotated[bool, typer.Option("--once", help="Make one pass, then stop.")] = False,
    force: Annotated[bool, typer.Option("--force", help="With --once: also run what is up to date.")] = False,
    inputs: Inputs = None,
    port: Annotated[int, typer.Option(help="Without --once: the UI's port.")] = 3000,
) -> None:
    """Start Dagster's daemon and UI; or, with --once, do what is due and stop."""
    with _errors_as_exits():
        if once:
            with RunProcesses(MOST_RUNS_AT_ONCE) as processes:
                raise typer.Exit(_run_once(flows, force, _parse(inputs), processes))
        if flows or force or inputs:
            raise UsageError("FLOW, --force and --input need --once.")
        with RunProcesses(1) as processes:
            project = open_project()
            os.environ["DAGSTER_HOME"] = str(dagster_home())
            with waking(project, open_instance(), processes.all[0]):
                _run_dagster(port)


def _run_dagster(port: int) -> None:
    # Dagster reads pyproject.toml itself, code location name included, but not dg.toml.
    modules = [] if named_modules() and not Path("dg.toml").is_file() else named_modules() or [DEFAULT_MODULE]
    module = [f"--module-name={name}" for name in modules]
    sys.argv = ["dagster", "dev", "--host", "127.0.0.1", "--port", str(port), *module]
    # A shell makes its background jobs ignore SIGINT. Dagster would then ignore SIGTERM too, and so would
    # the processes that it stops with SIGINT. Restoring the usual handler lets all of them be stopped.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    runpy.run_module("dagster", run_name="__main__")


@app.command()
def status(
    flows: Flows = None,
    as_json: Annotated[bool, typer.Option("--json", help="One entry for each file.")] = False,
) -> None:
    """Count each flow's files by state. With FLOW, say what became of each file."""
    with _errors_as_exits():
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
    _report_broken(broken)


@app.command()
def restore(flow: OneFlow, files: Files = None) -> None:
    """Put back the outputs of files that were deleted."""
    with _errors_as_exits(), open_instance() as instance:
        project = open_project()
        lines = deciding.restore(project.open(_one(flow, project), instance), files or ())
    typer.echo("\n".join(lines) or "There is nothing to restore.")


@app.command()
def forget(
    flow: OneFlow,
    files: Files = None,
    orphans: Annotated[
        bool, typer.Option("--orphans", help="With no FILE: also take kept and restored files.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
) -> None:
    """Delete for good what belongs to files that are gone, or to a flow that no longer exists."""
    with _errors_as_exits(), open_instance() as instance:
        project = open_project()
        if vanished := _vanished(flow, project, instance):
            lines = forgetting.forget_vanished(vanished, files or (), dry_run=dry_run)
        else:
            opened = project.open(_one(flow, project), instance)
            lines = forgetting.forget(opened, files or (), orphans=orphans, dry_run=dry_run)
        if not [typer.echo(line) for line in lines]:  # type: ignore[func-returns-value]
            typer.echo("There is nothing to forget.")


@app.command()
def rename(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The flow whose module has vanished.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The flow that is to have its files.")],
) -> None:
    """Let a flow take over the files and outputs of one whose module has vanished."""
    with _errors_as_exits(), open_instance() as instance:
        project = open_project()
        opened = project.open(_one(new, project), instance)
        with suppress(UnavailableError):  # It may well be waiting for this very command.
            prepare(opened)
        if not (vanished := select_vanished(project, [old])):
            raise UsageError(f"There is no vanished flow {old!r}. See: data-engine status")
        for line in deciding.rename(opened, vanished[0].stores):
            typer.echo(line)


@app.command()
def adopt(flow: OneFlow) -> None:
    """Take over what another ledger wrote to a flow's outputs."""
    with _errors_as_exits(), open_instance() as instance:
        project = open_project()
        for line in deciding.adopt(project.open(_one(flow, project), instance)):
            typer.echo(line)


@app.command("list")
def list_flows() -> None:
    """List the flows, and any module that does not load."""
    with _errors_as_exits():
        flows, broken = select(open_project(), None)
    rows = [
        (flow.id, flow.group, flow.trigger.mode, flow.origin.description or flow.label or "")
        for flow in flows
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    _report_broken(broken)


@app.command()
def show(flow: OneFlow) -> None:
    """Show a flow's trigger, paths and steps."""
    with _errors_as_exits():
        found = _one(flow)
    typer.echo("\n".join(filter(None, [repr(found), found.origin.description])))


@app.command()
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
    with _errors_as_exits():
        found = _one(flow)
        try:
            value = found.preview(use=use, file=file, inputs=_parse(inputs), synthetic=synthetic)
        except FlowValidationError as error:
            raise UsageError(str(error)) from error
    if isinstance(value, Path) and value.suffix == ".parquet":
        value = pl.read_parquet(value.read_bytes())
    typer.echo(value.collect() if isinstance(value, pl.LazyFrame) else value)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")]) -> None:
    """Make a project with two flows, their sample files and a test, overwriting nothing."""
    with _errors_as_exits():
        files = make_project(folder)
    for path, written in files.items():
        typer.echo(f"wrote {path}" if written else f"kept  {path}, which was there already")
    typer.echo(f"\nNext, in {folder}: data-engine run --once, or dagster dev for the UI.")


app.command()(inspect)


def _run_once(names: list[str] | None, force: bool, inputs: dict[str, Any], processes: RunProcesses) -> int:
    project = open_project()
    with open_instance() as instance:
        flows, broken = select(project, names)
        if not names:
            flows = [
                flow
                for flow in flows
                if all(item.name in inputs or not item.required for item in flow.manual_inputs)
            ]
        _check_inputs(flows, inputs)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        try:
            with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
                results = run_pass(project, instance, flows, progress, processes, force=force, inputs=inputs)
        except KeyboardInterrupt:
            typer.echo("Stopped. What had finished is kept, and the next run resumes.", err=True)
            os._exit(130)  # This ends the runs' processes too, without waiting for their steps.
    for workspace in project.workspaces:
        alert_about_loading(workspace, project.broken)
    for flow in flows:
        result = results[flow.id]
        counts = status_text.count_states(status.state for status in result.statuses)
        summary = "did not finish" if result.stopped else f"ran {result.ran}; {counts}"
        typer.echo(f"{flow.id}: {'not run' if result.held_back else summary}")
        for line in (*result.notes, *result.errors):
            typer.echo(f"  {line}")
    _report_broken(broken)
    return int(
        bool(broken) or any(result.errors or (names and result.held_back) for result in results.values())
    )


def _check_inputs(flows: list[FlowSpec], inputs: dict[str, Any]) -> None:
    if unknown := inputs.keys() - {item.name for flow in flows for item in flow.manual_inputs}:
        raise UsageError(f"None of these flows takes the input {min(unknown)!r}.")
    for flow in flows:
        for item in flow.manual_inputs:
            if item.required and item.name not in inputs:
                raise UsageError(f"{flow.id} needs --input {item.name}=START..END ({item.label}).")
            try:
                parse_inputs([item], {item.name: inputs.get(item.name)})
            except FlowValidationError as error:
                raise UsageError(str(error)) from error


def _parse(inputs: list[str] | None) -> dict[str, Any]:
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


def _vanished(name: str, project: Project, instance: dg.DagsterInstance) -> forgetting.VanishedFlow | None:
    """The vanished flow with this name. One that was only renamed is first taken over, and so is none."""
    for other in project.flows.values() if select_vanished(project, [name]) else ():
        with suppress(UnavailableError):
            prepare(project.open(other, instance))
    return next(iter(select_vanished(project, [name])), None)


def _one(name: str, project: Project | None = None) -> Flow:
    flows, broken = select(project or open_project(), [name])
    if broken:
        raise broken[0].error
    return cast(Flow, flows[0])


def _row(flow_id: str, file: str | None, state: str, reason: str) -> dict[str, str | None]:
    workspace, _, flow = flow_id.partition("/")
    return {"workspace": workspace, "flow": flow, "file": file, "state": state, "reason": reason}


def _report_broken(broken: list[BrokenFlow]) -> None:
    for item in broken:
        typer.echo(f"{item.id}: does not load\n  {item.error}")


@contextmanager
def _errors_as_exits() -> Iterator[None]:
    try:
        yield
    except DataEngineError as error:
        typer.echo(error, err=True)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from error
