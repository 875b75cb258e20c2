"""Refusing a write that would replace an output of another unit or another flow."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from data_engine.destinations.parquet.local_folder import ignores_case
from data_engine.errors import FlowValidationError
from data_engine.ledger.ledger import Ownership
from data_engine.model.address import is_url
from data_engine.model.receipts import Receipt
from data_engine.model.records import Claim
from data_engine.model.steps import MAIN
from data_engine.planning.facts import Facts
from data_engine.runtime.looking.outputs import foreign_files
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.storage.names import located


class OutputTakenError(FlowValidationError):
    """The unit `key` would replace another's output. It runs again when `dependency` changes."""

    def __init__(self, message: str, key: str, dependency: str) -> None:
        super().__init__(message)
        self.key, self.dependency = key, dependency


def require_not_foreign(opened: OpenFlow, receipts: Iterable[Receipt], facts: Facts | None = None) -> None:
    """Raise if one of these outputs would replace a Parquet file of a flow that has another ledger.

    The files that the look behind `facts` found to be this flow's own are not examined again.
    """

    def is_known_as_own(new: Receipt) -> bool:
        record = facts.records.get(new.key) if facts and new.key not in facts.lost else None
        return record is not None and any(old.slot == new.slot for old in record.outputs)

    mirror = opened.flow.locations.get(MAIN)
    keys = {
        one.name: one.key
        for one in receipts
        if one.is_file and one.location == mirror and not is_known_as_own(one)
    }
    for name, flow in foreign_files(opened, keys).items():
        raise OutputTakenError(
            f"{name} was written by the flow {flow}, which has another ledger, so it is not replaced. Give "
            "the two flows different mirrors. If that flow no longer exists, delete the file.",
            keys[name],
            f"foreign_file:{name}",
        )


def require_free(stores: FlowStores, claims: Sequence[tuple[Claim, str]], own_keys: set[str]) -> None:
    """Raise if the ledger gives any of these claims to another unit.

    Each claim comes with the key of the unit that makes it. The units of `own_keys` are part of the same
    change, so what they no longer claim is free.
    """
    claims = [(claim, key) for claim, key in claims if claim.is_exclusive]
    by_folded, still_claimed = defaultdict(list), {(claim.item, key) for claim, key in claims}
    for owner in stores.ledger.owners([claim.item for claim, _ in claims], any_case=True) if claims else ():
        gives_up = (
            owner.flow == stores.id and owner.key in own_keys and (owner.item, owner.key) not in still_claimed
        )
        if owner.is_exclusive and not gives_up:
            by_folded[owner.item.casefold()].append(owner)
    for claim, key in claims:
        for owner in by_folded[claim.item.casefold()]:
            if (owner.flow, owner.key) != (stores.id, key) and _collide(stores, claim, owner):
                raise OutputTakenError(_taken_message(stores, claim, key, owner), key, f"owner:{owner.item}")
        by_folded[claim.item.casefold()].append(Ownership(claim.item, stores.id, key, True, ()))


def _collide(stores: FlowStores, claim: Claim, owner: Ownership) -> bool:
    """Whether a claim and an ownership, whose names are equal apart from case, are about the same thing."""
    if not claim.is_file:  # Files of one flow may share a file_hash, if its author wants that.
        return owner.item == claim.item and owner.flow != stores.id
    if owner.item == claim.item:
        return True
    return not is_url(claim.item) and ignores_case(located(claim.item, stores.home).parent)


def _taken_message(stores: FlowStores, claim: Claim, key: str, owner: Ownership) -> str:
    if not claim.is_file:
        return (
            f"{stores.id} would replace the rows that {owner.flow} wrote with the same file_hash. Use "
            "write_table(), which keeps both, or give each flow its own table or file_hash. If that flow no "
            "longer exists, data-engine forget deletes its rows."
        )
    return (
        f"{key or stores.id} and {owner.key or 'the source'} (flow {owner.flow}) both write "
        f"{claim.item.rpartition('/')[2]}, which belongs to the second. Rename one of them, or give them "
        "different outputs. If the second no longer exists, data-engine forget frees the name."
    )
