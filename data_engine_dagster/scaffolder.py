"""Writing a new project's first files, for `data-engine init` and for `dg scaffold defs`."""

from pathlib import Path

import dagster as dg
from pydantic import BaseModel, Field

STARTER = Path(__file__).parent / "starter"


def starter_files(folder: str) -> dict[Path, bytes]:
    """The files in a folder of the starter project, by their path inside it."""
    files = (
        path
        for path in sorted((STARTER / folder).rglob("*"))
        if path.suffix in (".py", ".csv", ".xlsx", ".toml")
    )
    return {path.relative_to(STARTER / folder): path.read_bytes() for path in files}


def sample_workspace(workspaces: Path) -> dict[Path, bytes]:
    """The files of a workspace with one flow, and of the `data` folder that the flow reads."""
    return {
        target / name: content
        for folder, target in (("workspaces", workspaces), ("data", workspaces.parent / "data"))
        for name, content in starter_files(folder).items()
    }


def create(path: Path, content: bytes) -> bool:
    """Write a file unless it exists, and return whether it was written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


class DataEngineScaffolderParams(BaseModel):
    path: str = Field(
        default="workspaces",
        description="A workspace or a folder of them, from the project's root. A missing one gets a sample.",
    )


class DataEngineScaffolder(dg.Scaffolder[DataEngineScaffolderParams]):
    @classmethod
    def get_scaffold_params(cls) -> type[DataEngineScaffolderParams]:
        return DataEngineScaffolderParams

    def scaffold(self, request: dg.ScaffoldRequest[DataEngineScaffolderParams]) -> None:
        given = Path(request.params.path)
        folder = (request.project_root or Path.cwd()) / given
        if not folder.exists():
            for path, content in sample_workspace(folder).items():
                create(path, content)
        start = "" if given.is_absolute() else "{{ context.project_root }}/"
        dg.scaffold_component(request, {"path": start + given.as_posix()})
