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


def require_free(stores: FlowStores, path: str, file: File, replaced: Collection[str]) -> None:
    """Raise if the ledger gives this path to another than `file`, or than the keys that it replaces."""
    for owner in stores.ledger.paths.owners([path], any_case=True):
        is_own = owner.flow == stores.id and (owner.file == file.id or owner.key in (file.key, *replaced))
        if (
            owner.is_exclusive
            and not is_own
            and (owner.path == path or ignores_case(located(path, stores.home).parent))
        ):
            raise OutputTakenError(
                f"{file.key or stores.id} {both_write(owner.key, owner.flow, path)}", owner.path
            )
