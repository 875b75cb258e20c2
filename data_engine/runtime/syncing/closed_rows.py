"""Finding out which proposed changes would alter closed rows, by comparing the rows themselves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import polars as pl

from data_engine.ledger.rows import Edit
from data_engine.model.column_names import name_key
from data_engine.model.facts import File, Result, Success
from data_engine.model.receipts import Provenance, Receipt
from data_engine.model.shape import as_it_was, shape_of
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import REJECTS
from data_engine.planning.candidates import Candidate
from data_engine.planning.choose import Choice, mirror_files, result_for
from data_engine.planning.closing import Closing, Proposal, basis_of
from data_engine.planning.copies import receipt_for
from data_engine.planning.order import rank, time_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.batches import AnyRows, in_memory
from data_engine.store.comparing import alike, difference
from data_engine.store.results import with_casts
from data_engine.store.winners import Reader, rows_that_show

Counting = Mapping[str, Candidate]
_MOST_FILES_NAMED = 3


def checked_choice(opened: OpenFlow, read: Reader) -> tuple[Mapping[str, File], Choice]:
    """What counts, with the proposals that leave closed rows alone. Each of the others is noted as held."""
    choice = opened.choose(files := opened.files())
    proposals = {one.id: one for one in choice.proposals.values()}
    basis = basis_of(choice.closing, choice.counting) if proposals else ""
    if not (choice.closing and any(one.needs_comparing(basis) for one in proposals.values())):
        return files, choice
    # What goes ahead may change what the others would do, so those are all compared again.
    recheck = choice.closing.reaches_all_files
    to_compare = [one for one in proposals.values() if one.needs_comparing("" if recheck else basis)]
    comparer = ClosedRows(opened.flow, choice.closing, choice, read)
    harmless = [one.id for one in comparer.harmless_among(to_compare)]
    basis = basis_of(choice.closing, opened.choose(files, harmless).counting)
    opened.save(
        [_noted(one, comparer.findings[one.id], basis) for one in to_compare if one.id in comparer.findings]
    )
    return (files := opened.files()), opened.choose(files, harmless)


class ClosedRows:
    """The closed rows that show, as proposals are tried on them one after the other."""

    def __init__(self, flow: FlowSpec, closing: Closing, choice: Choice, read: Reader) -> None:
        self._flow, self._closing, self._casts = flow, closing, choice.casts
        self._counting: Counting = choice.counting
        self._read_result, self._read_columns = read, cache(partial(_columns_of, read))
        self.findings: dict[str, str] = {}
        """By a proposal's id, what it would do to closed rows."""

    def harmless_among(self, proposals: Sequence[Proposal]) -> Iterator[Proposal]:
        """Where any file can reach closed rows, a trial is costly, so many proposals are tried together."""
        if len(proposals) == 1 or self._closing.reaches_all_files:
            if not (finding := self._finding(proposals)):
                if self._closing.reaches_all_files:
                    self._counting = _with(self._counting, proposals)
                yield from proposals
                return
            if len(proposals) == 1:
                self.findings[proposals[0].id] = finding
                return
        for half in (proposals[: len(proposals) // 2], proposals[len(proposals) // 2 :]):
            yield from self.harmless_among(half)

    def around(
        self, proposals: Sequence[Proposal], output: str
    ) -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame]]:
        """Each closed file whose rows in an output may change, with its rows before and after."""
        before = self._counting
        if not self._flow.rule_of(output).names:
            before = {one.file.key: one for proposal in proposals for one in proposal.before}
        after = _with(before, proposals)
        was, now = self._shown(before, output), self._shown(after, output)
        for key in sorted(filter(self._closing.covers, {*was, *now})):
            (old, old_rows), (new, new_rows) = (side.get(key, (None, None)) for side in (was, now))
            if old and new and old.content == new.content:
                if old_rows is None or new_rows is None or old_rows.equals(new_rows):
                    continue
            elif not old and key in before and before[key].success.is_whole:
                # The output is new. If another has gone, it may be that one under a new name.
                if not (result := self._left_behind(before[key].success)):
                    continue
                old, new_rows = receipt_for(result, Provenance(key=key), output), None
            elif not old and key in before and self._has_same_workbooks(before[key], after[key], output):
                continue  # Only the list of them was lost.
            yield key, self._rows(old, old_rows), self._rows(new, new_rows)

    def _finding(self, proposals: Sequence[Proposal]) -> str:
        for output in {**self._flow.targets, **self._flow.outputs}:  # A report may load a stored step.
            changed = {}
            for key, *sides in self.around(proposals, output):
                old, new = map(self._as_at_closing, sides)
                if old.height != new.height or difference(old, new):
                    changed[key] = old, new
                    if len(proposals) > 1:
                        return key
            if changed:
                olds, news = (pl.concat(alike(*side)) for side in zip(*changed.values(), strict=True))
                others = [key for key in changed if key != proposals[0].files[0].key][:_MOST_FILES_NAMED]
                moved = difference(*(without_version_fields(self._flow, one) for one in (olds, news)))
                against = f", against {', '.join(others)}" if others else ""
                return str(moved or "only the fields from the file's name differ") + against
        return ""

    def _left_behind(self, success: Success) -> Result | None:
        """A result that no output holds any more."""
        shown = [
            result_for(self._flow, success, name)
            for name in (*self._flow.targets, *self._flow.outputs, REJECTS)
        ]
        return next((one for one in success.results if one.is_declared and one not in shown), None)

    def _has_same_workbooks(self, before: Candidate, after: Candidate, output: str) -> bool:
        was, now = (
            {path: one.content for path, one in mirror_files(self._flow, success, output, file.key).items()}
            for file, success, _ in (before, after)
        )
        return was == now

    def _shown(self, counting: Counting, output: str) -> dict[str, tuple[Receipt, pl.Series | None]]:
        """By key, the result, and the numbers of its rows that show if others can hide some."""
        flow, receipts = self._flow, {}
        for key, (file, success, _) in counting.items():
            if result := result_for(flow, success, output):
                receipts[key] = replace(
                    receipt_for(result, Provenance(key=key), output),
                    file=key,
                    rank=rank(flow, key, time_of(file, success)),
                    casts=self._casts.get((key, output), ()) if success.id == file.counted else (),
                )
        if not ((rule := flow.rule_of(output)).names and receipts):
            return {key: (one, None) for key, one in receipts.items()}
        shown = rows_that_show(self._read, list(receipts.values()), rule)
        return dict(zip(receipts, zip(receipts.values(), shown, strict=True), strict=True))

    def _read(self, name: str, columns: list[str] | None) -> AnyRows:
        """Each trial reads the same key columns, so those are kept."""
        return self._read_columns(name, *columns) if columns else self._read_result(name, None)

    def _rows(self, receipt: Receipt | None, shown: pl.Series | None) -> pl.DataFrame:
        if receipt is None:
            return pl.DataFrame()
        frame = with_casts(in_memory(self._read(receipt.of.result, None)), receipt.casts)
        return frame if shown is None else frame[shown]

    def _as_at_closing(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The columns that existed at closing, or all if there is none, so that no new file can slip in."""
        return pl.DataFrame([one for one in rows if name_key(one.name) in self._closing.columns] or rows)


def moved_output(opened: OpenFlow, closing: Closing) -> str | None:
    """Why the flow waits, if a write was moved to a frame that is kept already, so that nothing need run."""
    if opened.notes().get("shape") == shape_of(flow := opened.flow):
        return None
    shapes = [one.subject for one in opened.ledger.decisions(opened.id, ["shape"])]
    for name in flow.writes:
        last = next((one for one in reversed(shapes) if name in one["outputs"]), None)
        readings = (as_it_was(flow, last), flow) if last else ()
        for key, file in opened.files().items() if readings else ():
            was, now = (file.shown and result_for(one, file.shown, name) for one in readings)
            if was and now and was.content != now.content and closing.covers(key):
                return (
                    f"It is closed up to {closing.last_day}, and {name or flow.short_name} would now get the "
                    "rows of another step. Take the edit back, or run data-engine reopen for its first "
                    "period, and close it again."
                )
    return None


def without_version_fields(flow: FlowSpec, rows: pl.DataFrame) -> pl.DataFrame:
    """A resend's number or date is in each of its rows, which would make them all look changed."""
    pattern, latest_by = flow.trigger.pattern, flow.trigger.latest_by
    if not pattern or latest_by is None:
        return rows
    return rows.drop([name for name in pattern.fields if name not in latest_by], strict=False)


def _columns_of(read: Reader, name: str, *columns: str) -> pl.DataFrame:
    return in_memory(read(name, list(columns)), list(columns))


def _with(counting: Counting, proposals: Sequence[Proposal]) -> Counting:
    going = {one.file.key for proposal in proposals for one in proposal.before}
    staying = {key: one for key, one in counting.items() if key not in going}
    return staying | {one.after.file.key: one.after for one in proposals if one.after}


def _noted(proposal: Proposal, finding: str, basis: str) -> Edit:
    file, subject = proposal.files[0], {"change": proposal.id, "basis": basis}
    return file, file.with_finding("hold", subject, finding)
