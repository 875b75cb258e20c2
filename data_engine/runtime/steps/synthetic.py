"""Made-up rows for `preview(synthetic=True)`."""

import random
from datetime import date, datetime, time, timedelta

import polars as pl

from data_engine.errors import FlowValidationError
from data_engine.model.steps import Columns

ROWS = 12


def synthetic_frame(columns: Columns, label: str) -> pl.DataFrame:
    """Rows with no nulls, for the declared columns. Each is seeded by its name, so that frames join."""
    if not columns:
        raise FlowValidationError(
            f"synthetic=True needs the columns of {label}. Declare them as columns= in read() or expect()."
        )
    return pl.DataFrame([_column(name, dtype or pl.String) for name, dtype in columns.items()])


def _column(name: str, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    numbers = random.Random(name).sample(range(1, 100), ROWS)
    values: list[object]
    if dtype.is_integer():
        values = list(numbers)
    elif dtype.is_numeric():
        return pl.Series(name, [number * 1.25 for number in numbers]).cast(
            pl.Decimal(38, 2) if dtype is pl.Decimal else dtype
        )
    elif dtype == pl.Boolean:
        values = [number % 2 == 0 for number in numbers]
    elif dtype == pl.Date:
        values = [date(2026, 1, 1) + timedelta(days=number) for number in numbers]
    elif dtype == pl.Datetime:
        values = [datetime(2026, 1, 1) + timedelta(hours=7 * number) for number in numbers]
    elif dtype == pl.Duration:
        values = [timedelta(minutes=number) for number in numbers]
    elif dtype == pl.Time:
        values = [time(number // 6, number % 6 * 10) for number in numbers]
    elif isinstance(dtype, pl.Enum):
        values = [dtype.categories[number % len(dtype.categories)] for number in numbers]
    elif dtype.is_nested():
        values = [None] * ROWS
    else:
        values = [f"{name} {number}" for number in numbers]
    return pl.Series(name, values).cast(dtype)
