"""Finding the workspace of a flow that is built in a script or a notebook."""

import inspect
import os
from pathlib import Path

from data_engine.model.spec import FlowOrigin
from data_engine.model.workspace import MODULES
from data_engine.workspace.folders import open_workspace


def calling_origin() -> FlowOrigin:
    """The workspace of the flow module that is being run as a script or in cells."""
    frame = inspect.currentframe()
    callers = []
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("data_engine."):
            callers.append(frame.f_globals.get("__file__"))
        frame = frame.f_back
    for file in (Path(caller).absolute() for caller in callers if caller):
        if file.parent.name == MODULES:
            return FlowOrigin(open_workspace(file.parent.parent), file.stem)
    if callers and callers[0] is None:  # A notebook cell has no file, so its kernel's folder decides.
        named = os.environ.get("DATA_ENGINE_WORKSPACE_ROOT")
        for folder in (Path.cwd(), *Path.cwd().parents, *([Path(named)] if named else [])):
            if (folder / MODULES).is_dir():
                return FlowOrigin(open_workspace(folder))
    return FlowOrigin()
