"""The one rule for columns whose type drifts: widen when every value survives, otherwise refuse."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain

import polars as pl

from data_engine.errors import DataError

EXACT_IN_FLOAT = 2**53
"""A float holds every integer up to this. It holds some larger ones, but prints other digits for them."""

_INTEGERS = (pl.Int8, pl.UInt8, pl.Int16, pl.UInt16, pl.Int32, pl.UInt32, pl.Int64, pl.UInt64)
_TEXT = (pl.String, pl.Categorical, pl.Enum)
_UNITS = ("ms", "us", "ns")
_COMMON_TYPES: dict[type[pl.DataType], pl.DataType] = {
    pl.UInt8: pl.Int16(),
    pl.UInt16: pl.Int32(),
    pl.UInt32: pl.Int64(),
    pl.UInt64: pl.Decimal(20, 0),
    pl.Int128: pl.Decimal(38, 0),
    pl.UInt128: pl.Decimal(38, 0),
    pl.Float16: pl.Float32(),
    pl.Categorical: pl.String(),
    pl.Enum: pl.String(),
}


def wider_types(a: pl.DataType, b: pl.DataType) -> list[pl.DataType]:
    """The types that could hold both, best first. The caller checks that its values survive in one."""
    if a == b or b == pl.Null:
        return [a]
    if a == pl.Null:
        return [b]
    if a.is_numeric() and b.is_numeric():
        return _wider_numbers(a, b)
    if isinstance(a, _TEXT) and isinstance(b, _TEXT):
        return [pl.String()]
    if isinstance(a, pl.Date | pl.Datetime) and isinstance(b, pl.Date | pl.Datetime):
        return _wider_datetimes(a, b)
    if isinstance(a, pl.Duration) and isinstance(b, pl.Duration):
        return [a, b] if _UNITS.index(a.time_unit) > _UNITS.index(b.time_unit) else [b, a]
    if isinstance(a, pl.List | pl.Array) and isinstance(b, pl.List | pl.Array):
        return [pl.List(inner) for inner in wider_types(_instance(a.inner), _instance(b.inner))]
    if isinstance(a, pl.Struct) and isinstance(b, pl.Struct):
        left, right = pl.Schema(a.to_schema()), pl.Schema(b.to_schema())
        if left.keys() == right.keys():
            fields = {name: wider_types(dtype, right[name]) for name, dtype in left.items()}
            if all(fields.values()):
                return [pl.Struct({name: options[0] for name, options in fields.items()})]
    return []


def _instance(dtype: object) -> pl.DataType:
    return dtype if isinstance(dtype, pl.DataType) else dtype()  # type: ignore[operator]


def _wider_numbers(a: pl.DataType, b: pl.DataType) -> list[pl.DataType]:
    scales = [dtype.scale for dtype in (a, b) if isinstance(dtype, pl.Decimal)]
    floats: list[pl.DataType] = [pl.Float64()] if a.is_float() or b.is_float() else []
    if scales:
        return [pl.Decimal(38, max(scales)), *floats]
    if floats:
        return floats
    start = max(_INTEGERS.index(type(dtype) if type(dtype) in _INTEGERS else pl.Int64) for dtype in (a, b))
    return [*(integer() for integer in _INTEGERS[start:]), pl.Int64(), pl.Decimal(38, 0)]


def _wider_datetimes(a: pl.DataType, b: pl.DataType) -> list[pl.DataType]:
    stamps = [dtype for dtype in (a, b) if isinstance(dtype, pl.Datetime)]
    zones = {getattr(dtype, "time_zone", None) for dtype in (a, b)}
    if len(zones) > 1 and None in zones:
        return []  # A time with no zone cannot be converted to a time with one.
    zone = zones.pop() if len(zones) == 1 else "UTC"
    # Nanoseconds end in 2262, so 9999-12-31 may need a coarser unit.
    finest = max(_UNITS.index(stamp.time_unit) for stamp in stamps)
    return [pl.Datetime(unit, zone) for unit in (("ms",), ("us", "ms"), ("ns", "us", "ms"))[finest]]  # type: ignore[arg-type]


def common_type(dtype: pl.DataType) -> pl.DataType:
    """The type that Postgres and Delta use for a number or text type which they lack, or else `dtype`."""
    return _COMMON_TYPES.get(type(dtype), dtype)


def type_for_both(
    stored: pl.DataType,
    new: pl.Series,
    existing: Callable[[], Iterable[pl.Series]],
    nearest: Callable[[pl.DataType], pl.DataType],
) -> pl.DataType | None:
    """The type that a stored column needs so as to take new values too, or `None` if there is none.

    `existing` gives the column's stored values in parts. `nearest` turns a type into one that the
    destination has.
    """
    candidates = [nearest(dtype) for dtype in wider_types(stored, new.dtype)]
    # A Float32 column takes only Float32 values. Others, such as 0.1, would change if it were widened later.
    takes_others = candidates and stored != pl.Float32
    if new.dtype == stored or (takes_others and cast_exactly(new, stored) is not None):
        return stored
    if all(part.null_count() == len(part) for part in existing()):
        return new.dtype
    for dtype in candidates:
        if all(cast_exactly(part, dtype) is not None for part in chain([new], existing())):
            return dtype
    return None


def cast_exactly(values: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    """`values` as `dtype`, or None if one of them would change."""
    if values.dtype == dtype:
        return values
    if values.null_count() == len(values):
        return pl.Series(values.name, dtype=dtype).extend_constant(None, len(values))
    if values.dtype.is_integer() and dtype.is_float() and values.cast(dtype).abs().gt(EXACT_IN_FLOAT).any():
        return None
    if values.dtype.is_float():
        values = values.cast(pl.Float64)  # Comparing as Float32 would hide a rounding.
    try:
        cast = _cast(values, dtype)
        return cast if _cast(cast, values.dtype).equals(values) else None
    except pl.exceptions.PolarsError:
        return None


def _cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    # Floats and decimals are converted through text, because a direct cast adds binary rounding errors.
    if (values.dtype.is_float() and dtype.is_decimal()) or (values.dtype.is_decimal() and dtype.is_float()):
        values = values.cast(pl.String)
    return values.cast(dtype)


def spelling_in(names: Collection[str], column: str) -> str | None:
    """Which of these names is that column, whatever its case."""
    if column in names:
        return column
    return next((name for name in names if name.lower() == column.lower()), None)


def conform(frame: pl.DataFrame, target: pl.Schema) -> pl.DataFrame | None:
    """The frame with the target's columns, or `None` if a value would change."""
    others = [name for name in frame.columns if name not in target]
    columns = []
    for name, dtype in target.items():
        own = name if name in frame.schema else spelling_in(others, name)
        values = frame[own] if own else pl.repeat(None, frame.height, eager=True)
        if (cast := cast_exactly(values, dtype)) is None:
            return None
        columns.append(cast.alias(name))
    return pl.DataFrame(columns)


