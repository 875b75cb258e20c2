"""Checks of the builder's arguments, made at the call so that the error points at the author's line."""

import inspect
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, TypeVar

import polars as pl

from data_engine.errors import FlowValidationError
from data_engine.redaction import remember_secrets

T = TypeVar("T")


def require(condition: object, message: str) -> None:
    if not condition:
        raise FlowValidationError(message)


def text(value: object, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise FlowValidationError(f"{name} must be a non-empty string, not {value!r}.")
    return value.strip()


def optional_text(value: object, name: str) -> str | None:
    return None if value is None else text(value, name)


def path_text(value: object, name: str) -> str:
    return text(os.fspath(value) if isinstance(value, os.PathLike) else value, name)


def relative_path(value: object, name: str) -> str:
    """A path that stays under whichever folder it is joined to, on any operating system."""
    written = path_text(value, name)
    windows = PureWindowsPath(written)
    parts = PurePosixPath(written).parts
    require(
        parts and not windows.root and ".." not in windows.parts and not (os.name == "nt" and windows.drive),
        f"{name} must be a relative path that stays inside its folder, not {written!r}.",
    )
    return "/".join(parts)


def choice(value: T, name: str, options: Collection[T]) -> T:
    require(value in list(options), f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def flag(value: object, name: str) -> bool:
    require(isinstance(value, bool), f"{name} must be True or False, not {value!r}.")
    return bool(value)


def count(value: object, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise FlowValidationError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return value


def options(value: object) -> dict[str, Any]:
    """Check `storage_options`. The error does not quote the value, which may hold a secret."""
    if value is not None and not isinstance(value, Mapping):
        raise FlowValidationError(f"storage_options must be a dict, not {type(value).__name__}.")
    remember_secrets(value)
    return dict(value or {})


def tags(value: object) -> dict[str, str]:
    """Run tags. A value that is not text, such as Kubernetes settings, becomes JSON."""
    if not isinstance(value, Mapping):
        raise FlowValidationError(f'tags must be a dict, such as {{"team": "finance"}}, not {value!r}.')
    try:
        return {
            text(name, "A tag's name"): one if isinstance(one, str) else json.dumps(one)
            for name, one in value.items()
        }
    except TypeError as error:
        raise FlowValidationError(f"A tag must be text, or fit into JSON: {error}") from None


def texts(value: object, name: str) -> tuple[str, ...]:
    """One string or several, as a tuple."""
    several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(text(item, name) for item in several)


def key(value: object) -> tuple[str, ...]:
    names = texts(value, "key")
    require(0 < len(names) == len(set(names)), "key must name one or more distinct columns.")
    return names


def rule(given_key: object, order_by: object, replace_by: object) -> dict[str, Any]:
    """Check the arguments of a table's `Rule`."""
    names = () if given_key is None else key(given_key)
    require(order_by is None or names, "order_by chooses between the rows of one key. Give key= too.")
    require(replace_by is None or not names, "Give key= for rows with an id, or else replace_by=, not both.")
    ranges = () if replace_by is None else texts(replace_by, "replace_by")
    require(replace_by is None or ranges, 'replace_by must name columns, as in ("account", "booked").')
    order = () if order_by is None else texts(order_by, "order_by")
    return {"key": names, "order_by": order, "replace_by": ranges}


def sheets(value: Mapping[str, str] | None) -> dict[str, str]:
    require(
        value is None or (isinstance(value, Mapping) and value),
        'sheets must map sheets to the names of saved values, as in sheets={"Sales": "summary"}.',
    )
    for sheet, saved in (value or {}).items():
        text(sheet, "A sheet's name")
        require(isinstance(saved, str), f"sheets must give {sheet!r} the name of a saved value.")
    return dict(value or {})


def extensions(value: object) -> tuple[str, ...]:
    found = {"." + item.lower().lstrip("*.") for item in texts(value, "An extension")}
    require(found and "." not in found, 'extensions must name at least one, such as [".xlsx"].')
    return tuple(sorted(found))


def columns(value: object) -> dict[str, Any]:
    """Column names with their Polars types. A name that is given alone gets `None`, for any type."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(texts(value, "A column name"))
    try:
        return {text(name, "A column name"): pl.datatypes.parse_into_dtype(value[name]) for name in value}
    except TypeError as error:
        raise FlowValidationError(f"columns must map names to Polars types: {error}") from None


def arity(fn: Callable[..., Any], call: str, *allowed: int, form: str) -> int:
    """How many arguments to pass to `fn`: the fewest in `allowed` that it accepts."""
    require(callable(fn), f"{call}() needs a function, as in {form}, not {fn!r}.")
    require(not inspect.iscoroutinefunction(fn), f"{call}() cannot run an async function.")
    try:
        signature = inspect.signature(fn)
    except ValueError:  # Some built-in functions have no signature.
        return allowed[0]
    for number in allowed:
        try:
            signature.bind(*[None] * number)
        except TypeError:
            continue
        return number
    raise FlowValidationError(f"{call}() calls {form}, but {_name_of(fn)} takes {signature}.")


def _name_of(fn: object) -> str:
    return str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__)).strip("<>")


def title_of(fn: object) -> str:
    """A step's default label: `clean_rows` gives "Clean Rows"."""
    return " ".join(_name_of(fn).replace("_", " ").split()).title() or "Step"


def long_time(value: object, name: str) -> float:
    """The seconds in a number of days, weeks or years. A year has 366 days, so that none falls short."""
    found = re.fullmatch(r"([1-9][0-9]{0,4}) *([dwy])", text(value, name).lower())
    if not found:
        raise FlowValidationError(
            f'{name} must be a whole number with d, w or y, such as "7y", not {value!r}.'
        )
    return int(found[1]) * {"d": 1, "w": 7, "y": 366}[found[2]] * 86400.0
