"""An outcome as Dagster events: one for each asset of each file."""

from collections.abc import Iterator

import dagster as dg

from data_engine.authoring.flow import Flow
from data_engine.authoring.steps import MAIN, Check, Expect, Load, StoredCall
from data_engine.execution.report import Outcome
from data_engine_dagster import naming
from data_engine_dagster.metadata import asset_metadata
from data_engine_dagster.project import Project

UPSTREAM_CHECK = "no_failed_files_upstream"
_OBSERVED = {
    "done": "Touched, but its content is the same.",
    "held": "Renamed, and not run again.",
    "removed": "Gone, and its outputs removed.",
}


def assets_in_order(flow: Flow) -> list[str]:
    """Stored steps lead to the flow's own asset, and that leads to its named outputs."""
    steps = [name for name, step in flow.outputs.items() if isinstance(step, StoredCall)]
    return [*steps, MAIN, *(name for name in flow.outputs if name and name not in steps)]


def check_names(flow: Flow) -> dict[int, str]:
    """By step number."""
    names: dict[int, str] = {}
    for number, step in enumerate(flow.steps):
        if isinstance(step, Expect | Check):
            name = stem = naming.identifier(step.label.lower())
            repeat = 1
            while name in (UPSTREAM_CHECK, *names.values()):
                name = f"{stem}_{(repeat := repeat + 1)}"
            names[number] = name
    return names


def loads_anything(flow: Flow) -> bool:
    return any(isinstance(step, Load) for step in flow.steps)


def partition_of(flow: Flow, key: str) -> str | None:
    return naming.partition_key(key) if flow.places.per_file else None


def was_made(outcome: Outcome) -> bool:
    return outcome.report is not None and outcome.record.outcome == "done"


def materialization(project: Project, flow: Flow, output: str, outcome: Outcome) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(
        project.spec(flow, output).key,
        partition=partition_of(flow, outcome.record.key),
        metadata=asset_metadata(flow, output, outcome.record, outcome.report),
    )


def events_for(
    project: Project, flow: Flow, outcome: Outcome
) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
    record = outcome.record
    if was_made(outcome):
        # The main asset's event holds the record, so it goes last: a crash before it repeats them all.
        for output in sorted(assets_in_order(flow), key=lambda name: name == MAIN):
            yield materialization(project, flow, output, outcome)
    elif outcome.is_news:
        yield dg.AssetObservation(
            project.spec(flow).key,
            description=naming.markdown_text(record.reason or _OBSERVED[record.outcome]),
            partition=partition_of(flow, record.key),
            metadata=asset_metadata(flow, MAIN, record, outcome.report),
        )


def check_events(project: Project, flow: Flow, outcome: Outcome) -> Iterator[dg.AssetCheckEvaluation]:
    if (report := outcome.report) is None:
        return
    names = check_names(flow)
    verdicts = {names[number]: problem for number, problem in report.checks.items()}
    if loads_anything(flow) and (was_made(outcome) or report.left_out):
        listed = [f"{file} {how}." for file, how in report.left_out.items()]
        more = f" And {len(listed) - 100} more." if len(listed) > 100 else ""
        verdicts[UPSTREAM_CHECK] = " ".join(listed[:100]) + more or None
    for name, problem in verdicts.items():
        yield dg.AssetCheckEvaluation(
            asset_key=project.spec(flow).key,
            check_name=name,
            passed=problem is None,
            description=problem and naming.markdown_text(problem),
            metadata={"problem": dg.MetadataValue.text(problem)} if problem else {},
            severity=dg.AssetCheckSeverity.WARN if name == UPSTREAM_CHECK else dg.AssetCheckSeverity.ERROR,
            partition=partition_of(flow, outcome.record.key),
        )
