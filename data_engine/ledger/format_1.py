"""Importing what release 0.1 stored: records in Dagster's events, and `owners/` and `runs/` in `.state/`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.ledger.database import require_known_format
from data_engine.model.address import Address
from data_engine.model.files import base_name, is_watched, revision_of_all
from data_engine.model.receipts import SOURCE_FILE, Location, Receipt
from data_engine.model.records import FORMAT, Record
from data_engine.model.seams import Destination
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, Collect, Sink, StoredCall, WriteParquet, WriteTable
from data_engine.sources.local import LocalSource
from data_engine.storage.atomic import replacing
from data_engine.storage.fingerprints import digest_of, signature_of
from data_engine.storage.names import located, portable, short_hash

Data = Mapping[str, Any]


def check_stamps(flow: FlowSpec) -> None:
    """Refuse a `.state/` of a later format, and stamp others so that an earlier release refuses them."""
    for folder in {flow.workspace.root / ".state", flow.home / ".state"}:
        stamp = folder / "format"
        found = stamp.read_text().strip() if stamp.exists() else None
        require_known_format(found or FORMAT, str(folder))
        if found != str(FORMAT):
            with replacing(stamp) as draft:
                draft.write_text(f"{FORMAT}\n")


def import_records(
    flow: FlowSpec, events: Iterable[Data], open_at: Callable[[Location], Destination]
) -> list[Record]:
    """The flow's records in today's format. Its rows in DuckDB are given receipts."""
    newest = stored_records(flow, events)
    records = {key: _converted(flow, data) for key, data in newest.items() if data["outcome"] != "removed"}
    for key, record in list(records.items()):
        if record.outcome == "held" and (old := records.pop(record.renamed_from, None)):
            records[key] = replace(old, **{name: getattr(record, name) for name in _OF_THE_NEW_NAME})
    _add_unrecorded_rows(flow, records, open_at)
    return _with_row_counts(list(records.values()), open_at)


def stored_records(flow: FlowSpec, events: Iterable[Data]) -> dict[str, Data]:
    """By key, the newest record that release 0.1 left of the flow."""
    # An owner's copy of a record names only some of its outputs, so an event of the same moment wins.
    owned = (entry["record"] for _, entry in _owner_entries(flow.home, flow.id))
    stored = [*owned, *_logged_records(flow), *(data for data in events if data["format"] == 1)]
    return {data["key"]: data for data in sorted(stored, key=lambda data: data["at"])}


def flows_sharing_outputs(flow: FlowSpec, open_at: Callable[[Location], Destination]) -> set[str]:
    """The ids under which release 0.1 wrote rows to this flow's tables, or files to its mirror."""
    found = {
        other
        for name, database in _duckdb_tables(flow, open_at)
        for other in database.flows_in(name)
        if other != flow.id and database.files_without_receipts(name, other)
    }
    if mirror := flow.places.local_mirror:
        for _, entry in _owner_entries(flow.home):
            names = (*entry["record"].get("outputs", ()), *entry["record"].get("shared", ()))
            if any((mirror / name).exists() for name in names):
                found.add(entry["flow"])
    return found


def reads_same_files(flow: FlowSpec, records: Iterable[Data]) -> bool:
    """Whether a file in the flow's source has the name and the bytes that one of these records has.

    Release 0.1 did not record a flow's source, so this stands in for comparing sources.
    """
    root = flow.places.source_root
    for data in records:
        if root and root.path and (name := flow.places.file_name(data["key"])):
            with suppress(OSError):
                if digest_of(root.path / name) == data.get("digest"):
                    return True
    return False


def clear_away(flow: FlowSpec) -> None:
    """Delete the flow's part of the old stores, once the ledger has it."""
    owners, runs = flow.home / ".state" / "owners", flow.workspace.root / ".state" / "runs"
    owned = (file for file, _ in _owner_entries(flow.home, flow.id))
    for file in [*owned, *runs.glob(f"{short_hash(flow.short_name)}.*")]:
        file.unlink(missing_ok=True)
    if not any(owners.glob("*.json")):
        for file in owners.glob("*.born"):
            file.unlink(missing_ok=True)
    for folder in (owners, runs):
        with suppress(OSError):
            folder.rmdir()


_OF_THE_NEW_NAME = ("key", "outcome", "at", "revision", "size", "modified", "renamed_from")


