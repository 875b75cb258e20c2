"""Try further options on a file, so that an error or `inspect` suggests only those that then read it."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from data_engine.reading.formats import DELIMITED, TEXTS
from data_engine.reading.formats.limits import MAX_RATIO
from data_engine.reading.inspection.tables import tables_in
from data_engine.reading.messages import Options, ReadError, counted, listed, printable
from data_engine.reading.options import overlaid
from data_engine.reading.pipeline import read_once

_MOST_SHOWN = 6
_DEEPEST = 5
_MOST_TRIALS, _FEWEST_TRIALS = 120, 4
_BYTES_OF_TRIALS = 100 << 20
_LARGEST_LAZY_TRIAL = 32 << 20


class Way(NamedTuple):
    """Options to add, and the frame that they give."""

    options: Options
    frame: pl.DataFrame

    @property
    def size(self) -> int:
        return self.frame.height * self.frame.width

    @property
    def unnamed(self) -> int:
        return sum(bool(re.fullmatch(r"column_\d+", name)) for name in self.frame.columns)

    def __str__(self) -> str:
        gives = f"{counted(self.frame.height, 'row')} of {listed(self.frame.columns)}"
        return f"{as_arguments(self.options)} gives {gives}" if self.options else gives


def add_advice(error: ReadError, path: Path, options: Options) -> None:
    size = path.stat().st_size * (1 if path.suffix.lower() in TEXTS else MAX_RATIO) if path.is_file() else 0
    if options.get("lazy") and size > _LARGEST_LAZY_TRIAL:  # A trial reads the whole file into memory.
        error.args = ("\n".join([str(error), *(f"Try {as_arguments(one)}." for one in error.tries)]),)
        return
    options = {**options, "lazy": False}
    ways = Trials(path, options).ways_round(error) if error.tries or error.is_about_place else []
    lines = [str(error), *(f"{way}." for way in ways[:_MOST_SHOWN])]
    if not ways and (error.tries or error.is_about_place):
        is_about_text = any(one.keys() & {"max_rejects", "encoding"} for one in error.tries)
        place = "" if is_about_text or options.get("range") else "Say where the table is with range=. "
        lines.append(f"{place}To see the file's tables, run: data-engine inspect PATH")
    error.args = ReadError("\n".join(lines)).args


class Trials:
    """Reads one file with further options. The larger it is, the fewer are tried."""

    def __init__(self, path: Path, base: Options) -> None:
        self._path, self._base = path, base
        size = path.stat().st_size * (1 if path.suffix.lower() in DELIMITED else 10)
        self._left = min(max(_BYTES_OF_TRIALS // (size + 1), _FEWEST_TRIALS), _MOST_TRIALS)

    def ways_round(self, error: ReadError) -> list[Way]:
        return _distinct(self._round(error, {}, _DEEPEST, may_search=True))

    def tables(self) -> list[Way]:
        """A way to read each table that the file seems to have."""
        return _distinct(self._tables({}))

    def _round(self, error: ReadError, added: Options, depth: int, *, may_search: bool) -> Iterator[Way]:
        found = list(self._tables(added)) if error.is_about_place and may_search else []
        yield from found
        now, unnamed = overlaid(self._base, added), max((way.unnamed for way in found), default=math.inf)
        for more in (more for more in error.tries if overlaid(now, more) != now):
            still = may_search and (not error.is_about_place or "separator" in more)
            ways = self._with(overlaid(added, more), depth - 1, may_search=still)
            # A way that leaves more columns unnamed than a table that was found took a title for the header.
            yield from (way for way in ways if way.unnamed <= unnamed or "names" in more)

    def _with(self, added: Options, depth: int, *, may_search: bool = False) -> Iterator[Way]:
        if self._left <= 0:
            return
        self._left -= 1
        outcome = read_once(self._path, overlaid(self._base, added))
        if not outcome.error and outcome.frame.height:
            new = {name: one for name, one in added.items() if one != self._base.get(name)}
            yield Way(new, outcome.frame)
        # Where a guess at the table's place leads to bad rows, the guess is more likely wrong than they are.
        elif outcome.error and depth and (may_search or not outcome.rejects.count or outcome.rejects.failure):
            yield from self._round(outcome.error, added, depth, may_search=may_search)

    def _tables(self, added: Options) -> Iterator[Way]:
        for exact, *general in tables_in(self._path, overlaid(self._base, added)):
            for way in self._with(overlaid(added, exact), _DEEPEST):
                # Options that also suit a longer file are better, if they give the same rows.
                rest = {name: one for name, one in way.options.items() if one != exact.get(name)}
                others = (other for one in general for other in self._with(overlaid(one, rest), 0))
                yield next((other for other in others if other.frame.equals(way.frame)), way)


def _distinct(ways: Iterator[Way]) -> list[Way]:
    kept: list[Way] = []
    for way in ways:
        if not any(way.frame.equals(other.frame) for other in kept):
            kept.append(way)
    return kept


def as_arguments(options: Options) -> str:
    """The options as one writes them in Python."""

    def written(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list | dict) else repr(value)

    return printable(", ".join(f"{name}={written(value)}" for name, value in options.items()))
