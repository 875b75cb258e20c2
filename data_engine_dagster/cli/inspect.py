"""`data-engine inspect`: show what files hold, and draft a flow that reads them."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from data_engine.errors import DataEngineError
from data_engine_dagster.cli.home import UsageError, open_project
from data_engine_dagster.scaffolder import create

_FLOW = re.compile(r"(?:([A-Za-z][\w-]*)/)?([A-Za-z]\w*)", re.ASCII)


def inspect(
    path: Annotated[Path, typer.Argument(metavar="PATH", exists=True, help="A file or a folder.")],
    write: Annotated[str | None, typer.Option(metavar="FLOW", help="Save a flow of this name.")] = None,
) -> None:
    """Show the tables in a file or a folder, and the options that read them."""
    from data_engine.reading.inspection import writing
    from data_engine.reading.inspection.draft import draft_of

    try:
        targets = _targets(write) if write else None
    except DataEngineError as error:
        raise typer.BadParameter(str(error), param_hint="--write") from error
    draft = draft_of(path.absolute())
    typer.echo("\n".join(writing.report(draft)) or f"{path} has no file of a kind that can be read.")
    if not draft.columns:
        raise typer.Exit(1)
    if targets:
        module, layouts = targets
        try:
            source = Path(os.path.relpath(path.resolve(), module.parents[1].resolve()))
        except ValueError:  # It is on another drive.
            source = path.resolve()
        create(layouts, writing.layouts_text(draft).encode())
        create(
            module,
            writing.module_text(draft, module.stem, source.as_posix(), is_folder=path.is_dir()).encode(),
        )
        typer.echo(f"\nWrote {module}\nWrote {layouts}")
        typer.echo(f"Look at the lines marked CHECK there, and then: data-engine run --once {write}")


def _targets(flow: str) -> tuple[Path, Path]:
    """Where the module and its layouts go."""
    if not (found := _FLOW.fullmatch(flow)):
        raise UsageError("Give a name of letters, digits and underscores, or workspace/name.")
    is_project = Path("workspaces").is_dir() or Path("pyproject.toml").is_file()
    roots = [workspace.root for workspace in open_project().workspaces] if is_project else []
    chosen = [root for root in roots if found[1] in (None, root.name)]
    if roots and len(chosen) != 1:
        raise UsageError(f"Say which workspace: {', '.join(f'{root.name}/{found[2]}' for root in roots)}.")
    root = chosen[0] if chosen else Path("workspaces", found[1] or "my_workspace")
    targets = root / "flow_modules" / f"{found[2]}.py", root / "config" / f"{found[2]}.toml"
    for target in (*targets, root / "databases" / f"{found[2]}.duckdb"):
        if target.exists():
            raise UsageError(f"{target} exists, and nothing is overwritten. Give another name.")
    return targets
