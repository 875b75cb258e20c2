"""The steps that make results for declared outputs. Nothing is written to a destination here."""

import polars as pl

from data_engine.destinations.shared.table_rows import fitted
from data_engine.errors import DataError
from data_engine.helpers.expectations import apply_expectations
from data_engine.model.column_names import same_column
from data_engine.model.facts import Result
from data_engine.model.steps import MAIN, REJECTS, StoredCall, WriteParquet, WriteTable
from data_engine.reading import ReadError
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.outcome import FrameSummary
from data_engine.runtime.steps.checks import quoted, require_keys, require_ranges
from data_engine.runtime.steps.frames import current_rows
from data_engine.storage.batches import Rows, batches_in, batches_of, gathered, in_memory
from data_engine.storage.contents import copy_of


def write_parquet(step: WriteParquet, attempt: Attempt) -> None:
    flow, frame = attempt.flow, current_rows(attempt.context, "write_parquet")
    assert flow.places.mirror
    name = flow.file_in_mirror(step.name, attempt.file.key)
    await_in_mirror(attempt, step.label, name)
    keep(attempt, step.name, frame, flow.places.mirror.joined(name))


def await_in_mirror(attempt: Attempt, label: str, name: str) -> None:
    if root := attempt.mirror.root:
        attempt.mirror.refuse_source(root / name)
        attempt.mirror.awaiting.add(root / name)
        attempt.report.paths[label] = root / name


def write_table(step: WriteTable, attempt: Attempt) -> None:
    flow = attempt.flow
    frame = current_rows(attempt.context, "write_delta" if step.is_delta else "write_table")
    if missing := [name for name in step.order_by if not same_column(frame.columns, name)]:
        raise DataError(
            f"There is no column {quoted(missing)} to order by. The frame has {quoted(frame.columns)}."
        )
    for names, require in ((step.key, require_keys), (step.replace_by, require_ranges)):
        if own := [same_column(frame.columns, name) or name for name in names]:
            has_all = set(own) <= set(frame.columns)
            keys = in_memory(frame, own) if has_all else pl.DataFrame(schema=frame.schema)
            try:
                require(keys, own)
            except DataError:
                _reject_bad_keys(attempt, keys, own, must_differ=require is require_keys)
                raise
    kind, address = flow.destinations[step.name]
    limits = attempt.run.opened.destination(flow.targets[step.name]).limits
    for batch in batches_of(frame):
        fitted(batch, limits, step.name, by_file=flow.places.rows_by_file)
    if kind == "duckdb" and address.path:
        attempt.databases.awaiting.add(address.path)
    keep(attempt, step.name, frame, str(address))


def _reject_bad_keys(attempt: Attempt, frame: pl.DataFrame, key: list[str], *, must_differ: bool) -> None:
    """List the file's rows that gave the frame an empty or repeated key, unless a step is to blame."""
    reading, pattern = attempt.last_reading, attempt.flow.trigger.pattern
    key = [name for name in key if not (pattern and name in pattern.fields)]
    if not (key and reading and reading.path == attempt.source_path):
        return
    if not isinstance(reading.frame, pl.DataFrame):  # A lazy reading may not fit in memory.
        return
    if not all(name in frame.schema and reading.frame.schema.get(name) == frame[name].dtype for name in key):
        return
    is_bad = pl.any_horizontal(pl.all().is_null()) | (pl.struct(pl.all()).is_duplicated() & must_differ)
    rows = reading.frame.select(key).hash_rows().is_in(frame.select(key).filter(is_bad).hash_rows().implode())
    try:
        apply_expectations(
            reading.frame.filter(rows),
            columns={},
            not_null=key,
            unique=[key] if must_differ else [],
            max_rejects=0,
            source_file=attempt.file_name,
            origin=reading.origin().filter(rows),
            headers=reading.headers,
        )
    except ReadError as error:
        attempt.made.reject(error.rejects)


def store_result(step: StoredCall, attempt: Attempt) -> None:
    """Keep the result of a stored step, if it is a frame."""
    if isinstance(attempt.context.current, pl.DataFrame | pl.LazyFrame) and attempt.flow.origin.workspace:
        keep(attempt, step.name, current_rows(attempt.context, "step"))


def store_rejects(attempt: Attempt) -> None:
    """Report the attempt's rejects, and keep them as the output `<flow>/rejects`."""
    if not attempt.made.rejects and not attempt.flow.allows_rejects:
        return
    rejects = pl.concat([pl.DataFrame(schema=REJECTS_SCHEMA), *attempt.made.rejects])
    count = rejects.select("source_file", "source_sheet", "source_row", "row").n_unique()
    attempt.report.counts["rejected rows"] = count
    attempt.report.written[REJECTS] = FrameSummary(rejects.height, rejects.schema)
    if not count:
        return
    attempt.warn(
        f"{count} bad {'row was' if count == 1 else 'rows were'} left out. The first: {rejects['reason'][0]}"
    )
    if not attempt.flow.origin.workspace or REJECTS in attempt.flow.outputs:
        raise DataError(
            f"{count} bad rows have nowhere to go: that needs a flow in a workspace, with no other output "
            f"named {REJECTS!r}. Give read_file on_reject= to take them. The first: {rejects['reason'][0]}"
        )
    keep(attempt, REJECTS, rejects)


def writes_implicitly(attempt: Attempt) -> bool:
    """Whether the last frame goes to the mirror, because the flow has written nothing else."""
    ends_in_frame = isinstance(attempt.context.current, pl.DataFrame | pl.LazyFrame)
    by_a_sink = attempt.sinks.were_skipped and any(one.by_sink for one in attempt.file.written)
    has_written = attempt.flow.writes or attempt.mirror.was_used or by_a_sink
    return bool(attempt.flow.places.mirror) and ends_in_frame and not has_written


def keep_hand_written_frame(attempt: Attempt) -> None:
    """Keep a copy of the hand-written Parquet file that `load` reads, if no main output is declared.

    That is the last Parquet file that a step returned, or else the only one that the steps wrote.
    """
    made = attempt.made
    if not attempt.mirror or any(one.output == MAIN and one.is_declared for one in made.results):
        return
    files = {path: one for path, one in attempt.mirror.written().items() if path.suffix.lower() == ".parquet"}
    returned = [path for path in made.returned if path in files]
    if not returned and len(files) != 1:
        return
    with (path := (returned or list(files))[-1]).open("rb") as source:
        frame = gathered(batches_in(content := copy_of(source)))
    details = Result(content="", path=files[path].path, by_sink=files[path].by_sink)
    made.add(frame, attempt.flow.id, details, content)
    attempt.report.written[MAIN] = FrameSummary(frame.height, frame.schema, str(path))


def keep(attempt: Attempt, output: str, frame: Rows, where: str = "") -> None:
    details = Result(output=output, origin=attempt.flow.origins.get(output, ""), content="")
    result = attempt.made.add(frame, attempt.flow.id, details)
    where = where or attempt.run.opened.store.path_of(result.stored)
    attempt.report.written[output] = FrameSummary(frame.height, frame.schema, where)
