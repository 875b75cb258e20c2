"""Writing the board. Each flow's ticks keep its own part of it, and put the parts together."""

import json
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from markupsafe import Markup

from data_engine.errors import DataEngineError, describe_error
from data_engine.ledger.past import HISTORY_FROM
from data_engine.model.address import Address
from data_engine.model.workspace import Workspace
from data_engine.runtime.board import grid
from data_engine.runtime.board.details import as_time, tables_about
from data_engine.runtime.history.differences import Resends
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.atomic import replacing
from data_engine.storage.names import short_hash
from data_engine.workspace.folders import flow_names

Part = dict[str, Any]
"""One flow's part of a page. Lists go below grids."""

MOST_BYTES = 4_500_000
"""The flows of a page share these."""
_BYTES_FOR_A_CELL, _MOST_CELLS, _MOST_FILES_OF_A_CELL = 400, 3000, 10
_SECONDS_OF_A_TICK = 5
"""After reading details for this long, a tick leaves the rest to the next."""
_PART = "board.json"
_SIGNATURE = re.compile(rb'<meta name="data-engine-board" content="(\w+) (\w*)">')
_writing = threading.Lock()


def keep_board(opened: OpenFlow, look: Look) -> None:
    """Bring the workspace's board up to date with a look, if it has one. A failure is only noted."""
    flow, problem = opened.flow, None
    try:
        if flow.workspace.board:
            kept, flows = _kept_part(flow.workspace, flow.short_name), len(flow_names(flow.workspace))
            if (part := part_of(opened, look, flows, kept.get("details", {}), _SECONDS_OF_A_TICK)) != kept:
                _keep_part(flow.workspace, flow.short_name, part)
            _assemble(flow.workspace)
    except Exception as error:  # No value in a file, and no full share, may keep the flow from running.
        problem = [f"The board cannot be written. {describe_error(error)}"]
    if opened.notes().get("board") != problem:
        opened.ledger.set_notes(opened.id, {"board": problem})


def keep_board_without_a_look(workspace: Workspace, name: str, error: Exception | str) -> None:
    """Show that a flow does not work, so that its last good grid misleads nobody."""
    with suppress(OSError, DataEngineError):
        if workspace.board:
            _keep_part(workspace, name, broken_part(name, str(error)))
            _assemble(workspace)


def _assemble(workspace: Workspace) -> None:
    with _writing:
        parts = [_kept_part(workspace, name) for name in flow_names(workspace)]
        write_page(path_of(workspace), workspace.name, parts, keeper=workspace)


def path_of(workspace: Workspace) -> Path:
    if (path := Address.resolve(workspace.board, workspace.base).path) is None:
        raise DataEngineError("board in workspace.toml must be a path on this machine or a mounted share.")
    return path


def write_page(path: Path, title: str, parts: Sequence[Part], keeper: Workspace | None = None) -> None:
    """`keeper` is the workspace whose board this is. It leaves the file alone if that shows the same."""
    body = "".join(one.get("html", "") for one in sorted(parts, key=lambda one: one.get("is_list", False)))
    digest, owner = short_hash(title, body), short_hash(keeper.name) if keeper else ""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if not (found := _SIGNATURE.search(head := file.read(1000))) and head:
            raise DataEngineError(f"{path} is not a board, and is not written over. Name another file.")
        if found and keeper and found[2].decode() not in ("", owner):
            raise DataEngineError(f"{path} is another workspace's board. Name another file, or delete it.")
        if found and keeper and found[1].decode() == digest:
            return
    made = as_time(datetime.now())
    page = _macros().page(title, f"{digest} {owner}", made, bool(keeper), Markup(body))
    with replacing(path) as draft:
        draft.write_bytes(page.encode(errors="backslashreplace"))


def part_of(
    opened: OpenFlow, look: Look, flows: int, known: Mapping[str, str], seconds: float = float("inf")
) -> Part:
    """A flow's `html`, and the `details` in it, which the next call takes as `known`.

    The cells that need a person get their details first, while the flow's share of the page lasts.
    """
    room = MOST_BYTES // max(flows, 1)
    shown = grid.grid_of(look, min(room // _BYTES_FOR_A_CELL, _MOST_CELLS))
    anchors = {cell: f"c{short_hash(opened.id, repr(cell.place))[:10]}" for cell in shown.cells}
    room -= _size(_macros().flow(look, shown, anchors, ""))
    files, pruned = look.facts.files, opened.notes().get(HISTORY_FROM)
    resends, made, links = Resends(opened, files), {}, {}
    for cell, anchor in anchors.items():
        statuses = sorted(
            cell.files, key=lambda one: (one.state not in grid.TROUBLE, one.state == "superseded")
        )[:_MOST_FILES_OF_A_CELL]
        facts = [(one[:3], one.key in files and files[one.key].sequence) for one in statuses]
        # What a file replaced may be in another cell, and during a pause the store may be out of reach.
        replaced = [other.success.id for one in statuses if (other := resends.replaced(one.key))]
        note, sources = grid.note_on(look, cell), (facts, replaced, pruned, bool(look.paused))
        name = short_hash(repr((anchor, cell.title, cell.state, len(cell.files), note, sources)))
        if not (html := known.get(name)):
            if seconds < 0:
                continue
            started = time.perf_counter()
            about = [
                (
                    grid.name_of(look, one.key),
                    one.reason.removeprefix(f"{look.flow.short_name}: "),
                    tables_about(one, files.get(one.key), opened, resends),
                )
                for one in statuses
            ]
            html = str(_macros().details(anchor, cell, note, about))
            seconds -= time.perf_counter() - started
        if (room := room - _size(html)) < 0:
            break
        made[name], links[cell] = html, anchor
    html = str(_macros().flow(look, shown, links, Markup("".join(made.values()))))
    return {"html": html, "details": made, "is_list": not shown.periods}


def _size(html: str) -> int:
    return len(html.encode(errors="backslashreplace"))


def broken_part(name: str, error: str) -> Part:
    return {"html": str(_macros().broken(name, error))}


def _kept_part(workspace: Workspace, name: str) -> Part:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads((workspace.state / "flows" / name / _PART).read_bytes()))
    return {}


def _keep_part(workspace: Workspace, name: str, part: Part) -> None:
    with replacing(workspace.state / "flows" / name / _PART) as draft:
        draft.write_text(json.dumps(part), encoding="ascii")


@cache
def _macros() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"marks": grid.MARKS, "trouble": grid.TROUBLE, "abreast": grid.PERIODS_ABREAST}
    return environment.get_template("board.html.jinja").module
