"""The options of `read_file`, checked before any file is opened."""

import codecs
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import polars as pl

from data_engine.model.column_names import name_key
from data_engine.reading.addresses import Area, parse_area
from data_engine.reading.messages import Options, listed
from data_engine.reading.values.locales import Conventions, conventions_of
from data_engine.redaction import remember_secrets

_NAME = re.compile(r"[^\W\d][\w.]*")
_TYPE = re.compile(r"(?:pl\.)?([A-Z]\w+)(?:\((\d+), *(\d+)\))?")


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | Sequence[str] | None = None
    range: str | None = None
    header_row: tuple[int, ...] = ()
    names: Sequence[str] = ()
    until: Sequence[str] = ()
    totals: Sequence[str] = ()
    skip: Sequence[str] = ()
    drop_total: bool | None = None
    drop_extras: bool | None = None
    struck: str | None = None
    hidden: str = "read"
    columns: Mapping[str, pl.DataType] = field(default_factory=dict)
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    optional: Sequence[str] = ()
    other_columns: str = "keep"
    cells: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    origin: bool = False
    separator: str | None = None
    encoding: str = "utf-8-sig"
    password: str | None = field(default=None, repr=False)
    locale: Conventions | None = None
    date_format: str | None = None
    decimal_comma: bool | None = None
    max_rejects: int | str = 0
    lazy: bool = False
    area: Area | None = None
    """Where `range` is. For a name, that is known only once the workbook is open."""

    def within(self, area: Area) -> Self:
        header_row = self.header_row or (() if self.names else (area.top,))
        return replace(self, area=area, header_row=header_row, sheet=area.sheet or self.sheet)

    @property
    def has_extras(self) -> bool:
        """Whether rows may be something other than data or totals. A closed range says that none is."""
        return self.drop_extras is not False and not (self.area and self.area.bottom)

    @property
    def sheets(self) -> Sequence[str]:
        return [self.sheet] if isinstance(self.sheet, str) else self.sheet or ()

    @cached_property
    def spellings(self) -> dict[str, set[str]]:
        """For each declared column of the table itself, the keys of the headers that it may have."""
        own = (name for name in self.columns if name not in self.cells and name not in self.labels)
        return {name: set(map(name_key, [name, *self.aliases.get(name, ())])) for name in own}

    @cached_property
    def required(self) -> list[str]:
        return [name for name in self.spellings if name not in self.optional]

    def lacking(self, headers: Collection[str]) -> list[str]:
        keys = set(map(name_key, headers))
        return [name for name in self.required if keys.isdisjoint(self.spellings[name])]

    def are_all_in(self, headers: Collection[str]) -> bool:
        """Whether there are required columns, and these headers have them all."""
        return bool(self.required) and not self.lacking(headers)


def selects_several(sheet: str | Sequence[str] | None) -> bool:
    """Whether `sheet` is a list or a pattern. Excel allows none of `*?[` in a sheet's name."""
    return sheet is not None and (not isinstance(sheet, str) or any(symbol in sheet for symbol in "*?["))


def overlaid(below: Options, above: Options) -> dict[str, Any]:
    """Lay options over others. Those that map names, such as `aliases`, are laid over name by name."""
    both = {name for name in above if isinstance(above[name], Mapping) and below.get(name)}
    return {**below, **above, **{name: {**below[name], **above[name]} for name in both}}


def checked_options(given: Options) -> ReadOptions:
    options = ReadOptions(**checked_values(given))
    if undeclared := {*options.aliases, *options.optional} - options.columns.keys():
        raise ValueError(
            f"aliases and optional are for declared columns. Add {listed(undeclared)} to columns."
        )
    if options.other_columns != "keep" and not options.columns:
        raise ValueError(f"other_columns={options.other_columns!r} needs columns.")
    if options.lazy and not options.columns:
        raise ValueError("lazy=True needs columns, since a type cannot be inferred from a part of a file.")
    if options.lazy and (whole := [name for name in ("range", "until", "totals") if getattr(options, name)]):
        raise ValueError(
            f"lazy=True cannot be used with {whole[0]}. Use header_row and skip, or read it whole."
        )
    if options.locale and options.decimal_comma is None:
        options = replace(options, decimal_comma=options.locale.decimal_comma)
    return options.within(area) if options.range and (area := parse_area(options.range)) else options


