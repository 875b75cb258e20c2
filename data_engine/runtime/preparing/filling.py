"""Making a lost store again: each result that it lacks is read back from a destination, if one has it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from data_engine import migrations
from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.ledger.rows import Edit, chunks
from data_engine.model.facts import Result, Success
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Output, Receipt, as_valid_text
from data_engine.runtime.looking.survey import Survey, survey
from data_engine.runtime.open_flow import OpenFlow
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
    lacking = [
        file
        for file in files
        if not there.issuperset(file.stored_names())
        or any(not one.stored for kept in file.successes for one in kept.results)
    ]
    copies = _copies_by_key(opened, found) if lacking else {}
    for some in chunks(lacking, _FILES_AT_ONCE):
        wanted = {
            (file.id, result): copy
            for file in some
            for result in (file.shown.results if file.shown else ())
            if result.stored not in there and (copy := _best_copy(result, copies.get(file.key, ())))
        }
        frames = dict(_read_back(opened, list(wanted.values())))
        objects, edits = dict[str, bytes](), list[Edit]()
        for file in some:
            rows = {
                result: (frames[copy], copy[1])
                for (file_id, result), copy in wanted.items()
                if file_id == file.id
            }
            successes = (
                _filled(opened, one, there, rows if one.id == file.counted else {}, objects)
                for one in file.successes
            )
            kept = tuple(one for one in successes if one.is_whole or one.results or one.id == file.counted)
            version = file.version if file.version.original in there else replace(file.version, original="")
            setbacks = tuple(
                one if one.rejects in there else replace(one, rejects="") for one in file.setbacks
            )
            edits.append((file, replace(file, version=version, successes=kept, setbacks=setbacks)))
        opened.save(edits, objects=objects)


def _copies_by_key(opened: OpenFlow, found: Survey) -> dict[str, list[Copy]]:
    """This flow's rows in every output that it has written to. One that it no longer declares may be gone."""
    copies, surveys = defaultdict(list), [found]
    for output in set(opened.noted_outputs("outputs")) - found.ours.keys():
        with suppress(UnavailableError, FlowValidationError):
            surveys.append(survey(opened, wait=True, also=[output]))
    for one in surveys:
        for output in one.ours:
            for receipt in (*one.ours[output].values(), *one.undeclared[output]):
                copies[receipt.of.key].append((output, receipt))
    return copies


def _best_copy(result: Result, copies: Sequence[Copy]) -> Copy | None:
    """The copy that is likeliest to have all of a result's rows, in their own types."""
    alike = [
        (output, one)
        for output, one in copies
        if one.match == result.match and (not one.match or output == Output.from_stored(result.table))
        if one.content == result.content or (one.output == result.output and not result.path)
        if one.is_intact or not output.is_folder
    ]

    def merit(copy: Copy) -> tuple[bool, ...]:
        output, one = copy
        return one.content == result.content, not one.key_columns, one.is_intact, output.is_folder

    return max(alike, key=merit, default=None)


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
        rows = migrations.with_hidden_rows(
            destination, output, receipts, destination.rows(output, receipts).collect()
        )
        parts = rows.partition_by(SOURCE_FILE, as_dict=True)
        for receipt in receipts:
            own = parts.get((as_valid_text(receipt.file),), rows.clear()).drop(SOURCE_FILE, SOURCE_FLOW)
            yield (output, receipt), _own_columns(own, receipt)


def _own_columns(rows: pl.DataFrame, receipt: Receipt) -> pl.DataFrame:
    """Without the other files' columns, which are empty here. One that a person has filled is kept."""
    own = {column.name.lower() for column in receipt.columns}
    return rows.drop(
        one.name for one in rows if own and one.name.lower() not in own and one.null_count() == rows.height
    )


def _filled(
    opened: OpenFlow,
    success: Success,
    there: set[str],
    read_back: Mapping[Result, tuple[pl.DataFrame, Receipt]],
    objects: dict[str, bytes],
) -> Success:
    results, is_whole = [], success.is_whole
    for result in success.results:
        frame, receipt = read_back.get(result, (None, None))
        if frame is None and result.path and result.stored not in there:
            with suppress(OSError):
                path = located(result.path, opened.home)
                frame = pl.read_parquet(path.read_bytes()) if digest_of(path) == result.content else None
        if result.stored in there:
            results.append(result)
        elif frame is None:
            is_whole &= bool(result.is_carried)
        else:
            new, content = result_of(frame, opened.id)
            objects[new.stored] = content
            results.append(replace(result, stored=new.stored, rows=new.rows, columns=new.columns))
            is_whole &= receipt is None or (
                receipt.content == result.content and (new.rows >= result.rows or bool(result.match))
            )
    return replace(success, results=tuple(results), is_whole=is_whole)
