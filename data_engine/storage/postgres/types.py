"""Which Postgres type holds each Polars type, and values as the text that COPY takes."""

import re
from datetime import date

import polars as pl

from data_engine.errors import DataError
from data_engine.storage.widening import cast_exactly, common_type

SYSTEM_COLUMNS = frozenset({"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"})

_PLAIN: dict[str, pl.DataType] = {
    "boolean": pl.Boolean(),
    "smallint": pl.Int16(),
    "integer": pl.Int32(),
    "bigint": pl.Int64(),
    "real": pl.Float32(),
    "double precision": pl.Float64(),
    "text": pl.String(),
    "bytea": pl.Binary(),
    "date": pl.Date(),
    "time without time zone": pl.Time(),
    "timestamp without time zone": pl.Datetime("us"),
    "timestamp with time zone": pl.Datetime("us", "UTC"),
    "interval": pl.Duration("us"),
}
_DIGITS_OF_SECONDS = re.compile(r"(?<=^time)\((\d)\)|(?<=^timestamp)\((\d)\)|(?<=^interval)\((\d)\)")


def nearest_type(dtype: pl.DataType) -> pl.DataType:
    """The type in which Postgres gives such values back. It may hold only some of them."""
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(nearest_type(pl.Series(dtype=dtype.inner).dtype))
    if isinstance(dtype, pl.Datetime):
        return pl.Datetime("us", dtype.time_zone and "UTC")
    if isinstance(dtype, pl.Duration):
        return pl.Duration("us")
    return pl.Int16() if dtype == pl.Int8 else common_type(dtype)


def sql_type(dtype: pl.DataType) -> str | None:
    """The Postgres type as `format_type` spells it, if there is one. A column of only nulls is text."""
    if isinstance(dtype, pl.List):
        inner = pl.Series(dtype=dtype.inner).dtype
        return None if inner.is_nested() or not (kind := sql_type(inner)) else f"{kind}[]"
    if isinstance(dtype, pl.Decimal):
        return f"numeric({dtype.precision},{dtype.scale})"
    return "text" if dtype == pl.Null else next((kind for kind, one in _PLAIN.items() if one == dtype), None)


def polars_type(kind: str) -> pl.DataType:
    """Types that Polars lacks, such as uuid and jsonb, are written and read as text."""
    if kind.endswith("[]"):
        return pl.List(polars_type(kind.removesuffix("[]")))
    if digits := re.fullmatch(r"numeric\((\d+),(\d+)\)", kind):
        return pl.Decimal(min(38, int(digits[1])), min(38, int(digits[1]), int(digits[2])))
    return _PLAIN.get(_DIGITS_OF_SECONDS.sub("", kind), pl.String())


def would_round(values: pl.Series, kind: str) -> bool:
    """Whether Postgres would silently round a time, or cut a text's trailing spaces, to fit this type."""
    values = _flat(values)
    if longest := re.match(r"character(?: varying)?\((\d+)\)", kind):
        return bool((values.str.len_chars() > int(longest[1])).any())
    if not isinstance(values.dtype, pl.Time | pl.Datetime | pl.Duration):
        return False
    found = _DIGITS_OF_SECONDS.search(kind)
    digits = int(found[0][1]) if found else 6
    return bool((values.to_physical() % 10 ** ((9 if values.dtype == pl.Time else 6) - digits) != 0).any())


def storable(column: pl.Series) -> pl.Series:
    """The column in a type that Postgres has. Raises `DataError` rather than change a value."""
    dtype = nearest_type(column.dtype)
    if not (kind := sql_type(dtype)):
        problem = "Postgres has no such type. Unnest it, or make it text, as with struct.json_encode()"
    elif (cast := cast_exactly(column, dtype)) is None or would_round(cast, kind):
        problem = "Postgres cannot hold its values exactly. Round them, or cast the column to another type"
    elif (flat := _flat(cast)).dtype == pl.String and flat.str.contains("\0", literal=True).any():
        problem = "Postgres cannot hold the NUL character in it. Remove that, or cast the column to Binary"
    elif isinstance(flat.dtype, pl.Date | pl.Datetime) and not _is_in_calendar(flat):
        problem = "it has a date outside the years 1 to 9999. Correct that"
    else:
        return cast
    raise DataError(f'Column "{column.name}" is {column.dtype}, and {problem}.')


def _is_in_calendar(values: pl.Series) -> bool:
    return values.cast(pl.Date).is_between(date.min, date.max).all()


def _flat(values: pl.Series) -> pl.Series:
    return values.explode(empty_as_null=False) if isinstance(values.dtype, pl.List) else values


def as_csv(frame: pl.DataFrame) -> str:
    """Every value is quoted, so that only a null is empty."""
    texts = frame.select(_as_text(pl.nth(place), dtype) for place, dtype in enumerate(frame.dtypes))
    return texts.write_csv(include_header=False, quote_style="non_numeric")


def as_array(column: pl.Series) -> str:
    return str(column.implode().to_frame().select(_as_text(pl.first(), pl.List(column.dtype))).item())


def _as_text(value: pl.Expr, dtype: object) -> pl.Expr:
    if isinstance(dtype, pl.List):
        item = '"' + _as_text(pl.element(), dtype.inner).str.replace_all(r'(["\\])', r"\$1") + '"'
        return ("{" + value.list.eval(item.fill_null("NULL")).list.join(",") + "}").name.keep()
    if dtype == pl.Binary:
        return value.bin.encode("hex").str.replace("^", r"\x")
    if dtype == pl.Duration:
        return value.to_physical().cast(pl.String) + " microseconds"
    if dtype == pl.Time:
        return value.dt.to_string("%H:%M:%S%.6f")
    return value.cast(pl.String)