def checked_values(given: Options) -> dict[str, Any]:
    """Check each option by itself, and give it the form that `ReadOptions` holds."""
    checked = {}
    for name, value in given.items():
        if name not in _RULES:
            raise TypeError(f"There is no option {name!r}. The options are {', '.join(_RULES)}.")
        if value is None and name != "max_rejects":
            continue
        convert, form = _RULES[name]
        try:
            checked[name] = convert(value)
        except (TypeError, ValueError, LookupError, pl.exceptions.PolarsError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            instead = "" if name == "password" else f", not {value!r}"
            raise kind(f"{name} must be {form}{instead}.") from None
    return checked


def _valid(value: Any, kind: Any, test: Callable[[Any], object] = lambda _: True) -> Any:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TypeError
    if not test(value):
        raise ValueError
    return value


def _texts(value: Any) -> list[str]:
    several = [value] if isinstance(value, str) else _valid(value, list | tuple | set)
    return [_valid(text, str, str.strip) for text in several]


def _by_name(convert: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    return lambda value: {_valid(name, str): convert(one) for name, one in _valid(value, Mapping).items()}


def _one_of(*choices: str) -> tuple[Callable[[Any], Any], str]:
    return lambda value: _valid(value, str, choices.__contains__), f"one of {listed(choices)}"


@lru_cache(typed=True)
def _dtype(value: Any) -> pl.DataType:
    """A Polars type, or its name, as a layout's TOML has it."""
    if isinstance(value, str) and (found := _TYPE.fullmatch(value)):
        value = getattr(pl.datatypes, found[1], value)
        value = value(int(found[2]), int(found[3])) if found[2] else value
    return pl.Series(dtype=pl.datatypes.parse_into_dtype(value)).dtype


def _header_row(value: Any) -> tuple[int, ...]:
    rows = [_valid(row, int) for row in (value if isinstance(value, list | tuple) else [value])]
    return tuple(_valid(rows, list, lambda _: rows and rows[0] > 0 and rows == sorted(set(rows))))


def _names(value: Any) -> list[str]:
    names = _texts(_valid(value, list | tuple, len))
    _valid(names, list, lambda _: len({name.strip().casefold() for name in names}) == len(names))
    return names


def _place(value: Any) -> Any:
    return _valid(value, str, lambda text: parse_area(text) or _NAME.fullmatch(text))


@lru_cache
def _date_format(value: Any) -> Any:
    pl.Series([""]).str.to_datetime(_valid(value, str, lambda text: "%" in text), strict=False)
    return value


def _password(value: Any) -> Any:
    if "${" not in _valid(value, str):
        remember_secrets(value, "password")
    return value


def _max_rejects(value: Any) -> Any:
    return _valid(value, int | str, lambda _: re.fullmatch(r"\d+|(100|\d\d?(\.\d+)?) ?%", str(value)))


_FLAG = (lambda value: _valid(value, bool), "True or False")
_LABELS = (_texts, 'a label such as "Total*", or a list of them')
_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "sheet": (
        lambda v: v if isinstance(v, str) else _texts(v or None),
        "a name, a pattern or a list of them",
    ),
    "range": (_place, 'like "B5:H40" or "B5:H", or the name of a table or range'),
    "header_row": (_header_row, "a row's number, from 1 as in Excel, or several in order, as in (5, 6)"),
    "names": (_names, 'a list of names that differ in more than case, as in ["day", "amount"]'),
    "until": _LABELS,
    "totals": _LABELS,
    "skip": _LABELS,
    "drop_total": _FLAG,
    "drop_extras": _FLAG,
    "struck": _one_of("skip", "read"),
    "hidden": _one_of("skip", "read"),
    "columns": (_by_name(_dtype), 'names with their types, as in {"amount": pl.Float64}'),
    "aliases": (_by_name(_texts), 'names with their other headers, as in {"policy": ["Policy Ref"]}'),
    "optional": (_texts, "a list of declared columns"),
    "other_columns": _one_of("keep", "drop", "fail"),
    "cells": (_by_name(_place), 'names with their cells, as in {"branch": "B2"} or {"branch": "Cover!B2"}'),
    "labels": (
        _by_name(lambda v: _valid(v, str)),
        'names with their labels, as in {"centre": "Cost centre"}',
    ),
    "origin": _FLAG,
    "lazy": _FLAG,
    "separator": (lambda v: _valid(v, str, re.compile(r"[\x01-\t -!#-~]").fullmatch), "one ASCII character"),
    "encoding": (lambda v: _valid(v, str, codecs.lookup), 'the name of an encoding, such as "cp1252"'),
    "password": (_password, "text"),
    "locale": (lambda v: conventions_of(_valid(v, str)), 'a locale such as "de_DE"'),
    "date_format": (_date_format, 'a pattern such as "%d/%m/%Y"'),
    "decimal_comma": _FLAG,
    "max_rejects": (_max_rejects, 'a number of rows, or a share such as "2%"'),
}
