"""One output of a flow, as another flow's `load` step or an IO manager reads it from the store."""

import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import polars as pl

from data_engine.errors import DataError, LostResultError
from data_engine.model.facts import File, Result
from data_engine.model.files import in_order
from data_engine.model.receipts import SOURCE_FILE, Provenance, Receipt, as_valid_text
from data_engine.model.steps import MAIN, REJECTS, WriteTable
from data_engine.planning.candidates import Candidate, has_failed
from data_engine.planning.choose import Mirror, choose, kinds_of, loaded_result, voters_of
from data_engine.planning.columns import Verdict
from data_engine.planning.copies import receipt_for
from data_engine.planning.order import rank, time_of
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.batches import write_batches
from data_engine.storage.names import short_hash
from data_engine.store.results import shown_rows
from data_engine.store.stacking import scan_stacked
from data_engine.store.winners import rows_that_show

MOST_LEFT_OUT_NAMED = 200


class LoadedOutput:
    """Describes the output from the flow's files at one moment. Only `read` takes fresh ones."""

    def __init__(self, opened: OpenFlow, output: str, files: Mapping[str, File] | None = None) -> None:
        self.opened, self.flow = opened, opened.flow
        self._files = opened.files() if files is None else files
        self._units = {key: one for key, one in self._files.items() if bool(key) == self.flow.places.per_file}
        self.shown = {
            key: Candidate(file, shown) for key, file in self._files.items() if (shown := file.shown)
        }
        self.name = output or self._stand_in_for_main()
        step = self.flow.outputs.get(self.name)
        self._table = step if isinstance(step, WriteTable) and self.flow.places.rows_by_file else None
        self._rule = self.flow.rule_of(self.name)
        self._is_rejects = self.name == REJECTS and step is None

    @cached_property
    def _verdicts(self) -> dict[str, Verdict]:
        """Which files fit. If a flow loads the output, `choose` has seen to it that all do."""
        kinds, shown = kinds_of(self.flow, self.name), list(self.shown.values())
        current = [one for one in shown if one.success is one.file.latest and not has_failed(one.file)]
        for candidates in (current, shown):
            voters = voters_of(self.flow, self.name, candidates)
            if self._table:  # All these are in one table, so rows of earlier code outvote none of the others.
                voters = {key: one._replace(is_kept=one.is_kept or one.is_old) for key, one in voters.items()}
            kinds.vote(list(voters.values()))
        return {key: kinds.verdict(voter) for key, voter in voters.items()}

    @cached_property
    def results(self) -> dict[str, Result]:
        """By key, each result that counts for this output, whether or not it fits the others."""
        found = {key: loaded_result(self.flow, one.success, self.name) for key, one in self.shown.items()}
        return {key: result for key, result in sorted(found.items()) if result}

    @property
    def misfits(self) -> dict[str, str]:
        """By key, why a file's rows cannot be stacked with the others."""
        return {key: one.misfit for key, one in self._verdicts.items() if one.misfit}

    @cached_property
    def receipts(self) -> dict[str, Receipt]:
        """By key, the results that are loaded."""
        found, writers = dict[str, Receipt](), dict[str, str]()
        for key, (file, success, _) in sorted(self.shown.items(), key=lambda item: item[1].success.at):
            if (result := loaded_result(self.flow, success, self.name)) and not self._verdicts[key].misfit:
                place = rank(self.flow, key, time_of(file, success)) if self._rule.names else ""
                found[key] = replace(_receipt(result, key), casts=self._verdicts[key].casts, rank=place)
                if result.path:  # Of a file that several units write, only the last writer's rows are there.
                    found.pop(writers.get(result.path, "\0"), None)
                    writers[result.path] = key
        for key, file in self._units.items() if self._is_rejects else ():
            if (setback := file.setback("steps")) and setback.rejects and not file.gone_at:
                found[key] = _receipt(Result(content=setback.rejects, stored=setback.rejects), key)
        return found

    @cached_property
    def failed_here(self) -> dict[str, str]:
        """This flow's files whose rows are missing or old, and why."""
        has_uncounted = any(
            one.latest and one.latest.id != one.counted and not one.gone_at for one in self._units.values()
        )
        unfit = choose(self.flow, self._files, Mirror(loaded=[self.name])).unfit if has_uncounted else {}
        found = {}
        for key, file in self._units.items():
            has_failure = not file.gone_at and (has_failed(file) or file.setback("sync") or key in unfit)
            if has_failure and key in self.receipts:
                how = "failed; its earlier output is used"
            elif has_failure:
                how = "failed, and is missing"
            elif key in self._verdicts and self._verdicts[key].misfit:
                how = "has a column of another kind than the other files, and is missing"
            else:
                continue
            found[self.flow.places.file_name(key) or self.flow.short_name] = how
        return found

    @cached_property
    def failed_further_up(self) -> dict[str, str]:
        """What this flow's steps went without: files upstream, and resends that a batch passed over."""
        found = {name: how for one in self.shown.values() for name, how in one.success.left_out.items()}
        members = self._files.items() if self.flow.places.is_batch else ()
        given = {name for one in self.shown.values() for name in one.success.members}
        passed_over = (
            key for key, one in members if key and has_failed(one) and not (one.gone_at or key in given)
        )
        return found | {f"{self.flow.id}: {name}": "failed; an earlier file is used" for name in passed_over}

    @property
    def left_out(self) -> dict[str, str]:
        """The files, however far upstream, whose rows are missing or old."""
        own = {f"{self.flow.id}: {name}": how for name, how in sorted(self.failed_here.items())}
        return dict([*own.items(), *self.failed_further_up.items()][:MOST_LEFT_OUT_NAMED])

    @cached_property
    def digest(self) -> str:
        """A hash of the loaded rows. If files are left out, a space and a hash of their names follow."""
        parts = sorted((key, one.content, one.rank, one.casts) for key, one in self.receipts.items())
        rule = repr(self._rule.replace_by or self._rule[:2]) if self._table else ""
        left_out = [*sorted(self.failed_here), *sorted(self.failed_further_up)]
        return " ".join([short_hash(repr(parts), rule), *([short_hash(*left_out)] if left_out else [])])

    def obstacle(self) -> str | None:
        """Why flows that load this should not run. One bad file among good ones is no obstacle."""
        has_rows = self.receipts or (self._is_rejects and self.shown)
        if self.failed_here and not (has_rows and self.flow.places.per_file):
            return f"waits for {self.flow.id}, which failed"
        return f"waits for {self.flow.id}, which has no output" if self.is_empty else None

    @property
    def is_empty(self) -> bool:
        """Whether the flow has never succeeded, or every file that it had loaded is gone."""
        return not (self.shown or self.receipts)

    def read(self, folder: Path, keys: Collection[str] | None = None) -> pl.LazyFrame:
        """A lazy frame of the rows that count, of these units or of all.

        The frame scans copies in `folder`, so it stays one consistent set whatever happens later.
        """
        for _ in range(5):  # A sync may replace a result, and clean-up take it, while this is copying.
            with suppress(LostResultError):
                return LoadedOutput(self.opened, self.name).read_these(folder / secrets.token_hex(6), keys)
        self.opened.ledger.set_notes(self.opened.id, {"store": None})
        return self.read_these(folder / secrets.token_hex(6), keys)

    def read_these(self, folder: Path, keys: Collection[str] | None = None) -> pl.LazyFrame:
        """As `read`, of exactly the results that this describes."""
        if not self.receipts:
            if self._is_rejects:
                return pl.LazyFrame(schema=REJECTS_SCHEMA)
            raise DataError(self._nothing_to_load())
        folder.mkdir(parents=True)
        store, receipts = self.opened.store, [self.receipts[key] for key in in_order(self.receipts)]
        shown = rows_that_show(store.batches, receipts, self._rule) if self._rule.names else None
        chosen = [place for place, one in enumerate(receipts) if keys is None or one.of.key in keys]
        copies = {}
        for place in chosen or [0]:
            receipt, copy = receipts[place], folder / f"{place}.parquet"
            if receipt.casts or (shown is not None and len(shown[place]) < receipt.rows):
                own = None if shown is None else shown[place]
                write_batches(copy, shown_rows(store.batches(receipt.of.result), receipt.casts, own))
            else:
                store.copy(receipt.of.result, copy)
            copies[copy] = as_valid_text(self.flow.places.file_name(receipt.of.key) or self.flow.short_name)
        stacked = scan_stacked(copies, SOURCE_FILE if self._table else None)
        return stacked if chosen else stacked.clear()

    def _stand_in_for_main(self) -> str:
        """A flow with no output of its own stands for its only named one, or else its last stored step."""
        flow, outputs = self.flow, self.flow.outputs
        if MAIN in outputs or not outputs:
            return MAIN
        successes = [one.success for one in self.shown.values()]
        latest = max(successes, key=lambda one: one.at).code if successes else None
        results = (result for one in successes if one.code == latest for result in one.results)
        is_written = MAIN in flow.targets
        if any(one.path or (is_written and one.is_declared and one.output == MAIN) for one in results):
            return MAIN
        return flow.stand_in_for_main

    def _nothing_to_load(self) -> str:
        flow = self.flow
        if self.name == MAIN and MAIN not in flow.outputs and flow.outputs:
            named = ", ".join(f"{flow.short_name}/{name}" for name in flow.outputs)
            return f"{flow.id} has several outputs. Load one of: {named}."
        return (
            f"{'/'.join(filter(None, [flow.id, self.name]))} has no frame to load. Run that flow "
            "first; it must use write_parquet() or write_table(), or return the path of the Parquet file "
            "that it writes."
        )


def _receipt(result: Result, key: str) -> Receipt:
    return replace(receipt_for(result, Provenance(key=key), result.output), file=key)
