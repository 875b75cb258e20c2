"""What flow authors import."""

from data_engine.authoring.batch import Batch, FileRef
from data_engine.authoring.context import FlowContext
from data_engine.authoring.flow import Flow
from data_engine.discovery.catalog import discover_flows, load_flow
from data_engine.errors import (
    DataEngineError,
    DataError,
    FlowExecutionError,
    FlowValidationError,
    LockTimeoutError,
)

__all__ = [
    "Batch",
    "DataEngineError",
    "DataError",
    "FileRef",
    "Flow",
    "FlowContext",
    "FlowExecutionError",
    "FlowValidationError",
    "LockTimeoutError",
    "discover_flows",
    "load_flow",
]
