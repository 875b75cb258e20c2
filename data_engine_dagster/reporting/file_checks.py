"""Asset checks that are evaluated for each file.

They are a flow's `expect` and `check` steps, and two built-in warnings: of rejects, and of failed files
upstream.
"""

import warnings
from collections.abc import Iterator, Mapping

import dagster as dg

from data_engine.model.facts import File
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import REJECTS, Check, Expect, Load
from data_engine.runtime.running.outcome import StepsReport
from data_engine_dagster import internals, naming
from data_engine_dagster.history import MATERIALIZATION, latest_by_partition, latest_event
from data_engine_dagster.reporting.flow_checks import FLOW_CHECKS
from data_engine_dagster.reporting.partitions import partitions_def

UPSTREAM_CHECK = "no_failed_files_upstream"
REJECTS_CHECK = "no_rejected_rows"
_BUILT_IN_CHECKS = (UPSTREAM_CHECK, REJECTS_CHECK)
_MOST_FILES_NAMED = 100

Problems = dict[str, str | None]
"""For each check that was evaluated, by name: what was wrong, or `None` if it passed."""


def check_specs(flow: FlowSpec, key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    described = {name: _describe_check(flow, number) for number, name in _step_checks(flow).items()}
    if _loads_anything(flow):
        described[UPSTREAM_CHECK] = "Every file that this flow's rows come from, however far up, has loaded."
    if flow.sets_rows_aside:
        described[REJECTS_CHECK] = "No row of the file was set aside as bad."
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
    problems, shown = problems_of_steps(flow, report), file and file.shown
    # A failed check fails its file, so a file that is done has passed them all.
    if shown and shown.code == flow.version:
        problems = dict.fromkeys(_step_checks(flow).values())
    if _loads_anything(flow):
        listed = [f"{name} {how}." for name, how in shown.left_out.items()] if shown else []
        more = [f"And {len(listed) - _MOST_FILES_NAMED} more."] if len(listed) > _MOST_FILES_NAMED else []
        problems[UPSTREAM_CHECK] = " ".join([*listed[:_MOST_FILES_NAMED], *more]) or None
    if flow.sets_rows_aside:
        count = report.counts.get("rejected rows") if report else None
        rows = f"{count} bad {'row was' if count == 1 else 'rows were'}" if count else "Bad rows were"
        has_rejects = count or any(
            one.rows for one in (shown.results if shown else ()) if one.output == REJECTS
        )
        problems[REJECTS_CHECK] = f"{rows} set aside." if has_rejects else None
    return problems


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
                severity=dg.AssetCheckSeverity.WARN
                if name in _BUILT_IN_CHECKS
                else dg.AssetCheckSeverity.ERROR,
                partition=partition,
                target_materialization_data=targets.get(partition),
            )


def _step_checks(flow: FlowSpec) -> dict[int, str]:
    """A unique check name for each `expect` and `check` step, by the step's number."""
    names: dict[int, str] = {}
    for number, step in enumerate(flow.steps):
        if isinstance(step, Expect | Check):
            name = stem = naming.identifier(step.label.lower())
            repeat = 1
            while name in (*_BUILT_IN_CHECKS, *(check.name for check in FLOW_CHECKS), *names.values()):
                name = f"{stem}_{(repeat := repeat + 1)}"
            names[number] = name
    return names


def _loads_anything(flow: FlowSpec) -> bool:
    return any(isinstance(step, Load) for step in flow.steps)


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
