"""Making a lost store again: each result that it lacks is read back from a destination, if one has it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl

from data_engine import migrations
from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.ledger.rows import Edit, chunks
from data_engine.model.column_names import name_key
from data_engine.model.facts import File, Result, Success
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Output, Receipt, as_valid_text
from data_engine.runtime.looking.survey import Survey, survey
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.contents import Content
from data_engine.storage.fingerprints import digest_of
from data_engine.storage.names import located
from data_engine.store.results import result_of

_FILES_AT_ONCE = 100

Copy = tuple[Output, Receipt]


def fill_store(opened: OpenFlow, found: Survey) -> None:
    """What cannot be read back is dropped. A file that is still there then runs again."""
    files = list(opened.files().values())
    areas = {name.partition("/")[0] for file in files for name in file.stored_names()}
    there = {name for area in areas for name in opened.store.names_in(area)}
    lacking = [file for file in files if not there.issuperset(_names_needed(file))]
    copies = copies_by_key(_with_former_outputs(opened, found)) if lacking else {}
    overwritten = _overwritten(files) if lacking else set()
    for some in chunks(lacking, _FILES_AT_ONCE):
        wanted = {file.id: dict(_best_copies(file, there, copies.get(file.key, ()))) for file in some}
        frames = dict(_read_back(opened, [copy for one in wanted.values() for copy in one.values()]))
        objects, edits = dict[str, Content](), list[Edit]()
        for file in some:
            read_back = {result: (frames[copy], copy[1]) for result, copy in wanted[file.id].items()}
            successes = (
                _filled(opened, one, there, read_back if one.id == file.counted else {}, objects, overwritten)
                for one in file.successes
            )
            kept = tuple(one for one in successes if one.is_whole or one.results or one.id == file.counted)
            edits.append((file, replace(_without_lost_objects(file, there), successes=kept)))
        opened.save(edits, objects=objects)


def copies_by_key(found: Survey) -> dict[str, list[Copy]]:
    """The flow's rows that can be read back. A Parquet file that is not intact cannot."""
    copies = defaultdict(list)
    for output, existing in found.ours.items():
        for receipt in (*existing.values(), *found.undeclared[output]):
            if receipt.is_intact or not output.is_folder:
                copies[receipt.of.key].append((output, receipt))
    return copies


def holds(result: Result, copy: Copy) -> bool:
    """Whether a copy has a result's rows, or those that another attempt gave in their place."""
    output, receipt = copy
    if receipt.ending != result.ending:
        return False
    if receipt.match != result.match or (receipt.match and output != Output.from_stored(result.table)):
        return False
    return receipt.content == result.content or (receipt.output == result.output and not result.path)


def _names_needed(file: File) -> list[str]:
    """The empty name is among them if a result has never been in the store."""
    return [*file.stored_names(), *(one.stored for success in file.successes for one in success.results)]


def _overwritten(files: Sequence[File]) -> set[tuple[str, str]]:
    """The path and content of each shared Parquet file as it was before another file's steps replaced it.

    Only the last writer's rows are loaded. To run an earlier one again would put its older rows back.
    """
    shown = sorted((file.shown for file in files if file.shown), key=lambda success: success.at)
    written = [(one.path, one.content) for success in shown for one in success.results if one.path]
    last_of_each_path = dict(written)
    return set(written) - set(last_of_each_path.items())


def _without_lost_objects(file: File, there: set[str]) -> File:
    version = file.version if file.version.original in there else replace(file.version, original="")
    setbacks = tuple(one if one.rejects in there else replace(one, rejects="") for one in file.setbacks)
    return replace(file, version=version, setbacks=setbacks)


def _with_former_outputs(opened: OpenFlow, found: Survey) -> Survey:
    """An output that the flow no longer declares may be gone for good, so it is not waited for."""
    reached: list[Output] = []
    for output in set(opened.noted_outputs("outputs")) - found.ours.keys():
        with suppress(UnavailableError, FlowValidationError):
            found = survey(opened, wait=True, also=[*reached, output])
            reached.append(output)
    return found


def _best_copies(file: File, there: set[str], copies: Sequence[Copy]) -> Iterator[tuple[Result, Copy]]:
    """For each lost result that counts, the copy likeliest to have all its rows, in their own types."""

    def merit(result: Result, copy: Copy) -> tuple[bool, ...]:
        output, one = copy
        return one.content == result.content, not one.rule.names, one.is_intact, output.is_folder

    for result in file.shown.results if file.shown else ():
        if result.stored not in there and (alike := [copy for copy in copies if holds(result, copy)]):
            yield result, max(alike, key=partial(merit, result))


def _read_back(opened: OpenFlow, copies: Sequence[Copy]) -> Iterator[tuple[Copy, pl.DataFrame]]:
    by_file = defaultdict(list)
    for output, receipt in dict.fromkeys(copies):
        if receipt.file:
            by_file[output].append(receipt)
        else:
            rows = opened.destination(output).rows(output, [receipt]).collect()
            yield (output, receipt), rows if output.is_folder else _own_columns(rows, receipt)
    for output, receipts in by_file.items():
        destination = opened.destination(output)
        shown = destination.rows(output, receipts).collect()
        rows = migrations.with_hidden_rows(destination, output, receipts, shown)
        parts = rows.partition_by(SOURCE_FILE, as_dict=True)
        for receipt in receipts:
            own = parts.get((as_valid_text(receipt.file),), rows.clear()).drop(SOURCE_FILE, SOURCE_FLOW)
            yield (output, receipt), _own_columns(own, receipt)


def _own_columns(rows: pl.DataFrame, receipt: Receipt) -> pl.DataFrame:
    """Without the other files' columns, which are empty here. One that a person has filled is kept."""
    own = {name_key(column.name) for column in receipt.columns}
    empty = (one.name for one in rows if one.null_count() == rows.height)
    return rows.drop(name for name in empty if own and name_key(name) not in own)


def _filled(
    opened: OpenFlow,
    success: Success,
    there: set[str],
    read_back: Mapping[Result, tuple[pl.DataFrame, Receipt]],
    objects: dict[str, Content],
    overwritten: set[tuple[str, str]],
) -> Success:
    """The success with the results that could be had. Their bytes are added to `objects`."""
    results, is_whole = [], success.is_whole
    for result in success.results:
        if result.stored in there:
            results.append(result)
            continue
        frame, receipt = read_back.get(result) or (_hand_written(opened, result), None)
        if frame is None:
            is_whole &= result.is_carried or (result.path, result.content) in overwritten
            continue
        new, content = result_of(frame, opened.id)
        objects[new.stored] = content
        results.append(replace(result, stored=new.stored, rows=new.rows, columns=new.columns))
        if receipt:  # The steps may have deleted some rows of `replace_rows_by_file` on purpose.
            is_whole &= receipt.content == result.content and (new.rows >= result.rows or bool(result.match))
    return replace(success, results=tuple(results), is_whole=is_whole)


def _hand_written(opened: OpenFlow, result: Result) -> pl.DataFrame | None:
    with suppress(OSError):
        if result.path and digest_of(path := located(result.path, opened.home)) == result.content:
            return pl.read_parquet(path.read_bytes())
    return None
