"""Keeping an original that is opened and saved again from becoming later than its resend.

Its rows cannot always show that nothing changed: a superseded file may never have run, or only with earlier
code, and a batch's files have no rows of their own. So the cells are noted of files that only time
puts in order.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from data_engine.errors import FlowValidationError
from data_engine.ledger.rows import Edit
from data_engine.model.facts import File
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Read
from data_engine.planning.order import ordered_by_time
from data_engine.planning.sightings import Sighting
from data_engine.reading import load_layouts
from data_engine.reading.digest import digest_of_cells
from data_engine.runtime.running.fetching import FileChangedError, fetch_file
from data_engine.runtime.running.state import RunState


def keeping_its_time(flow: FlowSpec, sighting: Sighting, path: Path) -> Sighting:
    """New bytes, which are at `path`, keep the time of the old ones if they hold the same cells."""
    old, new = sighting
    if old is None or old.version.id == new.version.id or not _has_its_cells_noted(old):
        return sighting
    with suppress(OSError):
        new = _with_cells(flow, new, path)
        if (cells := new.finding("cells")["cells"]) and cells == old.finding("cells")["cells"]:
            new = replace(new, version=replace(new.version, time=old.version.time))
    return old, new


def note_cells(run: RunState) -> bool:
    """Gives whether any file lacked that."""
    flow, facts, edits = run.flow, run.facts, list[Edit]()
    if flow.trigger.latest_by is None or flow.places.is_mailbox:  # Nobody can save an attachment again.
        return False
    files = run.opened.files()
    for file in (files[key] for key in ordered_by_time(flow, facts.listed) if key in files):
        if _has_its_cells_noted(file) or file.revision != facts.listed[file.key].revision:
            continue
        with suppress(OSError, FileChangedError):
            fetched = run.read_ahead[file.key, file.revision] = fetch_file(run, file.key)
            edits.append((file, _with_cells(flow, file, fetched.paths[file.key])))
    return bool(run.opened.save(edits))


def _has_its_cells_noted(file: File) -> bool:
    return file.finding("cells").get("bytes") == file.version.digest


def _with_cells(flow: FlowSpec, file: File, path: Path) -> File:
    cells = digest_of_cells(path, _passwords(flow, file.key))
    return file.with_finding("cells", {"bytes": file.version.digest, "cells": cells})


def _passwords(flow: FlowSpec, key: str) -> list[str]:
    """Those with which `read` would try to open a file."""
    options = []
    for step in (step for step in flow.steps if isinstance(step, Read)):
        options.append(step.options)
        with suppress(FlowValidationError):  # The step reports that.
            layouts = load_layouts(flow.workspace.root / step.layouts) if step.layouts else []
            options += [one.options for one in layouts if one.is_for(key)]
    return [one["password"] for one in options if one.get("password")]
