"""Getting the frame that a step works on, and hashing its rows."""

import polars as pl

from data_engine.context.flow_context import FlowContext
from data_engine.errors import FlowValidationError
from data_engine.storage.batches import Rows, computed, in_memory


def current_rows(context: FlowContext, call: str) -> Rows:
    """The current value, on disk if it is lazy and large. A lazy one is computed once, and stays lazy."""
    value = context.current
    if isinstance(value, pl.LazyFrame):
        context.current = (rows := computed(value)).lazy()
        return rows
    if not isinstance(value, pl.DataFrame):
        raise FlowValidationError(
            f"{call}() needs a Polars frame, and was given {type(value).__name__}. "
            "Return a frame from the step before it, or name one with use=."
        )
    return value


def current_frame(context: FlowContext, call: str) -> pl.DataFrame:
    """The current value, whole and in memory."""
    return in_memory(current_rows(context, call))


def row_hashes(frame: pl.DataFrame) -> pl.Series:
    """A hash of each row. Hashes can be compared only within one schema and one version of Polars."""
    return frame.hash_rows() if frame.width else pl.Series(dtype=pl.UInt64)
