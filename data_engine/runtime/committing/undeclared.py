"""Destinations that a flow no longer declares. The ledger has their addresses, but no credentials."""

from collections.abc import Iterable

from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.model.address import is_url
from data_engine.model.receipts import Location, Receipt
from data_engine.runtime.open_flow import FlowStores


def unreachable_locations(stores: FlowStores, receipts: Iterable[Receipt]) -> dict[Location, str]:
    """The undeclared destinations of these outputs that cannot be opened, each with a message.

    Callers skip these and do not wait, because such a destination may never be back.
    """
    found = {}
    for location in {receipt.location for receipt in receipts} - stores.addresses.keys():
        try:
            if is_url(location.address):
                stores.destination(location).receipts([], others=True)
        except (UnavailableError, FlowValidationError) as error:
            found[location] = (
                f"What {stores.id} left in {location.address} stays there. The flow no longer declares that "
                "place, so it was opened with no password or options. Give those in the environment, as with "
                f"PGPASSWORD or AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL, and try again. {error}"
            )
    return found
