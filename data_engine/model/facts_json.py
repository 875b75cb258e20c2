"""Facts as JSON, for the copies of them in the store and in Dagster's events."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache, lru_cache
from typing import Any

from data_engine.model.facts import Column, Decision, File, HandFile, Result, Setback, Success, Version


def to_json(fact: Any) -> dict[str, Any]:
    """Tuples stay tuples, which `json` writes as lists."""
    data = {name: getattr(fact, name) for name in names_in(fact)}
    if isinstance(fact, Success):
        data["results"] = list(map(to_json, fact.results))
    elif isinstance(fact, File):
        data["version"] = to_json(fact.version)
        data |= {name: list(map(to_json, data[name])) for name in ("successes", "setbacks", "decisions")}
    return data


def names_in(fact: Any) -> tuple[str, ...]:
    kind: Any = type(fact)
    return field_names(kind)


@cache
def field_names(kind: Any) -> tuple[str, ...]:
    return tuple(item.name for item in fields(kind))


def file_from_json(data: Mapping[str, Any]) -> File:
    parts = {
        "version": Version(**data["version"]),
        "successes": tuple(map(_success, data["successes"])),
        "setbacks": tuple(Setback(**one) for one in data["setbacks"]),
        "written": tuple(HandFile(*one) for one in data["written"]),
        "decisions": tuple(Decision(**one) for one in data["decisions"]),
    }
    return File(**{**data, **parts})


def columns_from_json(columns: Any) -> tuple[Column, ...]:
    return _shared(tuple(map(tuple, columns)))


@lru_cache(maxsize=1024)
def _shared(columns: tuple[tuple[str, ...], ...]) -> tuple[Column, ...]:
    """Most of a flow's results have the same columns, and one copy of those saves much memory."""
    return tuple(Column(*one) for one in columns)


def _success(data: Mapping[str, Any]) -> Success:
    parts = {name: tuple(data[name]) for name in ("made_by", "notes")}
    return Success(**{**data, **parts, "results": tuple(map(_result, data["results"]))})


def _result(data: Mapping[str, Any]) -> Result:
    parts = {name: tuple(data[name]) for name in ("table", "match")}
    return Result(**{**data, **parts, "columns": columns_from_json(data["columns"])})
