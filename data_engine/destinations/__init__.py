"""Where copies of results go. Each kind of destination is one module or folder here, named in `KINDS`.

A destination follows the protocol `Destination` in `model/seams.py`.
"""

from collections.abc import Callable

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.destinations.parquet import ParquetDestination
from data_engine.errors import FlowValidationError
from data_engine.model.address import Address
from data_engine.model.extras import require_extra
from data_engine.model.receipts import PARQUET
from data_engine.model.seams import Destination

Opener = Callable[[str, Address], Destination]


# These two import their libraries only when they are used, since each needs an extra.
def _postgres(address: Address) -> Destination:
    from data_engine.destinations.postgres.destination import PostgresDestination

    return PostgresDestination(address)


def _delta(address: Address) -> Destination:
    from data_engine.destinations.delta.destination import DeltaDestination

    return DeltaDestination(address)


KINDS: dict[str, Callable[[Address], Destination]] = {
    PARQUET: ParquetDestination,
    "duckdb": DuckDBDestination,
    "postgres": _postgres,
    "delta": _delta,
}
"""For a database that `write_table` names by URL, the kind is the URL's scheme."""


def require_destination(kind: str, address: Address) -> None:
    """Raise if there is no such destination here. Loading a flow asks this, so it imports no driver."""
    if kind not in KINDS or (kind == "duckdb" and not address.path):
        raise FlowValidationError(
            f"There is no destination for {address}. Give a DuckDB file's name, or a postgresql:// URL."
        )
    require_extra(kind, address)


def open_destination(kind: str, address: Address) -> Destination:
    """Opening connects to nothing, so it cannot fail because a server is down."""
    require_destination(kind, address)
    return KINDS[kind](address)
