"""Data Engine workspaces as Dagster definitions."""

from data_engine_dagster.component import DataEngineComponent
from data_engine_dagster.factory import build_definitions
from data_engine_dagster.io_managers.database import DatabaseIOManager
from data_engine_dagster.io_managers.mirror import MirrorIOManager
from data_engine_dagster.translator import DataEngineAssetData, DataEngineTranslator

__all__ = [
    "DataEngineAssetData",
    "DataEngineComponent",
    "DataEngineTranslator",
    "DatabaseIOManager",
    "MirrorIOManager",
    "build_definitions",
]
