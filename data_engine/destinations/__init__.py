"""Where declared outputs go. Each kind of destination is one module or folder here, named in `KINDS`.

A destination follows the protocol `Destination` in `model/seams.py`. For another SQL database, such as MySQL,
implement `SqlSession` and `SqlTable` of `storage/sql_table.py`, and hand the table to `OutputTable` in
`shared/sql/`, which keeps the receipts and applies `key=`. `postgres/` is the one to copy.
docs/architecture.md lists the other places that name a kind, and what the shared SQL assumes of a database.
"""

from collections.abc import Callable

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.destinations.parquet.destination import ParquetDestination
from data_engine.errors import FlowValidationError
from data_engine.model.address import Address
from data_engine.model.extras import require_extra
from data_engine.model.receipts import PARQUET, Location
from data_engine.model.seams import Destination

Opener = Callable[[Location, Address], Destination]


# These two import their libraries only when they are used, since each needs an extra.
def _postgres(location: Location, address: Address) -> Destination:
    from data_engine.destinations.postgres.destination import PostgresDestination

    return PostgresDestination(location, address)


def _delta(location: Location, address: Address) -> Destination:
    from data_engine.destinations.delta.destination import DeltaDestination

    return DeltaDestination(location, address)


KINDS: dict[str, Opener] = {
    PARQUET: ParquetDestination,
    "duckdb": DuckDBDestination,
    "postgres": _postgres,
    "delta": _delta,
}
"""For a database that `write_table` names by URL, the kind is the URL's scheme."""


def open_destination(location: Location, address: Address) -> Destination:
    """Opening connects to nothing, so it cannot fail because a server is down."""
    if location.kind not in KINDS or (location.kind == "duckdb" and not address.path):
        raise FlowValidationError(
            f"There is no destination for {address}. Give a DuckDB file's name, or a postgresql:// URL."
        )
    require_extra(location.kind, address)
    return KINDS[location.kind](location, address)