def _owner_entries(home: Path, flow_id: str | None = None) -> Iterator[tuple[Path, Data]]:
    """The files in `owners/` with their contents, for one flow or for all."""
    for file in (home / ".state" / "owners").glob("*.json"):
        with suppress(FileNotFoundError, json.JSONDecodeError):
            if (entry := json.loads(file.read_bytes()))["flow"] == flow_id or flow_id is None:
                yield file, entry


def _logged_records(flow: FlowSpec) -> Iterator[Data]:
    """The records that dead runs had finished, but had not yet reported to Dagster."""
    for log in (flow.workspace.root / ".state" / "runs").glob(f"{short_hash(flow.short_name)}.*.jsonl"):
        with suppress(FileNotFoundError, json.JSONDecodeError):
            for line in map(json.loads, log.read_bytes().splitlines()):
                if line.get("final"):
                    yield line["record"]


def _converted(flow: FlowSpec, data: Data) -> Record:
    """One record of format 1 in today's format."""
    size, modified, changed = data.get("signature", (0, 0, 0))
    has_source, mirror = flow.places.source is not None, flow.locations.get(MAIN)
    record = Record(
        key=data["key"],
        outcome=data["outcome"],
        at=data["at"],
        reason=data.get("reason", ""),
        source=flow.source_id,
        revision=f"{size}:{modified}:{changed}" if has_source else "none",
        digest=data.get("digest", "") if has_source else "none",
        size=size if flow.places.unit_has_file else 0,
        modified=modified // 10**9 + modified % 10**9 * 1e-9 if flow.places.unit_has_file else 0,
        version=data.get("version", ""),
        uses={name: _use_value(flow, name, value) for name, value in data.get("uses", {}).items()},
        inputs=data.get("inputs", {}),
        made_by=tuple(data.get("made_by", ())),
        written_at=data.get("written_at", 0),
        failure=("busy" if data.get("transient") else "error") if data["outcome"] == "failed" else "",
        attempts=data.get("attempts", 0),
        renamed_from=data.get("renamed_from") or "",
        kept="unseen" if data.get("written_at") and flow.trigger.on_delete != "remove" else "",
        touches_tables=data.get("own_sql", False),
    )
    receipts = [*_file_receipts(flow, record, data), *_row_receipts(flow, record, data)]
    declared = {receipt.name for receipt in receipts if receipt.location == mirror}
    own, shared = (
        tuple(name for name in data.get(kind, ()) if name not in declared) for kind in ("outputs", "shared")
    )
    path, digest = data.get("frames", {}).get(MAIN, ("", ""))
    by_hand = (
        _receipt(flow, record, mirror, path, content=digest, checksum=digest)
        if mirror and path in (*own, *shared)
        else None
    )
    has_sink = flow.places.per_file and any(isinstance(step, Sink) for step in flow.steps)
    has_unrepeatable_sink = has_sink and not (own or shared or any(receipt.match for receipt in receipts))
    return replace(
        record,
        outputs=tuple(receipts),
        mirror=mirror.address if mirror and (own or shared) else "",
        own_files=own,
        shared_files=shared,
        unannounced_files=tuple(data.get("by_hand", ())),
        own_frame=by_hand,
        unrepeatable="sql" if data.get("own_sql") else "sink" if has_unrepeatable_sink else "",
    )


def _receipt(flow: FlowSpec, record: Record, location: Location, name: str, **details: Any) -> Receipt:
    seen = {
        name: getattr(record, name) for name in ("key", "source", "digest", "size", "modified", "version")
    }
    return Receipt(location=location, name=name, flow=flow.id, **seen, **details)


def _file_receipts(flow: FlowSpec, record: Record, data: Data) -> Iterator[Receipt]:
    """Receipts for a record's declared Parquet files and stored steps."""
    writes = any(isinstance(step, WriteParquet | WriteTable) for step in flow.steps)
    for output, (path, digest) in data.get("frames", {}).items():
        step = flow.outputs.get(output)
        if isinstance(step, StoredCall):
            name = short_hash(output) + (f"/{record.key}.parquet" if record.key else ".parquet")
            if signature := signature_of(file := flow.state_folder / "steps" / name):
                details = {"content": repr(signature[:2]), "checksum": digest_of(file)}
                yield _receipt(flow, record, flow.locations[output], name, output=output, **details)
        elif path and MAIN in flow.locations:
            # Release 0.1 did not note whether a flow with no declared output wrote this file by hand.
            usual = Path(flow.places.file_name(record.key) or flow.short_name + ".x").with_suffix(".parquet")
            is_implicit = not writes and [*data.get("outputs", ()), *data.get("shared", ())] == [
                usual.as_posix()
            ]
            if isinstance(step, WriteParquet) or output or is_implicit:
                details = {"content": digest, "checksum": digest}
                yield _receipt(flow, record, flow.locations[MAIN], path, output=output, **details)


