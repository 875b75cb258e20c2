"""Wording one alert for all the concerns that have started or ended since a recipient was last told."""

from collections.abc import Mapping
from typing import NamedTuple

from data_engine.redaction import redact
from data_engine.runtime.alerting.concerns import Concern, Concerns

MOST_LINES = 20
LONGEST_LINE = 500


class Alert(NamedTuple):
    title: str
    body: str
    is_bad_news: bool
    told: dict[str, str]
    """By id, the subject of each concern that the recipient knows to be open once this has arrived."""


def compose(sender: str, concerns: Concerns, told: Mapping[str, str]) -> Alert | None:
    current = {concern.id: concern for concern in concerns.current}
    started = [concern for name, concern in current.items() if name not in told]
    ended = {name: how for name in told if name not in current and (how := concerns.ending(name)) is not None}
    troubles, resends = ([one for one in started if one.is_trouble == wanted] for wanted in (True, False))
    resolved = [f"{told[name]} {how}." for name, how in ended.items() if how]
    if not (started or resolved):
        return None
    sections = {
        "Needs attention": (_lines(troubles), len(troubles)),
        "Resent": (_lines(resends), len(resends)),
        "Resolved": (resolved[:MOST_LINES], len(resolved)),
    }
    body = "\n\n".join(_section(heading, *content) for heading, content in sections.items() if content[1])
    counts = [f"{len(troubles)} {'needs' if len(troubles) == 1 else 'need'} attention"] if troubles else []
    counts += [f"{len(resends)} resent"] if resends else []
    counts += [f"{len(resolved)} resolved"] if resolved else []
    still_open = {name: subject for name, subject in told.items() if name not in ended}
    return Alert(
        title=_one_line(f"{sender}: {', '.join(counts)}"),
        body=body,
        is_bad_news=bool(troubles),
        told=still_open | {concern.id: concern.subject for concern in started},
    )


def _lines(concerns: list[Concern]) -> list[str]:
    return [f"{one.subject} {one.explain()}" for one in concerns[:MOST_LINES]]


def _section(heading: str, lines: list[str], count: int) -> str:
    more = [f"And {count - len(lines)} more. See data-engine status."] if count > len(lines) else []
    return "\n".join([f"{heading}:", *(f"- {_one_line(line)}" for line in [*lines, *more])])


def _one_line(text: str) -> str:
    """Remove secrets and unprintable characters. A line break in a file's name could forge a line."""
    line = "".join(letter if letter.isprintable() else " " for letter in redact(text))
    return line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}..."
