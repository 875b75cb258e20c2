"""`write_excel`: a result for each finished workbook, and one that lists them."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from data_engine.errors import DataError, FlowValidationError
from data_engine.helpers.excel.workbook import checked_sheets, places_for, workbook_bytes
from data_engine.model.facts import Result
from data_engine.model.steps import WORKBOOK, WriteExcel
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.steps.frames import current_frame
from data_engine.runtime.steps.writing import await_in_mirror, keep

Frames = Mapping[str, pl.DataFrame]
"""By the name of a sheet or a table. The name is empty if the author gave none."""

_LISTING = {"recipient": pl.String, "rows": pl.Int64, "digest": pl.String}
_LONGEST_NAME = 255
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]')


def write_excel(step: WriteExcel, attempt: Attempt) -> None:
    flow, frames, listing = attempt.flow, _frames_of(step, attempt), []
    template = attempt.context.template(step.template) if step.template else None
    suffix = ".xlsm" if template and template.suffix.lower() == ".xlsm" else ".xlsx"
    places = places_for(list(frames), template)
    details = Result(output=step.name, origin=flow.origins[step.name], content="")
    for recipient, own in _by_recipient(frames, step.by) if step.by else [(None, frames)]:
        ending = suffix if recipient is None else f"_{_spelled(recipient)}{suffix}"
        name = flow.file_in_mirror(step.name, attempt.file.key, ending)
        try:
            if len(name.rpartition("/")[2].encode(errors="replace")) > _LONGEST_NAME:
                raise DataError("Its name is too long for a file. Shorten it.")
            sheets = [replace(place, df=frame) for place, frame in zip(places, own.values(), strict=True)]
            content = workbook_bytes(checked_sheets(sheets, template), template, suffix)
        except DataError as error:
            whose = "" if recipient is None else f" for {step.by} {recipient!r}"
            raise DataError(f"The workbook{whose} cannot be made. {error}") from error
        await_in_mirror(attempt, step.label, name)
        result = attempt.made.add(
            pl.DataFrame({WORKBOOK: [content]}), flow.id, replace(details, table=(ending,))
        )
        listing.append((recipient, sum(frame.height for frame in own.values()), result.content))
    assert flow.places.mirror
    where = flow.file_in_mirror(step.name, attempt.file.key, f"_*{suffix}" if step.by else suffix)
    keep(attempt, step.name, pl.DataFrame(listing, _LISTING, orient="row"), flow.places.mirror.joined(where))


def _frames_of(step: WriteExcel, attempt: Attempt) -> Frames:
    context, frames = attempt.context, {}
    if not step.sheets:
        return {"": current_frame(context, "write_excel")}
    for name, saved in step.sheets.items():
        value = context.current if saved == "current" else context.objects.get(saved)
        if not isinstance(value, pl.DataFrame | pl.LazyFrame):
            raise FlowValidationError(
                f"sheets gives {name!r} the value saved as {saved!r}, which is no Polars frame. "
                f"Saved: {', '.join(context.objects) or 'nothing'}."
            )
        frames[name] = value.lazy().collect()
    return frames


def _by_recipient(frames: Frames, by: str) -> Iterator[tuple[str, Frames]]:
    """Every frame is divided, so that no misspelt column can give everyone all the rows."""
    parts: dict[str, dict[str, pl.DataFrame]] = {}
    for name, frame in frames.items():
        what = f'The frame for "{name}"' if name else "The frame"
        if by not in frame.columns:
            raise DataError(
                f'{what} has no column "{by}" to say whose its rows are. It has: {", ".join(frame.columns)}.'
            )
        recipients = frame[by].cast(pl.String)
        if (blank := recipients.fill_null("").str.strip_chars() == "").any():
            raise DataError(
                f'{what} has no "{by}" in row {blank.arg_true()[0] + 1}, so no workbook would have that row. '
                "Fill it in, or filter the row out."
            )
        for (recipient,), rows in frame.group_by(recipients):
            if recipient not in parts:
                parts[recipient] = {one: all_rows.clear() for one, all_rows in frames.items()}
            parts[recipient][name] = rows
    spellings: dict[str, str] = {}
    for recipient in sorted(parts):
        twin = spellings.setdefault(unicodedata.normalize("NFC", recipient).casefold(), recipient)
        if twin != recipient:
            raise DataError(
                f'Column "{by}" has both {twin!r} and {recipient!r}, whose workbooks would be one file on '
                "Windows and macOS. Spell them alike."
            )
        yield recipient, parts[recipient]


def _spelled(recipient: str) -> str:
    """As part of a file's name on any system. No two values are spelled alike."""
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", recipient)
