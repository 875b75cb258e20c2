"""Asset checks on a flow as a whole. A tick evaluates them from its look, and reports those that changed.

To add one, write a function from a `Look` to a `Verdict`, and list it in `FLOW_CHECKS`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import dagster as dg

from data_engine.model.spec import FlowSpec
from data_engine.model.steps import WriteTable
from data_engine.runtime.looking.look import INBOX_QUESTION, Look
from data_engine_dagster.naming import markdown_text, printable
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import status_text

HEALTH_CHECK = "all_files_ok"
"""The name sorts early, because the UI opens an asset's checks at the first one by name."""
MOST_ROWS = 1000
_LONGEST_TEXT = 300
_WORST_FIRST = ("failed", "late", "outdated", "ignored", "pending", "settling", "running")


@dataclass(frozen=True)
class Verdict:
    """The result of one check on a flow."""

    passed: bool
    description: str = ""
    """Plain text."""
    metadata: Mapping[str, "dg.MetadataValue[Any]"] = field(default_factory=dict)
    severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.WARN

    @property
    def markdown(self) -> str | None:
        return markdown_text(self.description) or None


@dataclass(frozen=True)
class FlowCheck:
    name: str
    description: str
    evaluate: Callable[[Look], Verdict]
    applies_to: Callable[[Project, FlowSpec], bool] = lambda project, flow: True


def _text_table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> dg.TableMetadataValue:
    """A table of users' text, which the UI shows as typed. Long tables and cells are cut."""

    def cut(text: str) -> str:
        return printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")

    names = list(columns)
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(zip(names, map(cut, row), strict=True))) for row in islice(rows, MOST_ROWS)],
        dg.TableSchema([dg.TableColumn(name) for name in names]),
    )


def _health(look: Look) -> Verdict:
    rows = [
        row for row in (*status_text.file_rows(look), *status_text.ignored_rows(look)) if row.state != "done"
    ]
    rows.sort(key=lambda row: (*_WORST_FIRST, row.state).index(row.state))
    metadata: dict[str, dg.MetadataValue[Any]] = {
        "counts": dg.MetadataValue.text(status_text.counts_line(look))
    }
    if rows:
        named = ((row.file or "(all files)", row.state, row.reason) for row in rows)
        metadata["files"] = _text_table(("file", "state", "reason"), named)
    if len(rows) > MOST_ROWS:
        more = f"{len(rows) - MOST_ROWS} more. For all, run: data-engine status {look.flow.id}"
        metadata["not listed"] = dg.MetadataValue.text(more)
    warnings = (look.stale_upstream, *look.undelivered)
    trouble = [text for text in (status_text.headline(look), *look.problems[:10], *warnings) if text]
    # A fault in an upstream flow, or in delivering an alert, is only a warning for this flow.
    is_only_a_warning = bool(trouble) and {*trouble} <= {look.facts.blocked, *warnings} and not look.paused
    severity = dg.AssetCheckSeverity.WARN if is_only_a_warning else dg.AssetCheckSeverity.ERROR
    return Verdict(not trouble, " ".join(trouble), metadata, severity)


def verdict_for_error(error: Exception) -> Verdict:
    """The health of a flow whose code no longer loads, or whose ledger cannot be read."""
    return Verdict(False, str(error), severity=dg.AssetCheckSeverity.ERROR)


def _no_duplicates(look: Look) -> Verdict:
    if not look.duplicates:
        return Verdict(True)
    pairs = ((copy, first) for first, *copies in look.duplicates for copy in copies)
    return Verdict(
        False,
        "Some files have the same bytes, and the rows of each count. Delete the copies.",
        {"files": _text_table(("file", "has the same bytes as"), pairs)},
    )


def _files_arrived(look: Look) -> Verdict:
    if not (look.lateness and look.late):
        return Verdict(True)
    count = look.lateness.count
    return Verdict(
        False,
        f"{count} {'file is' if count == 1 else 'files are'} late.",
        {"late": _text_table(("file", "reason"), ((late.key, late.reason) for late in look.late))},
    )


def _combines_files(project: Project, flow: FlowSpec) -> bool:
    """Whether the rows of the flow's files end up together, in a table or in another flow's `load`."""
    has_table = any(isinstance(step, WriteTable) for step in flow.steps)
    has_files = flow.places.per_file or flow.places.is_batch
    return has_files and (has_table or bool(project.catalog.loaded_outputs(flow)))


FLOW_CHECKS = (
    FlowCheck(
        HEALTH_CHECK,
        "No file is failed, the flow is not paused, and its folder can be trusted. "
        "It lists the files that are not done, each with its reason.",
        _health,
    ),
    FlowCheck(
        "files_arrived",
        "Each file that the flow expects has loaded, or is not due yet.",
        _files_arrived,
        lambda project, flow: flow.expected_files is not None,
    ),
    FlowCheck(
        "no_duplicate_files",
        "No two files with the same bytes feed one table or load.",
        _no_duplicates,
        _combines_files,
    ),
    FlowCheck(
        "no_renamed_columns",
        "No new column has appeared in a table or load just as a similar one went empty.",
        lambda look: Verdict(not look.respellings, " ".join(map(str, look.respellings[:10]))),
        lambda project, flow: flow.places.per_file and _combines_files(project, flow),
    ),
    FlowCheck(
        "on_delete_is_clear",
        "It is clear whether a deleted file's outputs are to stay.",
        lambda look: Verdict(False, INBOX_QUESTION) if look.facts.may_be_an_inbox else Verdict(True),
        lambda project, flow: flow.places.source is not None and flow.trigger.on_delete is None,
    ),
)


def checks_of(project: Project, flow: FlowSpec) -> list[FlowCheck]:
    return [check for check in FLOW_CHECKS if check.applies_to(project, flow)]
