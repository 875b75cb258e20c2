"""The steps that write declared outputs, and finding a flow's main output when it declares none.

A write is staged for the commit, unless a later step may read it. Then it is published at once, in a way that
can be undone.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl

from data_engine.destinations.parquet.local_folder import output_signature
from data_engine.errors import DataError
from data_engine.model import steps as kinds
from data_engine.model.receipts import Receipt
from data_engine.model.seams import Staged
from data_engine.model.steps import MAIN, REJECTS, Output, StoredCall, WriteParquet, WriteTable
from data_engine.planning.order import rank
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine.runtime.committing.commit import publish
from data_engine.runtime.committing.ownership import require_not_foreign
from data_engine.runtime.committing.rebuild import publish_or_rebuild
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.outcome import FrameSummary
from data_engine.runtime.steps.checks import quoted, require_keys
from data_engine.runtime.steps.frames import current_frame
from data_engine.storage.fingerprints import digest_of


def write_parquet(step: WriteParquet, attempt: Attempt) -> None:
    staged = _stage(attempt, step.name, current_frame(attempt.context, "write_parquet"))
    if (root := attempt.mirror.root) is None:
        attempt.change.staged.append(staged)
        return
    path = root / staged.receipt.name
    attempt.mirror.refuse_source(path)
    attempt.context.metadata["step_outputs"][step.label] = path
    if not _is_read_later(step, attempt):
        attempt.change.staged.append(staged)
    elif attempt.is_preview:
        attempt.mirror.take_file(path, own=True).write_bytes(staged.payload)
    else:
        require_not_foreign(attempt.run.opened, [staged.receipt], attempt.run.facts)
        # The old name's file goes first. Where case is ignored, it may be this very file.
        leaving = [old for old in attempt.change.remove if old.location == staged.receipt.location]
        for name in (old.name for old in leaving):
            attempt.mirror.take_declared(root / name, check=False)
        attempt.mirror.take_declared(path, check=True)
        attempt.published |= publish(attempt.run.opened, [staged], leaving)
        attempt.change.remove = [old for old in attempt.change.remove if old not in leaving]


def write_table(step: WriteTable, attempt: Attempt) -> None:
    frame = current_frame(attempt.context, "write_delta" if step.is_delta else "write_table")
    file = attempt.file_name if attempt.flow.places.rows_by_file else None
    if step.key:
        if missing := [name for name in step.order_by if name not in frame.schema]:
            raise DataError(
                f"There is no column {quoted(missing)} to order by. The frame has {quoted(frame.columns)}."
            )
        require_keys(frame, step.key)
    keyed = file and step.key
    staged = _stage(
        attempt,
        step.name,
        frame,
        file=file or "",
        key_columns=step.key if keyed else (),
        order_by=step.order_by if keyed else (),
        rank=rank(attempt.fetched.unit, attempt.context.fields) if file else "",
    )
    staged = replace(staged, writer=attempt.run.writer)
    receipt = staged.receipt
    if not _is_read_later(step, attempt) or (attempt.is_preview and receipt.location.kind != "duckdb"):
        attempt.change.staged.append(staged)
        return
    leaving = [old for old in attempt.change.remove if old.slot[:2] == receipt.slot[:2]]

    def publish_with(rebuilt: list[Staged], dropped: list[Receipt]) -> None:
        attempt.publish_now([staged, *rebuilt], [*leaving, *dropped, *(item.receipt for item in rebuilt)])

    publish_or_rebuild(
        attempt.run.opened,
        attempt.run.facts,
        [(receipt, frame.schema)],
        leaving,
        publish_with,
        may_wait=False,
    )
    attempt.published[receipt.slot] = receipt


def store_result(step: StoredCall, attempt: Attempt) -> None:
    """Stage the result of a stored step, if it is a frame."""
    if (
        isinstance(attempt.context.current, pl.DataFrame | pl.LazyFrame)
        and step.name in attempt.flow.destinations
    ):
        attempt.change.staged.append(_stage(attempt, step.name, current_frame(attempt.context, "step")))


def store_rejects(attempt: Attempt) -> None:
    """Report the attempt's rejects, and stage them as the output `<flow>/rejects`."""
    if not attempt.rejects and not attempt.flow.sets_rows_aside:
        return
    rejects = pl.concat([pl.DataFrame(schema=REJECTS_SCHEMA), *attempt.rejects])
    count = rejects.select("source_file", "source_sheet", "source_row", "row").n_unique()
    attempt.report.counts["rejected rows"] = count
    attempt.report.written[REJECTS] = FrameSummary(rejects.height, rejects.schema)
    if not count:
        return
    attempt.warn(
        f"{count} bad {'row was' if count == 1 else 'rows were'} set aside. The first: {rejects['reason'][0]}"
    )
    if not (attempt.flow.origin.workspace and attempt.run.opened.is_kept_in_state(REJECTS)):
        raise DataError(
            f"{count} bad rows have nowhere to go: that needs a flow in a workspace, with no other "
            "output named "
            f"{REJECTS!r}. Give read_file on_reject= to take them. The first: {rejects['reason'][0]}"
        )
    attempt.change.staged.append(_stage(attempt, REJECTS, rejects))


