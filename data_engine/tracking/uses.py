"""The things besides its source that a unit can use, each as a name and a value that changes when it does."""

import json
from pathlib import Path

from data_engine.authoring.config import config_names
from data_engine.authoring.flow import Flow
from data_engine.authoring.steps import Collect
from data_engine.discovery.catalog import Catalog
from data_engine.errors import FlowValidationError
from data_engine.storage.files import digest_of
from data_engine.storage.state import short_hash
from data_engine.tracking.loadable import Loadable
from data_engine.tracking.outputs import workspace_of
from data_engine.tracking.owners import Owners, living_claim
from data_engine.tracking.records import Ledger
from data_engine.tracking.scan import Listing, combined, walk
from data_engine.workspace import read_toml, resolve_path


class Uses:
    """One tick's or run's view. What a flow loads is fixed at the first look; files are read each time."""

    def __init__(self, flow: Flow, catalog: Catalog, ledger: Ledger) -> None:
        self._flow, self._catalog, self._ledger = flow, catalog, ledger
        self._loadables: dict[str, Loadable] = {}

    def loadable(self, target: str) -> Loadable:
        if target not in self._loadables:
            link = self._catalog.link(self._flow, target)
            self._loadables[target] = Loadable.of(link, self._ledger.records(link.flow))
        return self._loadables[target]

    def value(self, name: str) -> str:
        kind, _, subject = name.partition(":")
        flow, workspace = self._flow, workspace_of(self._flow)
        config = workspace.root / "config"
        try:
            match kind:
                case "config":
                    return _file_value(config / f"{subject}.toml")
                case "config_names":
                    return short_hash(*config_names(config))
                case "config_dir":
                    files = sorted(walk(config, None, recursive=True).files)
                    return short_hash(*(file + _file_value(config / file) for file in files))
                case "template":
                    return _file_value(workspace.root / "templates" / subject)
                case "load":
                    return self.loadable(subject).digest
                case "folder":
                    steps = (
                        step for step in flow.steps if isinstance(step, Collect) and step.root == subject
                    )
                    return short_hash(*(repr(combined(collected(flow, step)[1].files)) for step in steps))
                case "owner" if flow.places.mirror:
                    path = flow.places.mirror / subject
                    return living_claim(Owners(workspace.state).get(path), path, flow, self._catalog) or ""
        except FlowValidationError:  # named by a record of code that has since changed
            pass
        return ""


def collected(flow: Flow, step: Collect) -> tuple[Path, Listing]:
    root = resolve_path(step.root, flow.places.base) if step.root else flow.places.source_root
    assert root
    return root, walk(root, step.extensions, recursive=step.recursive, skip=flow.places.mirror)


def _file_value(file: Path) -> str:
    """A digest of what the file says: for TOML, comments and layout do not count."""
    try:
        if file.suffix == ".toml":
            return short_hash(json.dumps(read_toml(file), default=str))
    except (FlowValidationError, OSError):
        pass
    try:
        return digest_of(file)
    except OSError:
        return ""
