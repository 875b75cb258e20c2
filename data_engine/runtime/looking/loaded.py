"""One output of a flow, as another flow's `load` step or an IO manager reads it."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

import polars as pl

from data_engine.destinations.shared.stacking import scan_stacked
from data_engine.errors import DataError
from data_engine.model.files import in_order
from data_engine.model.receipts import Receipt
from data_engine.model.records import Record, stored_path
from data_engine.model.steps import MAIN, REJECTS, StoredCall
from data_engine.planning.misfits import find_misfits
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine.runtime.looking.outputs import compare_outputs
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.retyping import types_given_by, with_text_retyped
from data_engine.storage.names import located, short_hash

MOST_LEFT_OUT_NAMED = 200


class LoadedOutput:
    """Describes the output from the flow's records at one moment. Only `read` takes fresh records."""

    def __init__(self, opened: OpenFlow, output: str, records: Mapping[str, Record] | None = None) -> None:
        self.opened, self.flow = opened, opened.flow
        found = opened.ledger.records(opened.id) if records is None else records
        per_file = self.flow.places.per_file
        self.records = {
            key: one for key, one in found.items() if one.outcome != "removed" and bool(key) == per_file
        }
        self.name = output or self._stand_in_for_main()

    @cached_property
    def written(self) -> dict[str, Receipt]:
        """Each unit's receipt for this output, whether or not the output is still there."""
        found = {}
        for key, record in self.records.items():
            declared = (one for one in record.outputs if one.output == self.name and not one.match)
            by_hand = record.own_frame if self.name == MAIN else None
            if receipt := next(filter(self.opened.declares, declared), by_hand):
                found[key] = receipt
        return found

    @cached_property
    def misfits(self) -> dict[str, str]:
        return find_misfits({key: one for key, one in self.written.items() if one.is_file})

    @cached_property
    def receipts(self) -> dict[str, Receipt]:
        """The receipts of the outputs that are still there and whose columns fit the others'."""
        narrowed = {
            key: Record(
                key=key,
                outcome="failed",
                at=0,
                outputs=(one,),
                touches_tables=self.records[key].touches_tables,
            )
            for key, one in self.written.items()
            if one is not self.records[key].own_frame
        }
        lost = compare_outputs(self.opened, narrowed, others=False).lost
        for key in self.written.keys() - narrowed.keys():
            if not self._path(self.written[key]).exists():
                lost[key] = self.written[key].name
        return {key: one for key, one in self.written.items() if key not in lost and key not in self.misfits}

    @cached_property
    def failed_here(self) -> dict[str, str]:
        """This flow's files whose rows are missing or old, and why."""
        found = {}
        for key, record in self.records.items():
            if record.outcome == "failed" and not record.kept:
                how = (
                    "failed; its earlier output is used" if key in self.receipts else "failed, and is missing"
                )
            elif key in self.misfits:
                how = "has a column of another kind than the other files, and is missing"
            elif key in self.written and key not in self.receipts:
                how = "has lost its output, and is missing"
            else:
                continue
            found[self.flow.places.file_name(key) or self.flow.short_name] = how
        return found

    @cached_property
    def failed_further_up(self) -> dict[str, str]:
        """What this flow's steps went without: files upstream, and resends that a batch passed over."""
        found = {name: how for record in self.records.values() for name, how in record.left_out.items()}
        passed_over = (name for record in self.records.values() for name in record.failed_members)
        return found | {f"{self.flow.id}: {name}": "failed; an earlier file is used" for name in passed_over}

    @property
    def left_out(self) -> dict[str, str]:
        """The files, however far upstream, whose rows are missing or old."""
        own = {f"{self.flow.id}: {name}": how for name, how in sorted(self.failed_here.items())}
        return dict([*own.items(), *self.failed_further_up.items()][:MOST_LEFT_OUT_NAMED])

    @cached_property
    def digest(self) -> str:
        """A hash that changes with the loaded rows, and with the set of files that are left out."""
        parts = {
            one.name if one.is_file else key: one.content + one.rank_in_use
            for key, one in self.receipts.items()
        }
        return short_hash(
            repr(sorted(parts.items())), *sorted(self.failed_here), *sorted(self.failed_further_up)
        )

    @property
    def may_have_failed_wholly(self) -> bool:
        """A cheap test from the records alone, to make before `obstacle`, which looks at every output."""
        failed = any(record.outcome == "failed" for record in self.records.values())
        return failed and not (self.flow.places.per_file and self.written)

    def obstacle(self) -> str | None:
        """Why flows that load this should not run. One bad file among good ones is no obstacle."""
        failed = any(record.outcome == "failed" for record in self.records.values())
        has_rows = self.receipts or (self.name == REJECTS and len(self.failed_here) < len(self.records))
        if self.failed_here and not (has_rows and self.flow.places.per_file):
            return f"waits for {self.flow.id}, {'which failed' if failed else 'whose output is missing'}"
        return f"waits for {self.flow.id}, which has no output" if self.is_empty else None

    @property
    def is_empty(self) -> bool:
        """Whether the flow has never succeeded, or every file that it had loaded is gone."""
        return not any(record.written_at for record in self.records.values())

    def read(self, folder: Path, keys: Collection[str] | None = None) -> pl.LazyFrame:
        """A lazy frame of the committed rows of these units, or of all units.

        The frame scans copies in `folder`, so it stays one consistent set whatever is committed later.
        """
        of_files = all(receipt.is_file for receipt in self.written.values())
        with self.opened.publishing() if of_files else nullcontext():
            now = LoadedOutput(self.opened, self.name)
            if not now.receipts:
                if self.name == REJECTS and self.opened.is_kept_in_state(REJECTS):
                    return pl.LazyFrame(schema=REJECTS_SCHEMA)
                raise DataError(self._nothing_to_load())
            chosen = [now.receipts[key] for key in in_order(now.receipts) if keys is None or key in keys]
            first = next(iter(now.receipts.values()))
            if (
                first.is_file
                and self.flow.places.local_mirror
                and not self.opened.is_kept_in_state(self.name)
            ):
                return self._read_local_files(chosen, folder)
            return (
                self._read_declared(chosen, folder)
                if chosen
                else self._read_declared([first], folder).clear()
            )

    def _read_declared(self, receipts: list[Receipt], folder: Path) -> pl.LazyFrame:
        by_location = defaultdict(list)
        for receipt in receipts:
            by_location[receipt.location].append(receipt)
        frames = [self.opened.destination(at).read(some, folder) for at, some in by_location.items()]
        return pl.concat(frames, how="diagonal_relaxed") if len(frames) > 1 else frames[0]

    def _read_local_files(self, receipts: list[Receipt], folder: Path) -> pl.LazyFrame:
        """Copy through the journal, which has the committed content of a file that a step is rewriting."""
        (folder := folder / secrets.token_hex(6)).mkdir(parents=True)
        copies, version = {}, self.flow.version
        types = types_given_by(version, receipts)
        for number, receipt in enumerate({one.slot: one for one in receipts}.values()):
            self.opened.journal.copy_committed(self._path(receipt), copy := folder / f"{number}.parquet")
            if types and receipt.version != version:  # Earlier code wrote this output.
                frame = pl.read_parquet(copy.read_bytes())
                if (new := with_text_retyped(frame, types)) is not frame:
                    new.write_parquet(copy)
            copies[copy] = receipt.key or receipt.name
        return scan_stacked(copies)

    def _path(self, receipt: Receipt) -> Path:
        return located(stored_path(receipt.location.address, receipt.name), self.opened.home)

    def _stand_in_for_main(self) -> str:
        """A flow with no output of its own stands for its only named one, or else its last stored step."""
        outputs = self.flow.outputs
        if MAIN in outputs or not outputs:
            return MAIN
        written = [record for record in self.records.values() if record.written_at]
        latest = max(written, key=lambda record: record.written_at).version if written else None
        for record in written:
            has_main = record.own_frame or any(one.output == MAIN and not one.match for one in record.outputs)
            if has_main and record.version == latest:
                return MAIN
        named = [name for name, step in outputs.items() if not isinstance(step, StoredCall)]
        return MAIN if len(named) > 1 else (named or list(outputs))[-1]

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
