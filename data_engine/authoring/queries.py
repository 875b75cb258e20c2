"""What a flow can be asked in a script or a notebook, with no Dagster."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from data_engine.context.flow_context import FlowContext
from data_engine.model import arguments, display
from data_engine.model.arguments import require
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import context_functions
from data_engine.runtime.commands.preview import preview
from data_engine.runtime.commands.run_once import run_once
from data_engine.runtime.commands.status import status_frame
from data_engine.runtime.history import differences, earlier, versions
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import prepare_facts
from data_engine.runtime.scratch import folder_until_exit
from data_engine.store.comparing import changed_rows
from data_engine.workspace.catalog import Catalog


class FlowQueries(FlowSpec):
    """The half of `Flow` that builds nothing."""

    def run_once(
        self, inputs: Mapping[str, object] | None = None, *, resources: Mapping[str, object] | None = None
    ) -> list[FlowContext]:
        """Run every file that is not archived now, with no Dagster."""
        return run_once(self, inputs, resources or {})

    def preview(
        self,
        use: str | None = None,
        file: str | os.PathLike[str] | None = None,
        inputs: Mapping[str, object] | None = None,
        synthetic: bool = False,
        *,
        resources: Mapping[str, object] | None = None,
    ) -> Any:
        """The last value, or the one saved as `use`, for one file. Nothing real is changed."""
        until = arguments.optional_text(use, "use")
        self._require_saved(until)
        return preview(
            self, until=until, file=file, inputs=inputs, synthetic=synthetic, resources=resources or {}
        )

    def output(self, name: str | None = None, as_of: earlier.When | None = None) -> pl.LazyFrame:
        """An output's rows as they are, or as they were at a time or at the end of a day."""
        return earlier.output(_opened(self), name, as_of, folder_until_exit())

    def history(self, file: str | None = None) -> pl.DataFrame:
        """Each kept version of one file or of all, with when it counted and what was decided about it."""
        return versions.history(_opened(self), file)

    def diff(self, file: str, key: str | Collection[str] | None = None) -> pl.DataFrame:
        """The rows that a file changed, against the version or file that it replaced or would replace."""
        before, after, _ = differences.sides_of(_opened(self), file)
        return changed_rows(before, after, () if key is None else arguments.texts(key, "key"))

    def status(self) -> pl.DataFrame:
        """What became of each file, as `data-engine status --json` gives it."""
        return status_frame(self)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)

    def _require_saved(self, use: str | None, argument: str = "use") -> None:
        """Refuse a name that no step saves. After a step that is given the context, any name may exist."""
        saved = [step.save_as for step in self.steps if step.save_as]
        require(
            use in (None, "current", *saved) or context_functions(self.steps),
            f"{argument}={use!r} names nothing saved before it. Saved: {', '.join(saved) or 'nothing'}.",
        )


def _opened(flow: FlowSpec) -> OpenFlow:
    require(flow.origin.workspace, "Only a flow in a workspace is remembered. Get it with load_flow().")
    prepare_facts(opened := OpenFlow(flow, Catalog()))
    return opened
