"""Reading an output's receipts for the files in view, and checking the others against the roster."""

from collections.abc import Collection, Iterable, Mapping
from typing import Protocol, runtime_checkable

from data_engine.destinations.parquet import ParquetDestination
from data_engine.model.receipts import Output, Receipt, Tally, stored_path
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.left_out import LeftOut


class NotAsOnTheRosterError(Exception):
    """An output no longer holds the files that are left out as it did."""


@runtime_checkable
class _CanTally(Protocol):
    def receipts_of(
        self, output: Output, flow: str, keys: Collection[str], others: Tally
    ) -> Mapping[str, Receipt] | None: ...


def receipts_in_view(opened: OpenFlow, output: Output, left_out: LeftOut) -> Mapping[str, Receipt]:
    destination = opened.destination(output)
    found: Mapping[str, Receipt] | None = None
    names = [name for name, target in opened.flow.targets.items() if target == output]
    if isinstance(destination, ParquetDestination):
        destination.remember(output, noted_in_mirror(opened, output, left_out))
        found = destination.receipts_besides(left_out.in_mirror(names), _names_in_view(opened, left_out))
    elif isinstance(destination, _CanTally):
        found = destination.receipts_of(output, opened.id, left_out.keys, left_out.tally(names[0]))
    if found is None:
        raise NotAsOnTheRosterError
    return found


def noted_in_mirror(
    opened: OpenFlow, folder: Output, left_out: LeftOut, also: Iterable[str] = ()
) -> dict[str, Receipt]:
    """By path, the receipts that the ledger has noted: of the files in view, and with the names in `also`."""
    names = {*_names_in_view(opened, left_out), *also} if left_out else ()
    paths = [stored_path(folder.location.address, name) for name in names]
    return opened.ledger.paths.receipts(opened.id, paths if left_out else None)


def _names_in_view(opened: OpenFlow, left_out: LeftOut) -> list[str]:
    outputs = [name for name, target in opened.flow.targets.items() if target.is_folder]
    return [opened.flow.file_in_mirror(name, key) for name in outputs for key in left_out.keys]
