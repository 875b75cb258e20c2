"""A file's record as Dagster events: a materialization of each of the flow's assets, or one observation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import dagster as dg

from data_engine.model.records import Record
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, StoredCall
from data_engine.runtime.running.outcome import StepsReport
from data_engine_dagster import internals, naming
from data_engine_dagster.project import Project
from data_engine_dagster.reporting.metadata import Metadata, asset_metadata
from data_engine_dagster.reporting.partitions import partition_of


def assets_in_order(flow: FlowSpec) -> list[str]:
    """The names of a flow's assets in lineage order: stored steps, the main asset, and named outputs."""
    steps = [name for name, step in flow.outputs.items() if isinstance(step, StoredCall)]
    return [*steps, MAIN, *(name for name in flow.output_names if name and name not in steps)]


def failure_in(record: Record) -> str | None:
    """Why the file's partition is to show as failed, or `None`. An orphan's never is."""
    if record.kept in ("by_policy", "restored"):
        return None
    return record.reason if record.outcome == "failed" else record.misfit or None


def has_new_outputs(record: Record) -> bool:
    """Whether the record's latest change was that its outputs were written, moved or restored."""
    if record.outcome not in ("done", "held") or failure_in(record):
        return False
    is_kept_or_archived = record.kept == "by_policy" or record.archived
    return record.at == record.written_at or not is_kept_or_archived


def describe_record(record: Record) -> str:
    """What has become of a file whose steps have not just run."""
    if record.kept in ("by_policy", "restored"):
        return f"Gone, and its outputs {'are kept' if record.kept == 'by_policy' else 'were restored'}."
    if record.outcome == "held":
        return f"Renamed from {record.renamed_from}, and not run again."
    if record.outcome == "done":
        return "Moved to the archive." if record.archived else "Its outputs are as the ledger recorded them."
    return record.reason


@dataclass(frozen=True)
class FlowEvents:
    """Builds the events of one flow. A `report` is `None` when no step ran for the record."""

    project: Project
    flow: FlowSpec
    shared: Metadata = field(default_factory=dict)
    """The metadata that every materialization of one run has."""

    def key(self, output: str = MAIN) -> dg.AssetKey:
        return self.project.spec(self.flow, output).key

    def metadata(self, output: str, record: Record, report: StepsReport | None) -> Metadata:
        note: Metadata = self.shared if report else {"note": dg.MetadataValue.text(describe_record(record))}
        return note | asset_metadata(self.flow, output, record, report)

    def materialization(
        self, output: str, record: Record, report: StepsReport | None
    ) -> dg.AssetMaterialization:
        return dg.AssetMaterialization(
            self.key(output),
            partition=partition_of(self.flow, record.key),
            metadata=self.metadata(output, record, report),
        )

    def materializations(
        self, record: Record, report: StepsReport | None
    ) -> Iterator[dg.AssetMaterialization]:
        # A tick looks for the main asset's event to see whether a file was reported, so that one goes last.
        for output in sorted(assets_in_order(self.flow), key=lambda name: name == MAIN):
            yield self.materialization(output, record, report)

    def observation(
        self, record: Record, reason: str, report: StepsReport | None = None
    ) -> dg.AssetObservation:
        without_outputs = report and replace(report, written={})
        return dg.AssetObservation(
            self.key(),
            description=naming.markdown_text(reason),
            partition=partition_of(self.flow, record.key),
            metadata={
                "reason": dg.MetadataValue.text(naming.printable(reason)),
                **asset_metadata(self.flow, MAIN, record, without_outputs),
            },
        )

    def report_planned(
        self, instance: dg.DagsterInstance, run: dg.DagsterRun, record: Record, outputs: Iterable[str]
    ) -> None:
        """Record that `run` planned the file, so that the run's failure marks its partitions as failed."""
        step, partition = naming.op_name(self.flow.id), partition_of(self.flow, record.key)
        for output in outputs:
            internals.report_planned(instance, run, step, self.key(output), partition)
