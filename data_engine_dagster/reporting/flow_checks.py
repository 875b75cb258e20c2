"""Asset checks on a flow as a whole. A tick evaluates them from its look, and reports those that changed.

To add one, write a function from a `Look` and its flow to a `Verdict`, and list it in `FLOW_CHECKS`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import dagster as dg

from data_engine.model.display import counted
from data_engine.model.places import ALL_FILES
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Load, WriteTable
from data_engine.planning.rejects import rejects_left_out
from data_engine.runtime.board.grid import grid_of
from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.looking.look import INBOX_QUESTION, Look
from data_engine.runtime.looking.status_rows import file_rows
from data_engine.runtime.open_flow import OpenFlow
from data_engine_dagster.naming import deciding_job_name, markdown_text, printable
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import status_text

HEALTH_CHECK = "all_files_ok"
"""The name sorts early, because the UI opens an asset's checks at the first one by name."""
TROUBLE_NOTE = "trouble"
"""The ledger's note of why a flow as a whole does not work, for the checks of the flows below it."""
MOST_ROWS = 1000
MOST_REJECTS = 100
_MOST_FILES_NAMED = 100
_MOST_HELD_SAID = 5
_LONGEST_TEXT = 300
_WORST_FIRST = ("failed", "held", "late", "outdated", "ignored", "pending", "settling", "running", "done")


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
    evaluate: Callable[[Look, OpenFlow], Verdict]
    applies_to: Callable[[Project, FlowSpec], bool] = lambda project, flow: True
    reads_the_store: bool = False
    """It is costly, and depends on the ledger alone, so it is evaluated only when that has changed."""


def _text_table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> dg.TableMetadataValue:
    """A table of users' text, which the UI shows as typed. Long tables and cells are cut."""

    def cut(text: str) -> str:
        return printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")

    names = list(columns)
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(zip(names, map(cut, row), strict=True))) for row in islice(rows, MOST_ROWS)],
        dg.TableSchema([dg.TableColumn(name) for name in names]),
    )


def _health(look: Look, opened: OpenFlow) -> Verdict:
    noted = {
        look.flow.places.file_name(key)
        for key, file in look.facts.files.items()
        if file.shown and (file.shown.has_warnings or rejects_left_out(file))
    }
    every = (*file_rows(look), *status_text.ignored_rows(look))
    rows = [row for row in every if row.state != "done" or row.file in noted]
    rows.sort(key=lambda row: (*_WORST_FIRST, row.state).index(row.state))
    metadata: dict[str, dg.MetadataValue[Any]] = {
        "counts": dg.MetadataValue.text(status_text.counts_line(look))
    }
    if rows:
        named = ((row.file or ALL_FILES, row.state, row.reason) for row in rows)
        metadata["files"] = _text_table(("file", "state", "reason"), named)
    if len(rows) > MOST_ROWS:
        more = f"{len(rows) - MOST_ROWS} more. For all, run: data-engine status {look.flow.id}"
        metadata["not listed"] = dg.MetadataValue.text(more)
    held = [f"{row.file or 'The flow'} is held: {row.reason}." for row in rows if row.state == "held"]
    if held:
        link = f"/guess/{deciding_job_name(look.flow.id)}/playground"
        metadata = {"to decide": dg.MetadataValue.url(link), **metadata}
    warnings = (*held[:_MOST_HELD_SAID], look.stale_upstream, *look.undelivered)
    trouble = [text for text in (status_text.headline(look), *look.problems[:10], *warnings) if text]
    # A held change, and a fault upstream or in delivering an alert, are only warnings for this flow.
    is_only_a_warning = bool(trouble) and {*trouble} <= {look.facts.blocked, *warnings} and not look.paused
    severity = dg.AssetCheckSeverity.WARN if is_only_a_warning else dg.AssetCheckSeverity.ERROR
    return Verdict(not trouble, " ".join(trouble), metadata, severity)


def verdict_for_error(error: Exception | str) -> Verdict:
    """The health of a flow whose code no longer loads, or whose ledger cannot be read."""
    return Verdict(False, str(error), severity=dg.AssetCheckSeverity.ERROR)


