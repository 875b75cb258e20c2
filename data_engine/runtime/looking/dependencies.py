"""What a unit depends on besides its file, such as a config, a lookup or another flow's output.

A dependency has a name of the form `kind:subject`, and a value that changes when the thing does. The
ledger has the values that each attempt saw, and a look compares them with the present ones.
"""

from collections.abc import Callable
from contextlib import suppress

from data_engine.context.config import config_names
from data_engine.errors import DataEngineError, FlowValidationError, UnavailableError
from data_engine.model.address import Address, without_secrets
from data_engine.model.files import revision_of_all
from data_engine.model.lookups import lookup_value
from data_engine.model.seams import Source
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Collect, Load
from data_engine.reading import layouts_digest
from data_engine.runtime.looking.listing import Listing, gather, in_time, refuse_case_clashes
from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.open_flow import OpenFlow
from data_engine.sources import open_source
from data_engine.storage.names import located, short_hash


class Dependencies:
    """The present values of a flow's dependencies, for one tick or one run.

    The outputs that the flow loads are examined only once. Files are examined at every call.
    """

    def __init__(self, opened: OpenFlow, prepare: Callable[[OpenFlow], object]) -> None:
        """`prepare` is called on each flow that this one loads, before its facts are read."""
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
                    if below is not self and (why := loaded.obstacle()):
                        return f"What this flow loads may be out of date: {below._opened.id} {why}."
                    if loaded.flow.id not in visited:
                        visited.add(loaded.flow.id)
                        waiting.append(Dependencies(loaded.opened, self._prepare))
        return None

    def value(self, name: str) -> str:
        """A dependency's value. It is empty for the kinds that are only notes, such as `had_files`."""
        kind, _, subject = name.partition(":")
        # An attempt of code that has since changed may name something that no longer exists.
        with suppress(FlowValidationError):
            return self._value(kind, subject)
        return ""

    def _value(self, kind: str, subject: str) -> str:
        opened, flow = self._opened, self._opened.flow
        match kind:
            case "owner":
                owners = opened.ledger.paths.owners([subject])
                return repr([(one.flow, one.key) for one in owners if one.is_exclusive])
            case "writes":  # These are no part of the code version, but may be why a file has failed.
                return short_hash(repr([*flow.targets.values(), *(type(one).__name__ for one in flow.steps)]))
            case "layouts":
                name, _, key = subject.partition("\n")
                return layouts_digest(flow.workspace.root / name, key)
            case "lookup":
                return lookup_value(located(subject, opened.home))
            case "config":
                return lookup_value(flow.workspace.root / "config" / f"{subject}.toml")
            case "config_names":
                return short_hash(*config_names(flow.workspace.root / "config"))
            case "config_dir":
                config = flow.workspace.root / "config"
                files = sorted(gather(open_source(Address(config)).list(), Address(config), None).files)
                return short_hash(*(file + lookup_value(config / file) for file in files))
            case "template":
                return lookup_value(flow.workspace.root / "templates" / subject)
            case "load":
                return self.loaded(subject).digest
            case "folder":
                steps = (
                    one for one in flow.steps if isinstance(one, Collect) and folder_name(one) == subject
                )
                return short_hash(*(revision_of_all(collected(opened, step)[1].files) for step in steps))
        return ""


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
    source = opened.source if root == places.source_root else open_source(root)
    skip = [places.mirror] if places.mirror else []
    pages = in_time(opened, root, source.list(recursive=step.recursive))
    listing = gather(pages, root, step.extensions, skip)
    if listing.is_paused:
        raise UnavailableError(listing.unreachable)
    if root.url:
        refuse_case_clashes(listing, opened.state)
    return source, listing
