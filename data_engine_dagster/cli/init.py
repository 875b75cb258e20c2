"""`data-engine init`: write a small project that works."""

import json
import re
from importlib import metadata
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from data_engine_dagster.cli.arguments import errors_as_exits
from data_engine_dagster.cli.home import UsageError
from data_engine_dagster.naming import key_part
from data_engine_dagster.scaffolder import STARTER, create, sample_workspace, starter_files

DISTRIBUTION = "data-engine-dagster"
_ORIGIN_UNKNOWN = f"""\
# Add "{DISTRIBUTION} @ URL" with the address of its git repository or wheel.
# The bare name would be looked up on PyPI, where this package is not published.
dependencies = []"""


def make_project(folder: Path) -> dict[Path, bool]:
    """Write the project, keeping any file that is there already. Say for each file whether it was written."""
    files = {
        folder / "pyproject.toml": pyproject(folder.resolve().name, origin()).encode(),
        folder / "dagster.yaml": (STARTER / "dagster.yaml").read_bytes(),
        folder / ".gitignore": (STARTER / "gitignore.in").read_bytes(),
        **sample_workspace(folder / "workspaces"),
        **{folder / name: content for name, content in starter_files("month_end").items()},
    }
    try:
        return {path: create(path, content) for path, content in files.items()}
    except OSError as error:
        raise UsageError(
            f"{error.filename} cannot be made ({error.strerror}). Give a folder that you can write to."
        ) from error


def pyproject(folder_name: str, url: str | None) -> str:
    name = re.sub(r"[-_]+", "-", key_part(folder_name)).strip("-").lower()
    return Template((STARTER / "pyproject.toml.in").read_text("utf-8")).substitute(
        # A project cannot depend on its own name.
        name="flows" if name in ("", DISTRIBUTION) or name.startswith("dagster") else name,
        dependencies=f"dependencies = [{json.dumps(f'{DISTRIBUTION} @ {url}')}]" if url else _ORIGIN_UNKNOWN,
    )


def origin() -> str | None:
    """The URL from which this package was installed, if the installer recorded one."""
    try:
        noted = metadata.distribution(DISTRIBUTION).read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return None
    if not noted:
        return None
    source = json.loads(noted)
    url: str = source["url"]
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{url}#subdirectory={source['subdirectory']}" if "subdirectory" in source else url


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")]) -> None:
    """Make a project with two flows, their sample files and a test, overwriting nothing."""
    with errors_as_exits():
        files = make_project(folder)
    for path, written in files.items():
        typer.echo(f"wrote {path}" if written else f"kept  {path}, which was there already")
    typer.echo(f"\nNext, in {folder}: data-engine run --once, or dagster dev for the UI.")
