"""Guess which columns of different files are one column, by their names and by their values."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

import polars as pl

from data_engine.model.column_names import likeness, name_key
from data_engine.reading.values.text_kinds import form_of

_SAMPLED_VALUES = 500


@dataclass
class Column:
    name: str
    pieces: list[pl.Series] = field(default_factory=list)
    """Its values in each file, under that file's header."""

    @property
    def dtype(self) -> pl.DataType:
        """The type that holds the values of every file. A few files with words among numbers are outvoted."""
        types = Counter(piece.dtype for piece in self.pieces if piece.count())
        texts = (piece.drop_nulls() for piece in self.pieces if piece.dtype == pl.String and piece.count())
        has_codes = any(one.str.contains(r"^[-+\d ]+$").all() for one in texts)
        if not has_codes and 2 * types[pl.String()] < types.total():
            del types[pl.String()]
        if len(types) == 1 and (only := next(iter(types))) in (pl.Int64, pl.Date, pl.Time, pl.Boolean):
            return only
        if types and all(one.is_numeric() for one in types):
            return pl.Float64()
        return pl.Datetime("us") if types and types.keys() <= {pl.Date(), pl.Datetime("us")} else pl.String()


class _Profile:
    """What a column's values are like."""

    def __init__(self, column: Column) -> None:
        filled = [
            piece.drop_nulls().head(_SAMPLED_VALUES) for piece in column.pieces if not piece.dtype.is_nested()
        ]
        self.names, self.dtype = {piece.name for piece in column.pieces}, column.dtype
        self.kind = "number" if self.dtype.is_numeric() else "time" if self.dtype.is_temporal() else "text"
        texts = [str(value) for piece in filled for value in piece]
        self.values, self.forms = set(texts), Counter(map(form_of, texts[:_SAMPLED_VALUES]))
        self.variety = sum(piece.n_unique() for piece in filled) / max(len(texts), 1)
        self.length = sum(map(len, texts)) / max(len(texts), 1)
        figures = [abs(one) for piece in filled if piece.dtype.is_numeric() for one in piece.cast(pl.Float64)]
        dated = (piece for piece in filled if piece.dtype in (pl.Date, pl.Datetime))
        days = [day for piece in dated for day in piece.cast(pl.Date).cast(pl.Int32)]
        self.level = median(days) / 365 if days else math.log10(median(figures or [0]) + 1)
        """The middle value, in years or in powers of ten."""

    def evidence(self, other: "_Profile") -> float:
        """How much says that the two are one column: 1 or more is much, and 0 nothing."""
        names = max(likeness(one, another) for one in self.names for another in other.names)
        shared = len(self.values & other.values) / max(min(len(self.values), len(other.values)), 1)
        return 2 * names * (names >= 0.6) + 2 * shared * (self.kind == "text" or self.variety < 0.5)

    def resemblance(self, other: "_Profile") -> float:
        same_form = (self.forms & other.forms).total() / max((self.forms | other.forms).total(), 1)
        has_codes = (None in self.forms) == (None in other.forms)
        lengths = abs(math.log((self.length + 1) / (other.length + 1)))
        differences = lengths + min(abs(self.level - other.level), 2) + abs(self.variety - other.variety)
        return same_form + has_codes + (self.dtype == other.dtype) - differences


def align(frames: Sequence[pl.DataFrame]) -> tuple[list[Column], list[dict[str, str]]]:
    """One table's columns for all the frames, and for each frame the column that each header stands for."""
    groups: dict[frozenset[str], list[int]] = defaultdict(list)
    for index, frame in enumerate(frames):
        groups[frozenset(map(name_key, frame.columns))].append(index)
    popularity = Counter(key for frame in frames for key in map(name_key, frame.columns))
    columns: list[Column] = []
    mappings: list[dict[str, str]] = [{} for _ in frames]
    # The header with the most common names goes first, and so names the table's columns.
    for keys in sorted(groups, key=lambda keys: -sum(map(popularity.__getitem__, keys))):
        own: dict[str, Column] = {}
        for piece in (piece for index in groups[keys] for piece in frames[index]):
            own.setdefault(name_key(piece.name), Column(piece.name)).pieces.append(piece)
        matches = _matched(own, columns)
        for key, column in own.items():
            if key in matches:
                matches[key].pieces += column.pieces
            else:
                columns.append(column)
        for index in groups[keys]:
            mappings[index] = {name: (own | matches)[name_key(name)].name for name in frames[index].columns}
    return columns, mappings


def _matched(own: dict[str, Column], known: list[Column]) -> dict[str, Column]:
    by_header = {name_key(piece.name): at for at, column in enumerate(known) for piece in column.pieces}
    found = {key: at for at, key in {by_header[key]: key for key in own if key in by_header}.items()}
    new = {key: _Profile(column) for key, column in own.items() if key not in found}
    free = {at: _Profile(column) for at, column in enumerate(known) if new and at not in found.values()}
    pairs = [
        (one.evidence(other), one.resemblance(other), key, at)
        for key, one in new.items()
        for at, other in free.items()
        if one.kind == other.kind or one.evidence(other) > 1.5
    ]
    for evidence, resemblance, key, at in sorted(pairs, key=lambda pair: -pair[0] - pair[1]):
        if key in new and at in free and (evidence >= 0.5 or resemblance > 1 or new[key].kind != "text"):
            found[key] = at
            del new[key], free[at]
    return {key: known[at] for key, at in found.items()}