def combine(frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Stack frames by column name, whatever its case. The keys name the frames in errors."""
    if not frames:
        return pl.DataFrame()
    schema = next(iter(frames.values())).schema
    if all(frame.schema == schema for frame in frames.values()):
        return pl.concat(frames.values())

    columns: dict[str, dict[str, pl.Series]] = defaultdict(dict)
    spellings = _spellings(frames)
    for source, frame in frames.items():
        for series in frame:
            columns[spellings[series.name]][source] = series
    stacked = {}
    for name, parts in columns.items():
        dtype, cast = _unify(name, parts)
        nulls = pl.Series(dtype=dtype)
        stacked[name] = pl.concat(
            cast[source] if source in cast else nulls.extend_constant(None, frame.height)
            for source, frame in frames.items()
        )
    return pl.DataFrame(stacked)


def _spellings(frames: Mapping[str, pl.DataFrame]) -> dict[str, str]:
    """Map each column name to its first spelling. Names that differ only by case in one frame stay apart."""
    told_apart = set()
    for frame in frames.values():
        lowered = [name.lower() for name in frame.columns]
        if len(set(lowered)) < len(lowered):
            told_apart |= {name for name in lowered if lowered.count(name) > 1}
    first: dict[str, str] = {}
    return {
        name: name if name.lower() in told_apart else first.setdefault(name.lower(), name)
        for frame in frames.values()
        for name in frame.columns
    }


def _unify(name: str, parts: Mapping[str, pl.Series]) -> tuple[pl.DataType, dict[str, pl.Series]]:
    """Choose one type for a column. Give it with each part that holds values, cast to that type."""
    filled = {source: part for source, part in parts.items() if part.null_count() < len(part)}
    if not filled:
        return next((part.dtype for part in parts.values() if part.dtype != pl.Null), pl.Null()), {}
    dtype = next(iter(filled.values())).dtype
    cast: dict[str, pl.Series] = {}
    for source, part in filled.items():
        for candidate in wider_types(dtype, part.dtype):
            # Earlier parts are cast again only when the type changes, so that the work stays linear.
            pending = [source] if candidate == dtype else [*cast, source]
            tried = {key: cast_exactly(filled[key], candidate) for key in pending}
            if all(series is not None for series in tried.values()):
                cast.update({key: series for key, series in tried.items() if series is not None})
                dtype = candidate
                break
        else:
            other = next((key for key in cast if not _have_common_type(filled[key], part)), next(iter(cast)))
            raise DataError(
                f'Column "{name}" is {filled[other].dtype} in {other} but {part.dtype} in {source}, and no '
                "type holds every value of both exactly. Give the column one type, for example by "
                "declaring it in read(columns=...)."
            )
    return dtype, cast


def _have_common_type(a: pl.Series, b: pl.Series) -> bool:
    return any(
        cast_exactly(a, dtype) is not None and cast_exactly(b, dtype) is not None
        for dtype in wider_types(a.dtype, b.dtype)
    )
