"""Refusing a hand-written output that would replace one of another file or another flow."""

from collections.abc import Collection

from data_engine.errors import FlowValidationError
from data_engine.model.facts import File
from data_engine.planning.choose import both_write
from data_engine.runtime.open_flow import FlowStores
from data_engine.storage.folders import ignores_case
from data_engine.storage.names import located


class OutputTakenError(FlowValidationError):
    """A unit would replace another's output. It runs again when the owner of `path` changes."""

    def __init__(self, message: str, path: str) -> None:
        super().__init__(message)
        self.path = path


def require_free(stores: FlowStores, path: str, file: File, replaced: Collection[str]) -> bool:
    """Raise if the ledger gives this path to another than `file`, or than the keys that it replaces.

    Gives whether no other file has any claim to it, not even one that it has to give up.
    """
    owners = stores.ledger.paths.owners([path], any_case=True)
    for owner in (one for one in owners if one.is_exclusive):
        is_own = owner.flow == stores.id and (owner.file == file.id or owner.key in (file.key, *replaced))
        if not is_own and (owner.path == path or ignores_case(located(path, stores.home).parent)):
            what = f"{file.key or stores.id} {both_write(owner.key, owner.flow, path)}"
            raise OutputTakenError(what, owner.path)
    return all(owner.file == file.id for owner in owners)
