"""What a file's record comes to in Dagster: a materialization of each asset, or one observation."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import dagster as dg

from data_engine.model.records import Record
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, StoredCall
from data_engine.runtime.running.outcome import StepsReport
from data_engine_dagster import naming
from data_engine_dagster.project import Project
from data_engine_dagster.reporting.metadata import Metadata, asset_metadata
from data_engine_dagster.reporting.partitions import partition_of


def assets_in_order(flow: FlowSpec) -> list[str]:
    """Stored steps lead to the flow's own asset, and that leads to its named outputs."""
    steps = [name for name, step in flow.outputs.items() if isinstance(step, StoredCall)]
    return [*steps, MAIN, *(name for name in flow.output_names if name and name not in steps)]


def failure_in(record: Record) -> str | None:
    """Why the file is red, if it is. An orphan is not, whatever happened to it before it went."""
    if record.kept in ("by_policy", "restored"):
        return None
    return record.reason if record.outcome == "failed" else record.misfit or None


def has_new_outputs(record: Record) -> bool:
    """Whether the news in a record is that its outputs were written, moved or put back."""
    if record.outcome not in ("done", "held") or failure_in(record):
        return False
    was_only_left = record.kept == "by_policy" or record.archived
    return record.at == record.written_at or not was_only_left


def describe(record: Record) -> str:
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
    project: Project
    flow: FlowSpec
    shared: Metadata = field(default_factory=dict)
    """What every materialization of one run shows."""

    def key(self, output: str = MAIN) -> dg.AssetKey:
        return self.project.spec(self.flow, output).key

    def metadata(self, output: str, record: Record, report: StepsReport | None) -> Metadata:
        note: Metadata = self.shared if report else {"note": dg.MetadataValue.text(describe(record))}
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
        # The main asset's event is the one that is looked for later, so it goes last.
        for output in sorted(assets_in_order(self.flow), key=lambda name: name == MAIN):
            yield self.materialization(output, record, report)

    def observation(
        self, record: Record, reason: str, report: StepsReport | None = None
    ) -> dg.AssetObservation:
        undone = report and replace(report, written={})
        return dg.AssetObservation(
            self.key(),
            description=naming.markdown_text(reason),
            partition=partition_of(self.flow, record.key),
            metadata={
                "reason": dg.MetadataValue.text(naming.printable(reason)),
                **asset_metadata(self.flow, MAIN, record, undone),
            },
        )
