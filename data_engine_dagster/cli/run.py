"""`data-engine run`, with and without `--once`."""

import os
import runpy
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from data_engine.errors import FlowValidationError
from data_engine.model.inputs import parse_inputs
from data_engine.model.spec import FlowSpec
from data_engine.runtime.alerting.sending import alert_about_loading
from data_engine.runtime.board.page import keep_board_without_a_look
from data_engine_dagster.cli.arguments import Flows, Inputs, errors_as_exits, parse_dates, report_broken
from data_engine_dagster.cli.home import UsageError, dagster_home, open_instance, open_project, select
from data_engine_dagster.cli.one_pass import MOST_RUNS_AT_ONCE, run_pass
from data_engine_dagster.cli.own_definitions import DEFAULT_MODULE, named_modules
from data_engine_dagster.cli.run_process import RunProcesses
from data_engine_dagster.cli.waker import waking


def run(
    flows: Flows = None,
    once: Annotated[bool, typer.Option("--once", help="Make one pass, then stop.")] = False,
    force: Annotated[bool, typer.Option("--force", help="With --once: also run what is up to date.")] = False,
    inputs: Inputs = None,
    port: Annotated[int, typer.Option(help="Without --once: the UI's port.")] = 3000,
) -> None:
    """Start Dagster's daemon and UI; or, with --once, do what is due and stop."""
    with errors_as_exits():
        if once:
            with RunProcesses(MOST_RUNS_AT_ONCE) as processes:
                raise typer.Exit(_run_once(flows, force, parse_dates(inputs), processes))
        if flows or force or inputs:
            raise UsageError("FLOW, --force and --input need --once.")
        with RunProcesses(1) as processes:
            project = open_project()
            os.environ["DAGSTER_HOME"] = str(dagster_home())
            with waking(project, open_instance(), processes.all[0]):
                _run_dagster(port)


def _run_dagster(port: int) -> None:
    sys.argv = ["dagster", "dev", "--host", "127.0.0.1", "--port", str(port)]
    # Dagster reads pyproject.toml itself, code location name included, but not dg.toml.
    if not named_modules() or Path("dg.toml").is_file():
        sys.argv += [f"--module-name={name}" for name in named_modules() or [DEFAULT_MODULE]]
    # A shell makes its background jobs ignore SIGINT. Dagster would then ignore SIGTERM too, and so would
    # the processes that it stops with SIGINT. Restoring the usual handler lets all of them be stopped.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    runpy.run_module("dagster", run_name="__main__")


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
            for process in processes.all:
                process.interrupt(instance)
            typer.echo("Stopped. What had finished is kept, and the next run resumes.", err=True)
            os._exit(130)  # This ends the runs' processes too, without waiting for their steps.
    for workspace in project.workspaces:
        alert_about_loading(workspace, project.broken)
    for one in project.broken:
        keep_board_without_a_look(one.workspace, one.name, one.error)
    for flow in flows:
        result = results[flow.id]
        typer.echo(f"{flow.id}: {result.summary}")
        for line in (*result.notes, *result.errors):
            typer.echo(f"  {line}")
    report_broken(broken)
    return int(
        bool(broken) or any(result.errors or (names and result.not_started) for result in results.values())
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
