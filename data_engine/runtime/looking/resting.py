"""Leaving alone the outputs that it does harm to ask at every look.

A warehouse bills for waking, and opening a DuckDB file locks other programs out. So once a look has found
such an output to hold what counts, the ledger notes that, and later looks go by the note. A sync always asks.
"""

import time

from data_engine.model.receipts import Output
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.fingerprints import signature_of_database
from data_engine.storage.names import located, short_hash

NOTE = "compared"
LONGEST_REST = 86400
"""Seconds after which an output is asked anyway."""


def state_of(opened: OpenFlow, output: Output) -> list[str] | None:
    """What a comparison depends on: the flow, and a DuckDB file. `None` for an output that never rests."""
    if output.location.kind != "duckdb" and not opened.destination(output).limits.bills_for_queries:
        return None
    flow_state = short_hash(opened.flow.origin.digest, str(opened.ledger.sequence(opened.id)))
    return [flow_state, repr(_signatures(opened, output))]


def is_resting(opened: OpenFlow, output: Output, state: list[str]) -> bool:
    noted = opened.notes().get(NOTE, {}).get(str(output))
    if not noted or noted["state"][0] != state[0] or not 0 <= time.time() - noted["at"] < LONGEST_REST:
        return False
    # A program that has just written to the file, such as dbt, is likely to open it again at once.
    written = max((modified / 1e9 for _, modified, _ in _signatures(opened, output)), default=0)
    return noted["state"] == state or 0 <= time.time() - written < opened.flow.trigger.settle


def note_of(opened: OpenFlow, agreeing: dict[Output, list[str]]) -> dict[str, object]:
    """The notes to store for these outputs, which held what counts in these states."""
    news = {str(output): {"state": state, "at": time.time()} for output, state in agreeing.items()}
    return {NOTE: opened.notes().get(NOTE, {}) | news} if news else {}


def _signatures(opened: OpenFlow, output: Output) -> list[tuple[int, int, int]]:
    if output.location.kind != "duckdb":
        return []
    return [one for one in signature_of_database(located(output.location.address, opened.home)) if one]
