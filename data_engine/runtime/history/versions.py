"""`history`: each version of a flow's files, with when it counted and what was decided about it."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import polars as pl

from data_engine.errors import DataEngineError
from data_engine.ledger.past import Story
from data_engine.model.facts import FINDINGS, Decision, Success
from data_engine.model.places import ALL_FILES, WHOLE
from data_engine.model.receipts import as_valid_text
from data_engine.model.steps import REJECTS
from data_engine.planning.closing import CLOSINGS
from data_engine.runtime.open_flow import OpenFlow

_TIME = pl.Datetime("us", "UTC")
_SCHEMA: dict[str, Any] = {
    "file": pl.String,
    "came": _TIME,
    "digest": pl.String,
    "code": pl.String,
    "rows": pl.Int64,
    "counted_from": _TIME,
    "counted_until": _TIME,
    "decisions": pl.List(pl.String),
}


def history(opened: OpenFlow, file: str | None = None) -> pl.DataFrame:
    """One row for each time that a version counted, or one for a version that never did."""
    stories = opened.ledger.past.stories(opened.id) if file is None else stories_of(opened, file)
    stories.sort(key=lambda one: (one.file.key, one.file.version.seen_at))
    return pl.DataFrame([row for story in stories for row in _rows_of(opened, story)], _SCHEMA)


def stories_of(opened: OpenFlow, name: str) -> list[Story]:
    """Those of the files that have had this name. The file that has it now is last."""
    key = WHOLE if name in (opened.flow.places.file_name(WHOLE), ALL_FILES) else name
    if not (stories := opened.ledger.past.stories(opened.id, key)):
        raise DataEngineError(f"{opened.id} knows no file {name}. See: data-engine history {opened.id}")
    return sorted(stories, key=lambda one: (one.file.key == key, one.file.sequence))


def _rows_of(opened: OpenFlow, story: Story) -> list[dict[str, Any]]:
    entries = sorted(_entries(story), key=lambda entry: entry[0])
    rows = [row for _, row in entries]
    for row in rows:
        row["file"] = as_valid_text(opened.flow.places.unit_name(row["file"]))
        row["decisions"] = []
    for decision in (one for one in story.file.decisions if one.kind not in (*FINDINGS, *CLOSINGS)):
        # A decision is about the last version that had been made by then.
        place = max((at for at, (made, _) in enumerate(entries) if made[0] <= decision.at), default=0)
        rows[place]["decisions"].append(_said(decision, story.file.key))
    return rows


def _entries(story: Story) -> Iterator[tuple[tuple[float, float], dict[str, Any]]]:
    """Each row, with its sort key: when it was made, and when it began to count."""
    came = {version.id: version.seen_at for version in story.versions}
    for success in story.file.successes:
        row = {
            "file": success.key,
            "came": _moment(came.get(success.version) or success.at),
            "digest": success.digest,
            "code": success.code,
            "rows": _row_count(success),
        }
        if not (spans := [one for one in story.spans if one.success == success.id]):
            yield (success.at, 0), row
        for span in spans:
            counted = {"counted_from": _moment(span.since), "counted_until": _moment(span.until)}
            yield (success.at, span.since), row | {"file": span.key, **counted}
    made = {success.version for success in story.file.successes}
    for version in (one for one in story.versions if one.id not in made):
        row = {"file": story.file.key, "came": _moment(version.seen_at), "digest": version.digest}
        yield (version.seen_at, 0), row


def _said(decision: Decision, key: str) -> str:
    other = decision.subject.get("of", key)
    return as_valid_text(decision.as_text() if other == key else f"{other} {decision.as_text()}")


def _row_count(success: Success) -> int | None:
    return max((one.rows for one in success.results if one.output != REJECTS), default=None)


def _moment(time: float | None) -> datetime | None:
    return datetime.fromtimestamp(time, UTC) if time else None
