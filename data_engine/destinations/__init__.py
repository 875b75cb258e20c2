"""Where copies of results go. Each kind of destination is one module or folder here, named in `KINDS`.

Another package adds a kind with an entry point in the group `data_engine.destinations`. Its name is the URL's
scheme, and its object takes an `Address` and gives a `Destination`. The names in `__all__` are public for
that purpose, and provisional: a minor release may change them.
"""

from collections.abc import Callable
from importlib.metadata import entry_points
from pkgutil import resolve_name

import sqlalchemy as sa

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.destinations.parquet import ParquetDestination
from data_engine.errors import FlowValidationError
from data_engine.model.address import Address
from data_engine.model.extras import require_extra
from data_engine.model.receipts import PARQUET, Output, Receipt
from data_engine.model.seams import Change, Destination, Limits
from data_engine.model.warehouses import DLT_SCHEMES

__all__ = ["Address", "Change", "Destination", "Limits", "Output", "Receipt"]

ENTRY_POINTS = "data_engine.destinations"

Opener = Callable[[str, Address], Destination]


def _imported_when_used(name: str) -> Callable[[Address], Destination]:
    """For a class whose module needs an extra."""
    return lambda address: resolve_name(f"{__name__}.{name}")(address)


_warehouse = _imported_when_used("warehouse.destination:WarehouseDestination")
KINDS: dict[str, Callable[[Address], Destination]] = {
    PARQUET: ParquetDestination,
    "duckdb": DuckDBDestination,
    "postgres": _imported_when_used("postgres.destination:PostgresDestination"),
    "delta": _imported_when_used("delta.destination:DeltaDestination"),
}
"""For a database that `write_table` names by URL, the kind is the URL's scheme."""


def require_destination(kind: str, address: Address, table: str) -> None:
    """Raise if there is no such destination here. Loading a flow asks this, so it imports no driver."""
    if _maker(kind, address) is _warehouse and "." not in table:
        raise FlowValidationError(f'A table in {address} needs its schema. Write "schema.{table}".')


def open_destination(kind: str, address: Address) -> Destination:
    """Opening connects to nothing, so it cannot fail because a server is down."""
    return _maker(kind, address)(address)


def _maker(kind: str, address: Address) -> Callable[[Address], Destination]:
    if kind in KINDS and (kind != "duckdb" or address.path):
        require_extra(kind, address)
        return KINDS[kind]
    for entry in entry_points(group=ENTRY_POINTS, name=kind):
        return lambda address: entry.load()(address)
    if kind == "dlt" or kind in DLT_SCHEMES or (kind != "duckdb" and _is_a_dialect(kind)):
        require_extra("warehouse", address)
        return _warehouse
    raise FlowValidationError(
        f"There is no destination for {address}. Give a DuckDB file's name, a postgresql:// URL, a dlt "
        "destination, or the URL of a SQLAlchemy dialect that is installed."
    )


def _is_a_dialect(name: str) -> bool:
    try:
        return bool(sa.URL.create(name).get_dialect())
    except sa.exc.NoSuchModuleError:
        return False
