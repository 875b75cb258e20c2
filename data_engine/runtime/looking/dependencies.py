"""What a unit depends on besides its file, such as a config, a lookup or another flow's output.

A dependency has a name of the form `kind:subject`, and a value that changes when the thing does. A record
stores the values that its attempt saw, and a look compares them with the present ones.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from data_engine.context.config import config_names
from data_engine.errors import DataEngineError, FlowValidationError, UnavailableError
from data_engine.model.address import Address, without_secrets
from data_engine.model.files import revision_of_all
from data_engine.model.receipts import table_in
from data_engine.model.seams import Source
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Collect, Load
from data_engine.runtime.looking.listing import Listing, gather
from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.looking.outputs import foreign_files
from data_engine.runtime.open_flow import OpenFlow
from data_engine.sources import open_source
from data_engine.storage.fingerprints import digest_of, signature_of
from data_engine.storage.names import located, short_hash
from data_engine.workspace.folders import read_toml


class Dependencies:
    """The present values of a flow's dependencies, for one tick or one run.

    The outputs that the flow loads are examined only once. Files are examined at every call.
    """

    def __init__(self, opened: OpenFlow, prepare: Callable[[OpenFlow], object]) -> None:
        """`prepare` is called on each flow that this one loads, before its records are read."""
        self._opened, self._prepare = opened, prepare
        self._loaded: dict[str, LoadedOutput] = {}

    def loaded(self, target: str) -> LoadedOutput:
        if target not in self._loaded:
            link = self._opened.catalog.link(self._opened.flow, target)
            self._prepare(upstream := self._opened.other(link.flow))
            self._loaded[target] = LoadedOutput(upstream, link.output)
        return self._loaded[target]

    def stale_upstream(self) -> str | None:
        """Why what this flow loads is old, if a flow between it and a failed or empty one cannot run."""
        waiting, visited = [self], {self._opened.id}
        while waiting:
            below = waiting.pop()
            for step in (step for step in below._opened.flow.steps if isinstance(step, Load)):
                # A flow further up that cannot be read says so itself, and must not stop this one.
                with suppress(DataEngineError):
                    loaded = below.loaded(step.target)
                    may_block = loaded.may_have_failed_wholly or loaded.is_empty
                    if below is not self and may_block and (why := loaded.obstacle()):
                        return f"What this flow loads may be out of date: {below._opened.id} {why}."
                    if loaded.flow.id not in visited:
                        visited.add(loaded.flow.id)
                        waiting.append(Dependencies(loaded.opened, self._prepare))
        return None

    def value(self, name: str) -> str:
        """A dependency's value. It is empty for the kinds that are only notes, such as `had_files`."""
        kind, _, subject = name.partition(":")
        # A record of code that has since changed may name something that no longer exists.
        with suppress(FlowValidationError):
            return self._value(kind, subject)
        return ""

    def _value(self, kind: str, subject: str) -> str:
        opened, flow = self._opened, self._opened.flow
        if kind == "owner":
            return repr([owner[1:3] for owner in opened.ledger.owners([subject]) if owner.is_exclusive])
        if kind == "foreign_file":
            return repr(foreign_files(opened, [subject]))
        if kind in ("table", "table_rows"):
            return self._table_value(subject, by_file=kind == "table_rows")
        if kind == "lookup":
            return _file_value(located(subject, opened.home))
        config = flow.workspace.root / "config"
        match kind:
            case "config":
                return _file_value(config / f"{subject}.toml")
            case "config_names":
                return short_hash(*config_names(config))
            case "config_dir":
                files = sorted(gather(open_source(Address(config)).list(), Address(config), None).files)
                return short_hash(*(file + _file_value(config / file) for file in files))
            case "template":
                return _file_value(flow.workspace.root / "templates" / subject)
            case "load":
                return self.loaded(subject).digest
            case "folder":
                steps = (
                    step for step in flow.steps if isinstance(step, Collect) and folder_name(step) == subject
                )
                return short_hash(*(revision_of_all(collected(opened, step)[1].files) for step in steps))
        return ""

    def _table_value(self, output: str, *, by_file: bool) -> str:
        """A value that changes when a file that did not fit this table may fit.

        It covers the types of the table's columns or, with `by_file`, the rows that each file has there.
        """
        opened = self._opened
        if output not in opened.flow.outputs:
            return ""
        destination, name = opened.destination(opened.flow.locations[output]), opened.stored_name(output, "")
        if (receipts := destination.receipts([], others=True)) is None:
            raise BusyError
        if by_file:
            table = table_in(opened.flow.locations[output], name)
            return short_hash(
                *sorted(f"{one.slot} {one.content}" for one in receipts if one.slot[1] == table)
            )
        try:
            shape = destination.shape(name)
        except UnavailableError:
            raise BusyError from None
        return short_hash(shape, *sorted({repr(one.columns) for one in receipts if one.output == output}))


class BusyError(Exception):
    """The value cannot be known just now, so it counts as unchanged."""


def folder_name(step: Collect) -> str:
    """The subject under which a collected folder is a dependency."""
    return without_secrets(step.root or "")


def collect_root(flow: FlowSpec, step: Collect) -> Address:
    """The folder that a `collect` step lists: its own `root`, or else the flow's source."""
    if step.root:
        return Address.resolve(step.root, flow.places.base, flow.trigger.storage_options)
    assert flow.places.source_root
    return flow.places.source_root


def collected(opened: OpenFlow, step: Collect) -> tuple[Source, Listing]:
    """List the folder of a `collect` step. The source is given too, for fetching the files."""
    places, root = opened.flow.places, collect_root(opened.flow, step)
    source = open_source(root)
    skip = [places.mirror] if places.mirror else []
    listing = gather(source.list(recursive=step.recursive), root, step.extensions, skip)
    if listing.is_paused:
        raise UnavailableError(listing.unreachable)
    return source, listing


def _file_value(file: Path) -> str:
    return _content_of(file, signature) if (signature := signature_of(file)) else ""


@lru_cache(maxsize=4096)
def _content_of(file: Path, signature: object) -> str:
    """A digest of what the file says: for TOML, comments and layout do not count."""
    if file.suffix == ".toml":
        with suppress(FlowValidationError, OSError):
            return short_hash(json.dumps(read_toml(file), default=str))
    try:
        return digest_of(file)
    except OSError:
        return ""