def _row_receipts(flow: FlowSpec, record: Record, data: Data) -> Iterator[Receipt]:
    """Receipts for a record's rows from `write_table` and `replace_rows_by_file`."""
    for database, table, column, value in data.get("rows", ()):
        location = Location("duckdb", portable(located(database, flow.workspace.root), flow.home))
        if column == "" or (column == SOURCE_FILE and table in data.get("frames", {})):
            content = data.get("frames", {}).get(table, ("", ""))[1]
            yield _receipt(flow, record, location, table, output=table, file=value, content=content)
        else:
            yield _receipt(flow, record, location, table, match=(column, value))


def _duckdb_tables(
    flow: FlowSpec, open_at: Callable[[Location], Destination]
) -> Iterator[tuple[str, DuckDBDestination]]:
    """The tables that the flow writes file by file, in DuckDB files that exist."""
    for name, step in flow.outputs.items():
        if isinstance(step, WriteTable) and flow.places.rows_by_file:
            database, path = open_at(flow.locations[name]), flow.destinations[name].address.path
            if isinstance(database, DuckDBDestination) and path and path.exists():
                yield name, database


def _add_unrecorded_rows(
    flow: FlowSpec, records: dict[str, Record], open_at: Callable[[Location], Destination]
) -> None:
    """Add to `records` the rows whose events were deleted, going by `source_flow` and `source_file`."""
    for name, database in _duckdb_tables(flow, open_at):
        location = flow.locations[name]
        for file in database.files_without_receipts(name, flow.id):
            key = file if flow.places.per_file else ""
            record = records.get(key) or Record(
                key=key, outcome="done", at=0, source=flow.source_id, written_at=1, kept="unseen"
            )
            if not any(
                one.location == location and one.file and one.name.lower() == name.lower()
                for one in record.outputs
            ):
                receipt = _receipt(flow, record, location, name, output=name, file=file)
                records[key] = replace(record, outputs=(*record.outputs, receipt))


def _with_row_counts(records: list[Record], open_at: Callable[[Location], Destination]) -> list[Record]:
    """Store the receipts for rows in DuckDB, and give the records with the number of rows in each."""
    by_database = defaultdict(list)
    for receipt in (one for record in records for one in record.outputs if not one.is_file):
        by_database[receipt.location].append(receipt)
    counted: dict[object, int] = {}
    for location, receipts in by_database.items():
        if isinstance(database := open_at(location), DuckDBDestination):
            counted |= database.add_receipts(receipts)
    return [
        replace(record, outputs=tuple(replace(one, rows=counted.get(one.slot, 0)) for one in record.outputs))
        for record in records
    ]


def _use_value(flow: FlowSpec, name: str, value: str) -> str:
    """A dependency's value in today's form.

    Release 0.1 computed a collected folder's value differently. If the folder is unchanged, it gets today's
    value, so that no file runs again.
    """
    steps = [step for step in flow.steps if isinstance(step, Collect) and name == f"folder:{step.root}"]
    old, new = [], []
    for step in steps:
        root = Address.resolve(step.root or "", flow.places.base).path
        files = {}
        with suppress(OSError):
            listed = (
                file
                for page in LocalSource(root or Path()).list(recursive=step.recursive)
                for file in page.files
            )
            files = {file.key: file for file in listed if is_watched(base_name(file.key), step.extensions)}
        signatures = sorted((key, tuple(map(int, file.revision.split(":")))) for key, file in files.items())
        latest = max((signature[2] for _, signature in signatures), default=0)
        old.append(repr((len(files), int(short_hash(repr(signatures))[:12], 16), latest)))
        new.append(revision_of_all(files))
    return short_hash(*new) if steps and short_hash(*old) == value else value
