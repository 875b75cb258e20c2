"""A flow's `expect` and `check` steps, as asset checks that are evaluated for each file."""

import warnings
from collections.abc import Iterable, Iterator, Mapping

import dagster as dg

from data_engine.model.facts import File
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Check, Expect
from data_engine.runtime.running.outcome import StepsReport
from data_engine_dagster import internals, naming
from data_engine_dagster.history import MATERIALIZATION, latest_by_partition, latest_event
from data_engine_dagster.reporting.flow_checks import FLOW_CHECKS
from data_engine_dagster.reporting.partitions import partitions_def

Problems = dict[str, str | None]
"""For each check that was evaluated, by name: what was wrong, or `None` if it passed."""


def check_specs(flow: FlowSpec, key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    described = {name: _describe_check(flow, number) for number, name in _step_checks(flow).items()}
    # Dagster warns that partitioned checks are a preview, and users can do nothing about that.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(
                name, asset=key, description=naming.markdown_text(text), partitions_def=partitions_def(flow)
            )
            for name, text in described.items()
        ]


def problems_of_steps(flow: FlowSpec, report: StepsReport | None) -> Problems:
    """The results of the checks that an attempt reached, if it failed or ran only some steps."""
    names = _step_checks(flow)
    return {names[number]: problem for number, problem in report.checks.items()} if report else {}


def problems_of_outputs(flow: FlowSpec, file: File | None, report: StepsReport | None) -> Problems:
    """The results of all checks, for a file that has outputs. With no report, they come from the ledger."""
    # A failed check fails its file, so a file that is done has passed them all.
    if file and file.shown and file.shown.code == flow.version:
        return dict.fromkeys(_step_checks(flow).values())
    return problems_of_steps(flow, report)


def evaluations(
    instance: dg.DagsterInstance, key: dg.AssetKey, by_partition: Mapping[str | None, Problems]
) -> Iterator[dg.AssetCheckEvaluation]:
    """The checks' events. Each names its file's materialization, so that must be stored already."""
    if not any(by_partition.values()):
        return
    if partitions := [partition for partition in by_partition if partition]:
        events = latest_by_partition(instance, key, MATERIALIZATION, partitions)
        targets = {event.partition_key: internals.check_target(event) for event in events}
    else:
        targets = {None: internals.check_target(latest_event(instance, key, MATERIALIZATION))}
    for partition, problems in by_partition.items():
        for name, problem in problems.items():
            yield dg.AssetCheckEvaluation(
                asset_key=key,
                check_name=name,
                passed=problem is None,
                description=problem and naming.markdown_text(problem),
                metadata={"problem": dg.MetadataValue.text(problem)} if problem else {},
                severity=dg.AssetCheckSeverity.ERROR,
                partition=partition,
                target_materialization_data=targets.get(partition),
            )


def repeated(
    instance: dg.DagsterInstance, keys: Iterable[dg.AssetCheckKey]
) -> Iterator[dg.AssetCheckEvaluation]:
    """Each check's last evaluation once more. Its steps are not run for a check, and would say the same."""
    return filter(None, (internals.last_evaluation(instance, key) for key in keys))


def _step_checks(flow: FlowSpec) -> dict[int, str]:
    """A unique check name for each `expect` and `check` step, by the step's number."""
    names: dict[int, str] = {}
    for number, step in enumerate(flow.steps):
        if isinstance(step, Expect | Check):
            name = stem = naming.identifier(step.label.lower())
            repeat = 1
            while name in (*(check.name for check in FLOW_CHECKS), *names.values()):
                name = f"{stem}_{(repeat := repeat + 1)}"
            names[number] = name
    return names


def _describe_check(flow: FlowSpec, number: int) -> str:
    step = flow.steps[number]
    if not isinstance(step, Expect):
        return step.label
    rules = {
        "Has": list(step.columns),
        "Never empty": step.not_null,
        "Unique": [" + ".join(key) for key in step.unique],
    }
    return " ".join(f"{rule}: {', '.join(names)}." for rule, names in rules.items() if names)
