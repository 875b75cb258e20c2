"""Finding the hand-written outputs that are no longer there. They have no receipts to compare."""

import os
from collections.abc import Mapping
from functools import cache

from data_engine.model.facts import File, HandFile
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.names import located, short_hash

SHARED_FILES = ""
"""The flow id under which the ledger notes when each shared file was last made anew."""


def creation_note_name(path: str) -> str:
    return f"born {short_hash(path)}"


def lost_hand_files(opened: OpenFlow, files: Mapping[str, File]) -> dict[str, str]:
    """For each key, a hand-written output that is missing, or is in a mirror that the flow no longer has."""
    inside, created_at = f"{opened.flow.mirror_id}/", cache(lambda: opened.ledger.notes(SHARED_FILES))

    @cache
    def entries(folder: str) -> set[str]:
        """Each folder is listed once, which costs less than asking for each file."""
        try:
            return set(os.listdir(located(folder, opened.home)))  # noqa: PTH208
        except OSError:
            return set()

    def is_lost(one: HandFile, written_at: float) -> bool:
        folder, _, name = one.path.rpartition("/")
        # Where case is ignored, the file may be listed under another spelling.
        exists = name in entries(folder) or os.path.exists(located(one.path, opened.home))  # noqa: PTH110
        # A shared file that was made anew lacks what earlier units put in it.
        is_shared = one.kind != "own" and not one.by_sink
        is_remade = is_shared and created_at().get(creation_note_name(one.path), 0) > written_at
        return not exists or is_remade or not (one.path.startswith(inside) or inside == "./")

    return {
        key: one.path.removeprefix(inside)
        for key, file in files.items()
        for one in reversed(file.written)
        if one.is_current and file.latest and not file.gone_at and is_lost(one, file.latest.at)
    }
