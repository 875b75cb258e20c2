"""`diff`: the rows of a file, beside those of the version or file that it replaced or would replace."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from data_engine.errors import DataEngineError
from data_engine.model.facts import File, Success
from data_engine.model.pattern import FilePattern
from data_engine.model.places import ALL_FILES
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, WriteExcel
from data_engine.planning.candidates import Candidate
from data_engine.planning.choose import loaded_result
from data_engine.planning.order import resend_group
from data_engine.planning.replaced import earlier_than, replaced_by
from data_engine.runtime.commands.preview import preview
from data_engine.runtime.history.versions import stories_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.syncing.closed_rows import ClosedRows, without_version_fields
from data_engine.store.comparing import Difference, alike, difference

MOST_CELLS = 10_000_000
"""Rows are compared in memory."""


class Sides(NamedTuple):
    before: pl.DataFrame
    after: pl.DataFrame
    against: str
    """What `before` is, in words."""


def sides_of(opened: OpenFlow, name: str) -> Sides:
    """It reads only this file's facts, and those of the files that it can replace."""
    file = stories_of(opened, name)[-1].file
    if file.key and opened.flow.places.is_batch:
        raise DataEngineError(f'{name} is part of a batch, so it has no rows of its own. Name "{ALL_FILES}".')
    if file.latest is None:
        raise DataEngineError(
            f"{name} has never been made, so it has no rows to compare. See: data-engine status"
        )
    if file.finding("hold") and (held := _held_sides(opened, file.key)):
        return held
    if file.gone_at and not file.counted:
        return Sides(_rows(opened, file.latest), pl.DataFrame(), "its rows before it went")
    group = list(_group_of(opened, file))
    if earlier := replaced_by(opened.flow, file, group):
        return _sides(opened, Candidate(file, file.latest), earlier)
    after = _rows(opened, file.latest)
    before, against = _previewed(opened, file, group)
    return Sides(before, after, against)


class Resends:
    """What the files that count have changed. Make one for many questions about the same files."""

    def __init__(self, opened: OpenFlow, files: Mapping[str, File]) -> None:
        self._opened, self._files = opened, files
        self._groups: dict[object, list[File]] = defaultdict(list)
        for key, file in files.items() if opened.flow.trigger.latest_by is not None else ():
            self._groups[resend_group(opened.flow, key)].append(file)

    def replaced(self, key: str) -> Candidate | None:
        """The other bytes whose place a file's have taken."""
        flow, file = self._opened.flow, self._files.get(key)
        if not (file and file.latest and file.latest is file.shown and flow.places.unit_has_file):
            return None
        earlier = replaced_by(flow, file, self._groups.get(resend_group(flow, key), ()))
        is_other = earlier and (earlier.file is not file or earlier.success.digest != file.latest.digest)
        return earlier if is_other else None

    def sides(self, key: str) -> Sides | None:
        """`None` unless the file has replaced something, and both sets of rows are kept and not too many."""
        with suppress(DataEngineError):
            if (earlier := self.replaced(key)) and (latest := self._files[key].latest):
                return _sides(self._opened, Candidate(self._files[key], latest), earlier)
        return None

    def difference(self, key: str) -> tuple[str, Difference] | None:
        """What the file has replaced, in words, and how the rows differ."""
        sides = self.sides(key)
        return (sides.against, difference(sides.before, sides.after)) if sides else None


def _sides(opened: OpenFlow, after: Candidate, before: Candidate) -> Sides:
    against = before.file.key
    if before.file.id == after.file.id:
        against = "its earlier " + ("result" if before.success.digest == after.success.digest else "version")
    return Sides(_rows(opened, before.success), _rows(opened, after.success), against)


def _previewed(opened: OpenFlow, file: File, group: Iterable[File]) -> tuple[pl.DataFrame, str]:
    """The rows and the key of an original that came together with its resend, and so has never run."""
    flow = opened.flow
    step = flow.outputs.get(_main_output(flow))
    up_to_the_write = replace(flow, steps=flow.steps[: flow.steps.index(step) + 1]) if step else flow
    for other in earlier_than(flow, file, group):
        with suppress(DataEngineError):
            rows = preview(
                up_to_the_write, until=None, file=other.key, inputs=None, synthetic=False, resources={}
            )
            if isinstance(rows, pl.DataFrame | pl.LazyFrame):
                return without_version_fields(flow, rows.lazy().collect()), other.key
    return pl.DataFrame(), "nothing, as no earlier result is kept"


def _held_sides(opened: OpenFlow, key: str) -> Sides | None:
    """The closed rows that a held change would alter, and the file's own if those are not among them."""
    choice = opened.choose(opened.files())
    if not ((proposal := choice.proposals.get(key)) and choice.closing):
        return None
    closed = ClosedRows(opened.flow, choice.closing, choice, opened.store.batches)
    olds, news = [pl.DataFrame()], [pl.DataFrame()]
    for _, old, new in closed.around([proposal], _main_output(opened.flow)):
        olds.append(without_version_fields(opened.flow, old))
        news.append(without_version_fields(opened.flow, new))
    if not choice.closing.covers(key):
        olds += [_rows(opened, one.success) for one in proposal.before]
        news += [_rows(opened, proposal.after.success)] if proposal.after else []
    return Sides(pl.concat(alike(*olds)), pl.concat(alike(*news)), "what counts while it is held")


def _group_of(opened: OpenFlow, file: File) -> Iterator[File]:
    """The other files of its resend group. Only the keys that spell out its fields are read."""
    flow, pattern = opened.flow, opened.flow.trigger.pattern
    if flow.trigger.latest_by is None:
        return
    fields, group = flow.fields_of(file.key) or {}, resend_group(flow, file.key)
    spelled = (
        FilePattern.parse(f"{{{name}:{form}}}").fill({name: fields[name]})
        for name, form in (pattern.formats.items() if pattern else ())
        if name in flow.trigger.latest_by and name in fields
    )
    plain = [one for one in spelled if re.fullmatch(r"[\w .-]+", one, re.A)]
    for key in opened.ledger.past.keys(opened.id, plain):
        if key != file.key and resend_group(flow, key) == group:
            yield from (one.file for one in opened.ledger.past.stories(opened.id, key) if one.file.key == key)


def _main_output(flow: FlowSpec) -> str:
    """Workbooks come last, since their rows only list them."""
    names = [*([MAIN] if MAIN in flow.outputs else []), *(flow.writes or flow.outputs)]
    return min(names, key=lambda name: isinstance(flow.outputs[name], WriteExcel), default=MAIN)


def _rows(opened: OpenFlow, success: Success) -> pl.DataFrame:
    result = loaded_result(opened.flow, success, _main_output(opened.flow))
    if result is None:
        raise DataEngineError(f"{opened.id} has kept no rows of {success.key or 'this run'} to compare.")
    if result.rows * len(result.columns) > MOST_CELLS:
        raise DataEngineError(
            f"{success.key or opened.id} has too many rows to compare. The limit is {MOST_CELLS:,} cells."
        )
    return without_version_fields(opened.flow, opened.store.frame(result.stored))
