"""Telling whose each file is, in an archive that several flows name."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from data_engine.model.facts import File
from data_engine.model.files import base_name, is_watched
from data_engine.model.spec import FlowSpec
from data_engine.runtime.open_flow import OpenFlow
from data_engine.workspace.folders import workspace_folders


class SharedArchive(NamedTuple):
    theirs: set[str]
    """The names that other flows have given files there."""
    ambiguous: dict[str, str]
    """The files that two flows would take and neither has archived, each with a message."""


def shared_archive(opened: OpenFlow, stored: Collection[str], files: Mapping[str, File]) -> SharedArchive:
    flow, shared = opened.flow, SharedArchive(set(), {})
    if flow.origin.workspace is None:
        return shared
    others = opened.catalog.discover(workspace_folders(flow.home))[0]
    sharing = [one for one in others if one.id != flow.id and one.places.archive == flow.places.archive]
    noted = (
        other
        for other, one in opened.ledger.note_of_each("identity").items()
        if one.get("archive") == flow.identity["archive"]
    )
    for other in {*noted, *(one.id for one in sharing)} - {flow.id}:
        for key, file in opened.ledger.files(other).items():
            # If two flows have chosen one name at once, it stays with the first to move its file there.
            is_first = key not in files or (file.archived and not files[key].archived)
            shared.theirs.update([key] if is_first and (file.archived or file.inbox_name) else [])
    for key in (key for key in stored if key not in files and key not in shared.theirs):
        if rival := next((one for one in sharing if _takes(one, key)), None):
            shared.ambiguous[key] = (
                f"{flow.id} and {rival.id} have the same archive, and neither put {key} there, so neither "
                "loads it. Move it to its flow's inbox, or give each flow its own archive or pattern."
            )
    return shared


def _takes(flow: FlowSpec, key: str) -> bool:
    return is_watched(base_name(key), flow.trigger.extensions) and flow.fields_of(key) is not None
