"""Loading a project's own definitions module.

A project may translate asset keys. The command must use the same keys as the UI, or it would start a second
history.
"""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg

from data_engine.errors import DataEngineError, describe_error
from data_engine.workspace.folders import read_toml
from data_engine_dagster import internals
from data_engine_dagster.io_managers.flow_outputs import FlowOutput, keys_by_output
from data_engine_dagster.project import Project
from data_engine_dagster.translator import DataEngineAssetData, DataEngineTranslator

DEFAULT_MODULE = "data_engine_dagster.definitions"


def named_modules() -> list[str]:
    """The definitions modules of the project in this folder, by the rules of `dagster dev` and `dg`."""
    tools = _read("pyproject.toml").get("tool", {})
    plain = tools.get("dagster", {})
    if "module_name" in plain:
        return [plain["module_name"]]
    if "modules" in plain:
        return [module["name"] for module in plain["modules"]]
    if project := (_read("dg.toml") or tools.get("dg", {})).get("project"):
        return [project.get("code_location_target_module") or f"{project.get('root_module')}.definitions"]
    return []


def load_repositories(modules: list[str]) -> list[dg.RepositoryDefinition]:
    folders = (str(folder) for folder in (Path.cwd(), Path.cwd() / "src") if folder.is_dir())
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    repositories = []
    for module in modules:
        try:
            repositories += internals.loaded_repositories(
                list(vars(importlib.import_module(module)).values())
            )
        except Exception as error:
            raise DataEngineError(
                f"The project's definitions, {module}, do not load. {_with_causes(error)}"
            ) from error
    return repositories


def project_of(repositories: list[dg.RepositoryDefinition]) -> Project:
    """Join the workspaces in these repositories into one project, whichever components defined them."""
    keys = keys_by_output(node for repository in repositories for node in internals.assets_in(repository))
    return Project(sorted({place.workspace for place in keys}), _AsDefined(keys))


@dataclass(frozen=True)
class _AsDefined(DataEngineTranslator):
    """Gives each output the key that it has in the project's definitions."""

    keys: dict[FlowOutput, dg.AssetKey]

    def get_asset_spec(self, data: DataEngineAssetData) -> dg.AssetSpec:
        spec = super().get_asset_spec(data)
        if data.flow is None or data.kind == "source":
            return spec
        place = FlowOutput(data.flow.workspace.root, data.name, data.output)
        return spec.replace_attributes(key=self.keys.get(place, spec.key))


def _with_causes(error: BaseException) -> str:
    """Include the causes, because Dagster's own errors say only where, and the innermost says what to do."""
    text, cause = describe_error(error), error.__cause__
    return text if cause is None or str(cause) in text else f"{text}\n{_with_causes(cause)}"


def _read(name: str) -> dict[str, Any]:
    return read_toml(Path(name)) if Path(name).is_file() else {}
