"""`context.resources`: the objects that Dagster, or the caller, lends to a flow's steps."""

from collections.abc import Collection, Mapping
from typing import Any

from data_engine.errors import FlowValidationError


class MissingResourceError(FlowValidationError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr` and `copy` work."""


class Resources:
    """Gives a resource as `resources.name`, as Dagster does, or as `resources["name"]`."""

    def __init__(self, declared: Collection[str] = (), given: Mapping[str, object] | None = None) -> None:
        self._declared, self._given = declared, given or {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._declared:
            raise MissingResourceError(f"The flow has no resource {name!r}. Name it in Flow(resources=...).")
        if name not in self._given:
            raise MissingResourceError(f"Outside Dagster, give the resource as resources={{{name!r}: ...}}.")
        return self._given[name]

    def __getattr__(self, name: str) -> Any:
        if name in ("_declared", "_given"):  # `copy` asks for these before it has set them.
            raise AttributeError(name)
        return self[name]

    def __contains__(self, name: str) -> bool:
        return name in self._declared and name in self._given
