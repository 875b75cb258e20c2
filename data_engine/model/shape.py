"""A flow's shape: all in its code that decides how kept results become outputs.

The ledger notes each shape that a flow has had. So the outputs of an earlier time can be put together again,
and a closed period can tell that the code would now show other rows of the same results.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from data_engine.model import steps as kinds
from data_engine.model.pattern import FilePattern
from data_engine.model.places import FlowPlaces
from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import Trigger

Shape = Mapping[str, Any]


def shape_of(flow: FlowSpec) -> Shape:
    """The shape holds only what JSON gives back unchanged, so that a stored one can be compared with it."""
    outputs = {
        name: {
            "kind": type(flow.writes[name]).__name__ if name in flow.writes else "",
            "origin": flow.origins[name],
            "rule": [list(names) for names in flow.rule_of(name)],
            "declared": [column for column, dtype in flow.columns_of(name).items() if dtype is not None],
        }
        for name in flow.targets
    }
    return {
        "code": flow.version,
        "pattern": flow.trigger.pattern and flow.trigger.pattern.text,
        "per_file": flow.places.per_file,
        "rows_by_file": flow.places.rows_by_file,
        "outputs": outputs,
    }


def as_it_was(flow: FlowSpec, shape: Shape) -> FlowSpec:
    """A flow that cannot run, but that reads results as `flow` did when it had this shape."""
    if shape == shape_of(flow):
        return flow
    pattern = shape["pattern"] and FilePattern.parse(shape["pattern"])
    return _EarlierFlow(
        flow.group,
        flow.name,
        trigger=Trigger(source=".", pattern=pattern),
        steps=tuple(_write_step(name, one) for name, one in shape["outputs"].items() if one["kind"]),
        origin=replace(flow.origin, version=shape["code"]),
        present=flow,
        shape=shape,
    )


@dataclass(frozen=True, repr=False, kw_only=True)
class _EarlierFlow(FlowSpec):
    present: FlowSpec
    shape: Shape = field(compare=False)

    @cached_property
    def places(self) -> FlowPlaces:
        now = self.present.places
        return replace(
            now,
            mirror=now.mirror or now.source,
            per_file=self.shape["per_file"],
            rows_by_file=self.shape["rows_by_file"],
        )

    @cached_property
    def origins(self) -> dict[str, str]:
        return {name: one["origin"] for name, one in self.shape["outputs"].items()}

    def columns_of(self, output: str) -> kinds.Columns:
        return dict.fromkeys(self.shape["outputs"].get(output, {}).get("declared", ()), pl.Unknown)


def _write_step(name: str, output: Shape) -> kinds.Step:
    common: dict[str, Any] = {"name": name, "label": name}
    if output["kind"] == kinds.WriteTable.__name__:
        key, order_by, replace_by = map(tuple, output["rule"])
        return kinds.WriteTable(database="past", key=key, order_by=order_by, replace_by=replace_by, **common)
    if output["kind"] == kinds.WriteExcel.__name__:
        return kinds.WriteExcel(sheets={}, template=None, by=None, **common)
    return kinds.WriteParquet(**common)
