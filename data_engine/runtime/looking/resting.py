"""Leaving alone the outputs that it does harm to ask at every look.

A warehouse bills for waking, and opening a DuckDB file locks other programs out. So once a look has found
such an output to hold what counts, its receipts are kept in `.state/`, and later looks read them there. A
sync always asks the destination, and losing the copy costs only one question.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from data_engine.model.receipts import Output, Receipt
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.left_out import LeftOut
from data_engine.storage.atomic import replacing
from data_engine.storage.fingerprints import signature_of, signature_of_database
from data_engine.storage.names import located, short_hash

LONGEST_REST = 86400
"""Seconds after which an output is asked anyway."""

_Kept = tuple[object, object, float, dict[str, Receipt]]
_parsed: dict[Path, tuple[object, _Kept]] = {}


class Rest:
    """Make it before asking the destination, so that a change meanwhile ends the rest."""

    def __init__(self, opened: OpenFlow, output: Output, left_out: LeftOut) -> None:
        self._file = opened.state / "receipts" / f"{short_hash(opened.id, *output.stored)}.json"
        self._flow = [opened.store.ledger_id, opened.ledger.sequence(opened.id), opened.flow.origin.digest]
        self._flow += [left_out.roster.token, short_hash(*sorted(left_out.keys))] if left_out else []
        self._settle, self._at = opened.flow.trigger.settle, time.time()
        path = located(output.location.address, opened.home) if output.location.kind == "duckdb" else None
        self._database = [list(one) for one in signature_of_database(path) if one] if path else []

    @staticmethod
    def suits(opened: OpenFlow, output: Output) -> bool:
        return output.location.kind == "duckdb" or opened.destination(output).limits.bills_for_queries

    def receipts(self) -> Mapping[str, Receipt] | None:
        """The kept receipts, or `None` if the destination must be asked."""
        try:
            flow, database, at, receipts = _read(self._file)
        except (OSError, ValueError):
            return None
        # A program that has just written to the file, such as dbt, is likely to open it again at once.
        is_in_use = any(0 <= self._at - modified / 1e9 < self._settle for _, modified, _ in self._database)
        holds = flow == self._flow and (database == self._database or is_in_use)
        return receipts if holds and 0 <= self._at - at < LONGEST_REST else None

    def begin(self, receipts: Mapping[str, Receipt]) -> None:
        stored = [self._flow, self._database, self._at, [one.to_json() for one in receipts.values()]]
        with suppress(OSError), replacing(self._file) as draft:
            draft.write_text(json.dumps(stored))


def _read(file: Path) -> _Kept:
    signature = signature_of(file)
    if file not in _parsed or _parsed[file][0] != signature:
        flow, database, at, stored = json.loads(file.read_text())
        receipts = {one.table_slot: one for one in map(Receipt.from_json, stored)}
        _parsed[file] = signature, (flow, database, at, receipts)
    return _parsed[file][1]
