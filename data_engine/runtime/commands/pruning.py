"""`prune`: deleting what is kept for files that went long ago, and history that is no longer asked for."""

from collections.abc import Iterator
from dataclasses import replace

from data_engine.ledger.past import HISTORY_SECONDS
from data_engine.planning.retention import is_restorable
from data_engine.runtime.commands.deciding import decided, exclusive_look, name_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import history_seconds
from data_engine.runtime.syncing.sync import sync
from data_engine.runtime.syncing.tidying import clean_up


def prune(opened: OpenFlow, before: float, dry_run: bool = False) -> Iterator[str]:
    """Gives a line about each thing that goes. What counts, and what `keep_history` holds, never does."""
    with exclusive_look(opened) as look:
        facts, verb = look.facts, "would prune" if dry_run else "pruned"
        # A batch that has failed or is held still shows the rows of files that have gone since.
        in_batch = {key for one in facts.files.values() if one.shown for key in one.shown.members}
        old = [
            file
            for key, file in sorted(facts.files.items())
            if is_restorable(file, facts.on_delete) and file.gone_at < before
            # Only `forget` deletes hand-written outputs, and it needs the file's facts to find them.
            if not any(one.kind == "own" for one in file.written)
            if not (key in facts.listed or key in facts.choice.counting or file.counted or key in in_batch)
        ]
        seconds = history_seconds(opened)
        stays = ". Its history stays" if seconds else ""
        for file in old:
            yield f"{verb} what was kept of {name_of(opened, file)}, which is gone{stays}"
        if seconds < opened.notes().get(HISTORY_SECONDS, 0):
            yield f"{verb} the history " + (
                f"older than {seconds / 86400:g} days" if seconds else "that was kept"
            )
        if dry_run:
            return
        forgotten = [(one, replace(one, decisions=(*one.decisions, decided("forget")))) for one in old]
        opened.save(forgotten, notes={HISTORY_SECONDS: seconds or None})
        sync(opened)
        clean_up(opened, thoroughly=True)
