"""A look as rows and sentences, so that `data-engine status` and the UI say the same."""

from collections.abc import Mapping

from data_engine.runtime.looking.look import Look
from data_engine.runtime.looking.status_rows import StatusRow


def ignored_rows(look: Look) -> list[StatusRow]:
    return [StatusRow(file, "ignored", why) for file, why in sorted(look.listing.ignored.items())]


def counts_line(look: Look) -> str:
    ignored = f", {len(look.listing.ignored)} ignored" if look.listing.ignored else ""
    late = f", {look.lateness.count} late" if look.lateness and look.late else ""
    return count_states(look.counts) + late + ignored


def count_states(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()) if count) or "no files"


def headline(look: Look) -> str | None:
    """What is wrong, in a sentence that is short enough for the UI not to cut it.

    A paused flow has none, because `Look.problems` already describes the pause.
    """
    if look.paused:
        return None
    if look.doubts:
        return "The listing is in doubt."
    if not (failed := look.counts["failed"]):
        return None
    first = min(key for key, status in (look.statuses | look.batch_files).items() if status.state == "failed")
    name = look.flow.places.file_name(first) or "The flow"
    return f"{name} failed." if failed == 1 else f"{failed} files failed, the first being {name}."


def tick_message(look: Look, why_wait: str | None = None) -> str:
    """A tick's one line: what is wrong, then why nothing was launched, and then the counts."""
    return " ".join(filter(None, [headline(look), why_wait, look.summary()]))
