"""`preview()`: run the steps on one file and give the result, changing nothing."""

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from data_engine.errors import FlowValidationError
from data_engine.ledger.ledger import has_ledger
from data_engine.model.arguments import require
from data_engine.model.files import FileVersion, in_order
from data_engine.model.inputs import parse_inputs
from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.runtime.commands.preview_attempt import preview_unit
from data_engine.runtime.commands.run_once import contexts_of, in_scratch, require_source
from data_engine.runtime.looking.listing import Listing, list_flow, listed_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.scratch import folder_until_exit
from data_engine.workspace.catalog import Catalog
from data_engine.workspace.loading import check_runnable


def preview(
    flow: FlowSpec,
    *,
    until: str | None,
    file: str | os.PathLike[str] | None,
    inputs: Mapping[str, object] | None,
    synthetic: bool,
    resources: Mapping[str, object],
) -> object:
    """Run the steps on one unit, with a scratch ledger and scratch outputs, and give the chosen value."""
    check_runnable(flow)
    parsed, real = parse_inputs(flow.manual_inputs, inputs), OpenFlow(flow, Catalog())
    scratch, value = folder_until_exit() / secrets.token_hex(6), None
    try:
        with in_scratch(real.other(flow), scratch / "state") as opened:
            listing = _listing(real, opened)
            unit = _unit_to_preview(flow, listing, file, synthetic=synthetic)
            outcome = preview_unit(
                opened, listing, unit, parsed, scratch, until=until, synthetic=synthetic, resources=resources
            )
        [context] = contexts_of(flow, [outcome])
        require(
            until in (None, "current", *context.objects),
            f"No step saved {until!r}. Saved: {', '.join(context.objects) or 'nothing'}.",
        )
        value = context.objects.get(until, context.current) if until else context.current
        return value
    finally:
        if value is None or isinstance(value, pl.DataFrame):  # Other values may refer to its files.
            shutil.rmtree(scratch, ignore_errors=True)


def _listing(real: OpenFlow, scratch: OpenFlow) -> Listing:
    """Only the real ledger knows an archive's names, and which files of a source are the flow's outputs."""
    places = real.flow.places
    needs_facts = places.archive or (places.mirror and places.mirror == places.source_root)
    if needs_facts and real.flow.origin.workspace and has_ledger(real.state):
        return list_flow(real, real.files())
    return list_flow(scratch, {})


def _unit_to_preview(
    flow: FlowSpec, listing: Listing, file: str | os.PathLike[str] | None, *, synthetic: bool
) -> FileVersion:
    """The unit that `file` names, or else the first. With `synthetic`, one is made up if need be."""
    places, units = flow.places, listed_of(flow, listing)
    if file is not None:
        root = places.source_root
        require(root and places.unit_has_file, "file= needs a flow that runs once for each file.")
        names = [Path(file).as_posix()]
        for path in (Path(file).absolute(), Path(file).resolve()):
            if root and root.path and path.is_relative_to(root.path):
                names.append(path.relative_to(root.path).as_posix())
        in_inbox = {name: key for key, name in listing.inbox_names.items()}
        for key in (in_inbox.get(name, name) for name in names):
            if key in listing.files:
                return units[key if places.per_file else WHOLE]
        raise FlowValidationError(f"{file} is not one of the files that this flow takes from {root}.")
    if synthetic and not listing.files:
        key = f"synthetic{(flow.trigger.extensions or ['.csv'])[0]}" if places.per_file else WHOLE
        return FileVersion(key, "synthetic", 0, 0)
    if listing.is_paused:
        raise FlowValidationError(listing.unreachable or "")
    require_source(flow, listing)
    require(
        units or places.is_batch, f"{places.source} has no file to preview. Add one, or use synthetic=True."
    )
    return FileVersion(WHOLE, "batch", 0, 0) if places.is_batch else units[in_order(units)[0]]
