"""The kinds of step, as frozen data. Each is named after the method of `Flow` that makes it.

A new step needs a class here, a method in `authoring/flow.py`, and a case in `runtime/steps/run_steps.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

Columns = Mapping[str, pl.DataType | type[pl.DataType] | None]
"""Declared columns. `None` stands for any type."""


@dataclass(frozen=True, kw_only=True)
class Step:
    label: str
    use: str | None = None
    save_as: str | None = None


@dataclass(frozen=True, kw_only=True)
class Call(Step):
    """What `step(fn)` makes."""

    fn: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Sink(Step):
    fn: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Collect(Step):
    extensions: tuple[str, ...]
    root: str | None = field(repr=False)
    recursive: bool


@dataclass(frozen=True, kw_only=True)
class Map(Step):
    fn: Callable[..., Any]
    takes_context: bool
    max_parallel: int
    cache: bool


@dataclass(frozen=True, kw_only=True)
class Incremental(Step):
    fn: Callable[..., Any]
    key: tuple[str, ...]
    chunk_size: int


@dataclass(frozen=True, kw_only=True)
class Read(Step):
    options: Mapping[str, Any]
    layouts: str | None = None
    """The file of layouts, from the workspace's folder, as `config/branches.toml`."""

    @property
    def allows_rejects(self) -> bool:
        """A layout may have its own `max_rejects`."""
        return bool(self.options.get("max_rejects") or self.layouts)


@dataclass(frozen=True, kw_only=True)
class Load(Step):
    target: str
    """The output to load, as `[workspace/]flow[/output]`."""


@dataclass(frozen=True, kw_only=True)
class Expect(Step):
    columns: Columns
    not_null: tuple[str, ...]
    unique: tuple[tuple[str, ...], ...]
    max_rejects: int = 0


@dataclass(frozen=True, kw_only=True)
class Check(Step):
    fn: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Output(Step):
    """A step whose result is kept. The name `MAIN` is the flow's own output; any other is one more asset."""

    name: str


@dataclass(frozen=True, kw_only=True)
class StoredCall(Output, Call):
    """What `step(fn, asset=True)` makes."""


@dataclass(frozen=True, kw_only=True)
class WriteParquet(Output):
    pass


@dataclass(frozen=True, kw_only=True)
class WriteExcel(Output):
    """Workbooks in the mirror. As rows, this output is a list of them."""

    sheets: Mapping[str, str]
    template: str | None
    by: str | None


class Rule(NamedTuple):
    """How one file's rows hide another's in a table."""

    key: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    replace_by: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """The columns that decide. There are none if no row hides another."""
        return list(dict.fromkeys([*self.key, *self.order_by, *self.replace_by]))


@dataclass(frozen=True, kw_only=True)
class WriteTable(Output):
    """Rows in a table: `write_table`, or `write_delta`, whose table has no name besides its location."""

    database: str = field(repr=False)
    """What the author wrote: a file under `databases/`, a URL, or a Delta table's location."""
    is_delta: bool = False
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    key: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    replace_by: tuple[str, ...] = ()

    @property
    def rule(self) -> Rule:
        return Rule(self.key, self.order_by, self.replace_by)


Write = WriteParquet | WriteExcel | WriteTable
"""The kinds of step whose results are copied to a destination."""

RUNS_AUTHORS_CODE = (Call, Sink, Check, Map, Incremental)
"""The kinds of step that call a function of the author's, which may read or write anything."""

MAIN = ""
"""The name of a flow's own output, which is the flow's asset."""
REJECTS = "rejects"
"""The output that holds the rows which `max_rejects` left out."""
WORKBOOK = "workbook"
"""The one column of a result that is a finished workbook. Its one row holds the file's bytes."""
AS_WORKBOOKS = " as workbooks"
"""How the origins of `write_excel`'s results end, so that no other kind of output takes them for its own."""


def declared_columns(steps: Sequence[Step]) -> Columns:
    """The columns of the frame that `steps` end with, as far as they are known before any run."""
    columns: dict[str, Any] = {}
    reshaped = False
    for step in steps:
        if isinstance(step, Read):
            columns, reshaped = dict(step.options.get("columns") or {}), False
        elif isinstance(step, Load | Collect):
            columns = {}
        elif isinstance(step, Expect) and step.columns:
            known = {} if reshaped or step.use else columns
            columns = known | {name: dtype or known.get(name) for name, dtype in step.columns.items()}
            reshaped = False
        elif isinstance(step, Call | Map | Incremental):
            reshaped = True
    return columns


def context_functions(steps: Sequence[Step]) -> list[Callable[..., Any]]:
    """The author's functions that are given the context."""
    return [
        step.fn
        for step in steps
        if isinstance(step, Call | Sink | Check) or (isinstance(step, Map) and step.takes_context)
    ]
