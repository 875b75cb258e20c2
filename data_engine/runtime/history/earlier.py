"""A flow's outputs as they are, or as they were at an earlier time."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path

import polars as pl

from data_engine.errors import DataEngineError, DataError, FlowValidationError
from data_engine.ledger.past import HISTORY_FROM
from data_engine.model.facts import File, Version
from data_engine.model.shape import as_it_was
from data_engine.model.spec import FlowSpec
from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.open_flow import OpenFlow

When = str | date | datetime


class Moment:
    """What counted in a flow at one time, with the shape that the flow had then."""

    def __init__(self, opened: OpenFlow, at: float | None) -> None:
        """With no time it is the present. Raises unless all that counted then is kept."""
        self.at, self.opened = at, opened
        self.files = opened.files() if at is None else _files_at(opened, at)
        shapes = opened.ledger.decisions(opened.id, ["shape"]) if at else []
        if shapes and at:
            shape = next((one for one in reversed(shapes) if one.at <= at), shapes[0]).subject
            self.opened = opened.other(as_it_was(opened.flow, shape))

    def output(self, name: str) -> LoadedOutput:
        return LoadedOutput(self.opened, name, self.files)

    def rows(self, name: str, folder: Path) -> pl.LazyFrame:
        """A frame that scans copies in `folder`."""
        loaded = self.output(name)
        for key, why in loaded.misfits.items():
            raise DataError(f"The rows of {self.opened.id} cannot be one frame. In {key}, {why}")
        if not (loaded.receipts or loaded.shown):
            return pl.LazyFrame()
        return loaded.read(folder) if self.at is None else loaded.read_these(folder / secrets.token_hex(6))


def output(opened: OpenFlow, name: str | None, as_of: When | None, folder: Path) -> pl.LazyFrame:
    moment = Moment(opened, time_of(as_of, opened.flow))
    if (name or "") not in (names := {*moment.opened.flow.output_names, *opened.flow.output_names}):
        named = ", ".join(sorted(filter(None, names))) or "none with a name"
        raise FlowValidationError(f"{opened.id} has no output {name!r}. It has: {named}.")
    then = _name_then(name or "", opened.flow, moment.opened.flow)
    with opened.noting_losses():
        if moment.at and not moment.output(then).shown:  # It had no rows, so it gets today's columns.
            now = _name_then(then, moment.opened.flow, opened.flow)
            return Moment(opened, None).rows(now, folder).clear()
        return moment.rows(then, folder)


def _name_then(name: str, now: FlowSpec, then: FlowSpec) -> str:
    """An output that has been renamed since is known by its kind and the frame that it gets."""
    if name in then.writes or name not in now.writes:
        return name
    alike = (old for old, step in then.writes.items() if type(step) is type(now.writes[name]))
    return next((old for old in alike if then.origins[old] == now.origins[name]), name)


def time_of(when: When | None, flow: FlowSpec) -> float | None:
    """A day means its end. With no zone it is in the flow's, or else in this machine's."""
    if when is None:
        return None
    if isinstance(when, str):
        try:
            when = (
                date.fromisoformat(when) if len(when) <= len("2026-04-05") else datetime.fromisoformat(when)
            )
        except ValueError:
            raise FlowValidationError(
                f'{when!r} is no time. Write "2026-04-05" or "2026-04-05 09:30".'
            ) from None
    moment = when if isinstance(when, datetime) else datetime.combine(when, time.max)
    return moment.replace(tzinfo=moment.tzinfo or flow.trigger.zone).timestamp()


def as_text(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().isoformat(" ")


def _files_at(opened: OpenFlow, at: float) -> Mapping[str, File]:
    past = opened.ledger.past
    spans, files = past.counting_at(opened.id, at)
    first = opened.notes().get(HISTORY_FROM) or next(iter(past.changes(opened.id)), None)
    if first is None or at < first:
        known = f"Its history is whole from {as_text(first)}." if first else "It has never run."
        advice = "" if opened.flow.history_seconds else ' To keep more, add .keep_history("7y") to the flow.'
        raise DataEngineError(f"Not all is kept that {opened.id} showed at {as_text(at)}. {known}{advice}")
    found = {}
    for span in spans:
        success = files[span.file].success(span.success) if span.file in files else None
        if success is None or not (success.is_whole or success.results):
            raise DataEngineError(f"What {span.key} gave {opened.id} at {as_text(at)} has been lost.")
        version = Version(id=success.version, digest=success.digest, time=success.time)
        file = files[span.file]
        gone_at = file.gone_at if file.gone_at <= at else 0
        found[span.key] = replace(
            file,
            key=span.key,
            version=version,
            successes=(success,),
            counted=success.id,
            setbacks=(),
            gone_at=gone_at,
        )
    return found
