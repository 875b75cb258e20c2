"""Workspaces as a Dagster Component, for `defs.yaml`."""

from dataclasses import dataclass
from typing import Annotated

import dagster as dg
from dagster.components.utils.translation import TranslationFn, TranslationFnResolver

from data_engine_dagster.factory import build_definitions
from data_engine_dagster.scaffolder import DataEngineScaffolder
from data_engine_dagster.translator import DataEngineAssetData, DataEngineTranslator

Translation = TranslationFn[DataEngineAssetData]


@dg.scaffold_with(DataEngineScaffolder)
@dataclass
class DataEngineComponent(dg.Component, dg.Resolvable):
    """Turns a Data Engine workspace, or a folder of them, into assets, jobs, sensors and schedules."""

    path: Annotated[
        str,
        dg.Resolver(
            lambda context, path: str(context.resolve_source_relative_path(path)),
            description="A workspace, or a folder of workspaces. A relative path starts at this file.",
            examples=["{{ context.project_root }}/workspaces"],
        ),
    ]
    translation: (
        Annotated[Translation, TranslationFnResolver[DataEngineAssetData](lambda data: {"data": data})] | None
    ) = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        translator = _ComponentTranslator(self.translation) if self.translation else None
        return build_definitions(self.path, translator=translator)


@dataclass(frozen=True)
class _ComponentTranslator(DataEngineTranslator):
    """Applies the `translation` of `defs.yaml` to each default spec."""

    translation: Translation

    def get_asset_spec(self, data: DataEngineAssetData) -> dg.AssetSpec:
        return self.translation(super().get_asset_spec(data), data)
