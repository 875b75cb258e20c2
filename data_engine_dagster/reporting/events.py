"""What became of a file, as Dagster events: a materialization of each asset, or one observation."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import dagster as dg

from data_engine.model.facts import File
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN
from data_engine.planning.choose import result_for
from data_engine.runtime.history.differences import Resends
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.running.outcome import Outcome
from data_engine_dagster import internals, naming
from data_engine_dagster.history import DATA_VERSION_TAG
from data_engine_dagster.outputs import assets_of_op
from data_engine_dagster.project import Project
from data_engine_dagster.reporting.metadata import Metadata, asset_metadata
from data_engine_dagster.reporting.partitions import partition_of

_MOST_ROWS_COMPARED = 1_000_000
"""Comparing takes both sets of rows into memory."""


def describe(outcome: Outcome) -> str:
    """What has become of a file whose steps have not just run."""
    if outcome.state == "archived":
        return "Moved to the archive."
    return "Its outputs are as the ledger recorded them." if outcome.state == "done" else outcome.reason


@dataclass
class FlowEvents:
    """Builds the events of one flow."""

    project: Project
    opened: OpenFlow
    shared: Metadata = field(default_factory=dict)
    """The metadata that every materialization of one run has."""
    _known: tuple[Mapping[str, File], Resends] | None = None

    @property
    def flow(self) -> FlowSpec:
        return self.opened.flow

    def key(self, output: str = MAIN) -> dg.AssetKey:
        return self.project.spec(self.flow, output).key

    def metadata(self, output: str, outcome: Outcome) -> Metadata:
        note = self.shared
        if not outcome.report:
            note = {"note": dg.MetadataValue.text(naming.printable(describe(outcome)))}
        change = self._change(outcome.file) if output == MAIN and outcome.file else {}
        return note | change | asset_metadata(self.opened, output, outcome)

    def _change(self, file: File) -> Metadata:
        """How a resend or an edit differs from what it replaced, in row counts and sums."""
        has_earlier = len(file.successes) > 1 or self.flow.trigger.latest_by is not None
        rows = (one.rows for success in file.successes for one in success.results)
        if not has_earlier or max(rows, default=0) > _MOST_ROWS_COMPARED:
            return {}
        if not (self._known and self._known[0].get(file.key) == file):  # The run has changed it since.
            files = self.opened.files()
            self._known = files, Resends(self.opened, files)
        if not (found := self._known[1].difference(file.key)):
            return {}
        against, difference = found
        texts = {"replaces": against, "difference": str(difference)}
        return {name: dg.MetadataValue.text(naming.printable(text)) for name, text in texts.items()}

    def data_version(self, output: str, outcome: Outcome) -> str | None:
        """The digest of the rows, if the asset stands for some. Otherwise each attempt is new data."""
        if not (outcome.file and (shown := outcome.file.shown)):
            return None
        return result.content if (result := result_for(self.flow, shown, output)) else shown.id

    def materialization(self, output: str, outcome: Outcome) -> dg.AssetMaterialization:
        partition = partition_of(self.flow, outcome.key)
        # A tag costs a row of its own, which is too much for each of many files.
        version = None if partition else self.data_version(output, outcome)
        return dg.AssetMaterialization(
            self.key(output),
            partition=partition,
            metadata=self.metadata(output, outcome),
            tags={DATA_VERSION_TAG: version} if version else None,
        )

    def materializations(self, outcome: Outcome) -> Iterator[dg.AssetMaterialization]:
        # A tick looks for the main asset's event to see whether a file was reported, and that one is last.
        return (self.materialization(output, outcome) for output in assets_of_op(self.flow))

    def observation(self, outcome: Outcome, reason: str) -> dg.AssetObservation:
        without_outputs = replace(outcome, report=outcome.report and replace(outcome.report, written={}))
        return dg.AssetObservation(
            self.key(),
            description=naming.markdown_text(reason),
            partition=partition_of(self.flow, outcome.key),
            metadata={
                "reason": dg.MetadataValue.text(naming.printable(reason)),
                **asset_metadata(self.opened, MAIN, without_outputs),
            },
        )

    def report_planned(
        self, instance: dg.DagsterInstance, run: dg.DagsterRun, key: str, outputs: Iterable[str]
    ) -> None:
        """Record that `run` planned the file, so that the run's failure marks its partitions as failed."""
        step, partition = naming.op_name(self.flow.id), partition_of(self.flow, key)
        for output in outputs:
            internals.report_planned(instance, run, step, self.key(output), partition)

    def mark_told(self, outcomes: Iterable[Outcome]) -> None:
        self.opened.ledger.set_told(self.opened.id, {one.key: one.telling for one in outcomes})
