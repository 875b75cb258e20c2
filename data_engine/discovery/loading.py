"""One flow module to one checked flow."""

import traceback
from dataclasses import replace
from pathlib import Path

from data_engine.authoring.arguments import require
from data_engine.authoring.flow import Flow
from data_engine.authoring.origin import Origin
from data_engine.authoring.steps import Collect, Load, Read, WriteParquet, WriteTable
from data_engine.discovery.code import Code
from data_engine.discovery.importing import import_flow_module
from data_engine.errors import FlowValidationError
from data_engine.workspace import Workspace


def build_flow(workspace: Workspace, code: Code) -> Flow:
    """Whatever goes wrong becomes a `FlowValidationError` that names the author's file and line."""
    try:
        module = import_flow_module(code)
        require(callable(getattr(module, "build", None)), "The module needs a build() that returns a Flow.")
        built = module.build()
        if not isinstance(built, Flow):
            raise FlowValidationError(f"build() must return a Flow, not {type(built).__name__}.")
        description = getattr(module, "DESCRIPTION", None)
        require(isinstance(description, str | None), "DESCRIPTION must be a string.")
        flow = replace(built, origin=Origin(workspace, code.module.stem, description, code.version))
        check_runnable(flow)
    except (Exception, SystemExit) as error:
        where = _authors_line(error, code) or code.module
        raise FlowValidationError(f"{where}: {describe_error(error)}") from error
    return flow


def check_runnable(flow: Flow) -> None:
    """The rules that need the whole chain, and so cannot be checked call by call."""
    places = flow.places
    require(flow.steps, "The flow has no steps.")
    require(
        flow.trigger.mode != "upstream" or any(isinstance(step, Load) for step in flow.steps),
        'mode="upstream" needs a load() to follow.',
    )
    for step in flow.steps:
        if isinstance(step, WriteParquet):
            require(places.mirror, "write_parquet() needs an output folder. Add .mirror(root=...).")
        elif isinstance(step, Read):
            require(
                places.unit_has_file,
                "read() needs one source file. For a batch, use .collect(...).map(read_file).",
            )
        elif isinstance(step, Collect):
            require(step.root or places.source, "collect() needs root=, or a source in watch().")
        elif isinstance(step, WriteTable | Load):
            require(flow.origin.workspace, "write_table() and load() need a flow in a workspace.")


def describe_error(error: BaseException) -> str:
    """Our own errors are sentences; others need their type to make sense."""
    ours = type(error).__module__ == FlowValidationError.__module__
    return str(error) if ours else f"{type(error).__name__}: {error}".removesuffix(": ")


def _authors_line(error: BaseException, code: Code) -> str | None:
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename) in code.sources:
        return f"{error.filename}, line {error.lineno}"
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in code.sources
    ]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None