def writes_implicitly(attempt: Attempt) -> bool:
    """Whether the last frame goes to the mirror, because the flow has written nothing else."""
    declares = any(isinstance(step, WriteParquet | WriteTable) for step in attempt.flow.steps)
    ends_in_frame = isinstance(attempt.context.current, pl.DataFrame | pl.LazyFrame)
    return (
        bool(attempt.flow.places.mirror)
        and ends_in_frame
        and not declares
        and not attempt.mirror.request_count
    )


def hand_written_frame(attempt: Attempt, names: tuple[str, ...], outputs: list[Receipt]) -> Receipt | None:
    """A receipt for the hand-written Parquet file that `load` reads, if no main output is declared.

    That is the last Parquet file that a step returned, or else the only one among `names`.
    """
    root = attempt.mirror.root
    if not root or any(one.output == MAIN and not one.match for one in outputs):
        return None
    files = [root / name for name in names if name.lower().endswith(".parquet")]
    returned = [path for path in attempt.returned if path in files]
    if not returned and len(files) != 1:
        return None
    path: Path = (returned or files)[-1]
    checksum, signature = digest_of(path), output_signature(path.stat())
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    rows, filled = scan.select(pl.len()).collect().item(), scan.count().collect()
    schema = scan.collect_schema()
    attempt.report.written[MAIN] = FrameSummary(rows, schema, str(path))
    return replace(
        attempt.receipt_for(pl.DataFrame(), attempt.flow.locations[MAIN], attempt.mirror.relative(path)),
        content=checksum,
        rows=rows,
        columns=tuple(
            (name, str(dtype) if filled[name].item() else "Null") for name, dtype in schema.items()
        ),
        checksum=checksum,
        signature=signature,
    )


def _stage(attempt: Attempt, output: str, frame: pl.DataFrame, **details: object) -> Staged:
    """Prepare a frame for its destination. `details` are further fields of its receipt."""
    opened, flow = attempt.run.opened, attempt.flow
    location, name = flow.locations[output], opened.stored_name(output, attempt.key)
    receipt = replace(attempt.receipt_for(frame, location, name), output=output, **details)  # type: ignore[arg-type]
    address = flow.destinations[output].address
    where = address.joined(name) if receipt.is_file else str(address)
    attempt.report.written[output] = FrameSummary(frame.height, frame.schema, where)
    attempt.schemas[receipt.slot] = frame.schema
    return opened.destination(location).stage(receipt, frame)


def _is_read_later(step: Output, attempt: Attempt) -> bool:
    """Whether a user's function runs after this write, which then cannot wait for the commit."""
    steps = attempt.flow.steps
    later = steps[steps.index(step) + 1 :] if step in steps else ()
    return any(isinstance(other, kinds.RUNS_AUTHORS_CODE) for other in later)