def _no_rejects(look: Look, opened: OpenFlow) -> Verdict:
    stored = [name for _, file in sorted(opened.files().items()) if (name := rejects_left_out(file))]
    if not stored:
        return Verdict(True)
    columns = ["source_file", "source_sheet", "source_row", "column", "value", "reason"]
    rows = (row for name in stored for row in opened.store.frame(name, columns).iter_rows())
    first = list(islice(rows, MOST_REJECTS + 1))
    cells = (["" if cell is None else str(cell) for cell in row] for row in first[:MOST_REJECTS])
    said = f"Bad rows of {counted(len(stored), 'file')} were left out."
    if len(first) > MOST_REJECTS:
        said += f" The first {MOST_REJECTS} are listed. The output rejects has them all."
    table = _text_table(("file", "sheet", "row", "column", "value", "reason"), cells)
    return Verdict(False, said, {"rejects": table})


def _no_failures_upstream(look: Look, opened: OpenFlow) -> Verdict:
    """Ask each flow upstream how it is now, since this flow's last run may be long past."""
    catalog, found = opened.catalog, dict[str, None]()
    for flow in (look.flow, *catalog.upstream(look.flow)):
        for link in catalog.links(flow).values():
            upstream, prefix = opened.other(link.flow), f"{link.flow.id}: "
            if trouble := upstream.notes().get(TROUBLE_NOTE):
                found[prefix + trouble] = None
            left_out = LoadedOutput(upstream, link.output).left_out
            found |= {f"{name} {how}.": None for name, how in left_out.items() if name.startswith(prefix)}
    if not found:
        return Verdict(True)
    more = [f"And {len(found) - _MOST_FILES_NAMED} more."] if len(found) > _MOST_FILES_NAMED else []
    problem = " ".join([*islice(found, _MOST_FILES_NAMED), *more])
    return Verdict(False, problem, {"problem": dg.MetadataValue.text(printable(problem))})


def _no_duplicates(look: Look, opened: OpenFlow) -> Verdict:
    if not look.duplicates:
        return Verdict(True)
    pairs = ((copy, first) for first, *copies in look.duplicates for copy in copies)
    return Verdict(
        False,
        "Some files have the same bytes, and the rows of each count. Delete the copies.",
        {"files": _text_table(("file", "has the same bytes as"), pairs)},
    )


def _files_arrived(look: Look, opened: OpenFlow) -> Verdict:
    count, metadata = look.lateness.count if look.lateness else 0, {}
    if count:
        metadata["late"] = _text_table(("file", "reason"), ((late.key, late.reason) for late in look.late))
    if (grid := grid_of(look, MOST_ROWS)).periods:
        periods = (f"{name} (closed)" if is_closed else name for name, is_closed in grid.periods)
        rows = ([sender, *(one.state if one else "" for one in cells)] for sender, cells in grid.rows)
        metadata["grid"] = _text_table((grid.heading or "sender", *periods), rows)
    said = f"{count} {'file is' if count == 1 else 'files are'} late." if count else ""
    return Verdict(not count, said, metadata)


def _combines_files(project: Project, flow: FlowSpec) -> bool:
    """Whether the rows of the flow's files end up together, in a table or in another flow's `load`."""
    has_table = any(isinstance(step, WriteTable) for step in flow.steps)
    has_files = flow.places.per_file or flow.places.is_batch
    return has_files and (has_table or bool(project.catalog.loaded_outputs(flow)))


FLOW_CHECKS = (
    FlowCheck(
        HEALTH_CHECK,
        "No file is failed or held, the flow is not paused, and its folder can be trusted. "
        "It lists the files that are not done, or have rejects or warnings, each with its reason.",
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
        "no_failed_files_upstream",
        "Every file that this flow's rows come from, however far up, has loaded, and its source is there.",
        _no_failures_upstream,
        lambda project, flow: any(isinstance(step, Load) for step in flow.steps),
    ),
    FlowCheck(
        "no_rejected_rows",
        f"No row of any file was left out as bad. It lists up to {MOST_REJECTS} that were.",
        _no_rejects,
        lambda project, flow: flow.allows_rejects,
        reads_the_store=True,
    ),
    FlowCheck(
        "no_renamed_columns",
        "No new column has appeared in a table or load just as a similar one went empty.",
        lambda look, opened: Verdict(not look.renamed_columns, " ".join(map(str, look.renamed_columns[:10]))),
        lambda project, flow: flow.places.per_file and _combines_files(project, flow),
    ),
    FlowCheck(
        "on_delete_is_clear",
        "It is clear whether a deleted file's outputs are to stay.",
        lambda look, opened: Verdict(False, INBOX_QUESTION) if look.facts.may_be_an_inbox else Verdict(True),
        lambda project, flow: flow.trigger.on_delete is None and flow.id in project.that_have_kept,
    ),
)


def checks_of(project: Project, flow: FlowSpec) -> list[FlowCheck]:
    return [check for check in FLOW_CHECKS if check.applies_to(project, flow)]
