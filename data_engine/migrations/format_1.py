"""Importing what release 0.1 stored: records in Dagster's events, and `owners/` and `runs/` in `.state/`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.destinations.shared.output_table import OutputTable
from data_engine.errors import MissingError
from data_engine.migrations.format_2 import output_of
from data_engine.model.address import Address
from data_engine.model.files import FileVersion, base_name, is_watched, revision_of_all
from data_engine.model.receipts import PARQUET, SOURCE_FILE, SOURCE_FLOW, Output, Receipt, as_valid_text
from data_engine.model.seams import Change, Destination
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, Collect, StoredCall, WriteParquet
from data_engine.sources.local import LocalSource
from data_engine.storage.duckdb.table import DuckDBTable
from data_engine.storage.fingerprints import digest_of, signature_of
from data_engine.storage.names import located, portable, short_hash
from data_engine.storage.sql_table import BOOKKEEPING, quote, split_name

Data = Mapping[str, Any]
Open = Callable[[Output], Destination]

_UNCHANGED = ("key", "outcome", "at", "reason", "version", "inputs", "made_by", "written_at", "attempts")
_OF_THE_NEW_NAME = ("key", "outcome", "at", "revision", "size", "modified", "renamed_from")
_IN_A_RECEIPT = ("key", "source", "digest", "size", "modified", "version")


def import_records(flow: FlowSpec, events: Iterable[Data], open_at: Open) -> list[Data]:
    """The flow's records in format 2. Its rows in DuckDB are given receipts."""
    newest = stored_records(flow, events)
    records = {key: _converted(flow, data) for key, data in newest.items() if data["outcome"] != "removed"}
    for key, record in list(records.items()):
        if record["outcome"] == "held" and (old := records.pop(record["renamed_from"], None)):
            records[key] = old | {name: record[name] for name in _OF_THE_NEW_NAME}
    _add_unrecorded_rows(flow, records, open_at)
    _store_receipts([one for record in records.values() for one in record["outputs"]], open_at)
    return list(records.values())


def stored_records(flow: FlowSpec, events: Iterable[Data]) -> dict[str, Data]:
    """By key, the newest record that release 0.1 left of the flow."""
    # An owner's copy of a record names only some of its outputs, so an event of the same moment wins.
    owned = (entry["record"] for _, entry in _owner_entries(flow.home, flow.id))
    stored = [*owned, *_logged_records(flow), *(data for data in events if data["format"] == 1)]
    return {data["key"]: data for data in sorted(stored, key=lambda data: data["at"])}


def flows_sharing_outputs(flow: FlowSpec, open_at: Open) -> set[str]:
    """The ids under which release 0.1 wrote rows to this flow's tables, or files to its mirror."""
    rows = (one for output in _duckdb_tables(flow) for one in _rows_without_receipts(output, open_at))
    found = {other for other, _ in rows if other != flow.id}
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


def _converted(flow: FlowSpec, data: Data) -> dict[str, Any]:
    size, modified, changed = data.get("signature", (0, 0, 0))
    has_source, has_file = flow.places.source is not None, flow.places.unit_has_file
    record = {name: data[name] for name in _UNCHANGED if name in data}
    record |= {
        "source": flow.source_id,
        "revision": f"{size}:{modified}:{changed}" if has_source else "none",
        "digest": data.get("digest", "") if has_source else "none",
        "size": size if has_file else 0,
        "modified": modified // 10**9 + modified % 10**9 * 1e-9 if has_file else 0,
        "uses": {name: _use_value(flow, name, value) for name, value in data.get("uses", {}).items()},
        "failure": "busy" if data.get("transient") else "error",
        "renamed_from": data.get("renamed_from") or "",
        "kept": "unseen" if data.get("written_at") and flow.trigger.on_delete != "remove" else "",
        "unrepeatable": "sql" if data.get("own_sql") else "",
    }
    receipts = [*_file_receipts(flow, record, data), *_row_receipts(flow, record, data)]
    declared = {receipt["name"] for receipt in receipts if receipt["location"] == (PARQUET, flow.mirror_id)}
    own, shared = (
        [name for name in data.get(kind, ()) if name not in declared] for kind in ("outputs", "shared")
    )
    path, digest = data.get("frames", {}).get(MAIN, ("", ""))
    by_hand = None
    if path in (*own, *shared):
        by_hand = _receipt(flow, record, (PARQUET, flow.mirror_id), path, content=digest)
    return record | {
        "outputs": receipts,
        "mirror": flow.mirror_id,
        "own_files": own,
        "shared_files": shared,
        "unannounced_files": data.get("by_hand", ()),
        "own_frame": by_hand,
    }


def _receipt(
    flow: FlowSpec, record: Data, location: tuple[str, str], name: str, **details: Any
) -> dict[str, Any]:
    seen = {name: record[name] for name in _IN_A_RECEIPT if name in record}
    return {"location": location, "name": name, "flow": flow.id, **seen, **details}


def _file_receipts(flow: FlowSpec, record: Data, data: Data) -> Iterator[Data]:
    """Receipts for a record's declared Parquet files and stored steps."""
    key, steps = record["key"], flow.workspace.root / ".state" / "flows" / flow.short_name / "steps"
    for output, (path, digest) in data.get("frames", {}).items():
        step = flow.outputs.get(output)
        if isinstance(step, StoredCall):
            name = short_hash(output) + (f"/{key}.parquet" if key else ".parquet")
            if signature := signature_of(steps / name):
                location = PARQUET, portable(steps, flow.home)
                yield _receipt(flow, record, location, name, output=output, content=repr(signature[:2]))
        elif path and flow.places.mirror:
            # Release 0.1 did not note whether a flow with no declared output wrote this file by hand.
            written = [*data.get("outputs", ()), *data.get("shared", ())]
            is_implicit = not flow.writes and written == [flow.file_in_mirror(MAIN, key)]
            if isinstance(step, WriteParquet) or output or is_implicit:
                details = {"output": output, "content": digest, "checksum": digest}
                yield _receipt(flow, record, (PARQUET, flow.mirror_id), path, **details)


def _row_receipts(flow: FlowSpec, record: Data, data: Data) -> Iterator[Data]:
    """Receipts for a record's rows from `write_table` and `replace_rows_by_file`."""
    for database, table, column, value in data.get("rows", ()):
        location = "duckdb", portable(located(database, flow.workspace.root), flow.home)
        if column == "" or (column == SOURCE_FILE and table in data.get("frames", {})):
            content = data.get("frames", {}).get(table, ("", ""))[1]
            yield _receipt(flow, record, location, table, output=table, file=value, content=content)
        else:
            yield _receipt(flow, record, location, table, match=(column, value))


def _duckdb_tables(flow: FlowSpec) -> Iterator[Output]:
    """The tables that the flow writes file by file, in DuckDB files that exist."""
    for name, (kind, address) in flow.destinations.items():
        if kind == "duckdb" and flow.places.rows_by_file and address.path and address.path.exists():
            yield flow.targets[name]


def _rows_without_receipts(output: Output, open_at: Open) -> list[tuple[str, str]]:
    """The flow and the file of the rows in a table that have no receipt, as release 0.1 left them."""
    database = open_at(output)
    assert isinstance(database, DuckDBDestination)
    with database.session(write=False) as session:
        table = DuckDBTable(session, *split_name(output.table))
        if not (table.find(SOURCE_FILE) and table.find(SOURCE_FLOW)):
            return []
        owners = session.run(f"SELECT DISTINCT {SOURCE_FLOW}, {SOURCE_FILE} FROM {table.sql}")
        receipts = OutputTable(table, output).recorded().values()
    known = {(one.of.flow, as_valid_text(one.file)) for one in receipts}
    return [(flow, file) for flow, file in owners if flow and file and (flow, file) not in known]


def _add_unrecorded_rows(flow: FlowSpec, records: dict[str, dict[str, Any]], open_at: Open) -> None:
    """Add to `records` the rows whose events were deleted, going by `source_flow` and `source_file`."""
    unknown = {"outcome": "done", "at": 0, "source": flow.source_id, "written_at": 1, "kept": "unseen"}
    for output in _duckdb_tables(flow):
        for file in (file for flow_id, file in _rows_without_receipts(output, open_at) if flow_id == flow.id):
            key = file if flow.places.per_file else ""
            record = records.setdefault(key, {**unknown, "key": key, "outputs": []})
            if not any(one.get("file") and output_of(one) == output for one in record["outputs"]):
                record["outputs"].append(
                    _receipt(flow, record, output.location, output.table, output=output.table, file=file)
                )


def _store_receipts(receipts: list[dict[str, Any]], open_at: Open) -> None:
    """Give the rows in DuckDB their receipts, and put the number of rows in each of `receipts`."""
    by_table = defaultdict(list)
    for receipt in (one for one in receipts if one["location"][0] == "duckdb"):
        by_table[output_of(receipt)].append(receipt)
    for output, some in by_table.items():
        database = open_at(output)
        assert isinstance(database, DuckDBDestination)
        with suppress(MissingError):
            with database.session(write=False) as session:
                table = DuckDBTable(session, *split_name(output.table)).require()
                counted = f"SELECT {SOURCE_FLOW}, {SOURCE_FILE}, count(*) FROM {table.sql} GROUP BY 1, 2"
                rows = session.run(counted) if table.find(SOURCE_FLOW) else []
                counts = {(flow, file): count for flow, file, count in rows}
                [(total,)] = session.run(f"SELECT count(*) FROM {table.sql}")
                taken = OutputTable(table, output).recorded()
            for one in some:
                one["rows"] = counts.get((one["flow"], one["file"]), 0) if one.get("file") else total
            new = [one for one in map(Receipt.from_json, some) if one.table_slot not in taken]
            database.apply(output, Change(receipts=new))
            with database.session(write=True) as session:
                session.run(f"DROP TABLE IF EXISTS {quote(session.catalog, BOOKKEEPING, 'file_owners')}")


def _use_value(flow: FlowSpec, name: str, value: str) -> str:
    """A dependency's value in today's form.

    Release 0.1 computed a collected folder's value differently. If the folder is unchanged, it gets today's
    value, so that no file runs again.
    """
    steps = [step for step in flow.steps if isinstance(step, Collect) and name == f"folder:{step.root}"]
    old, new = [], []
    for step in steps:
        root = Address.resolve(step.root or "", flow.places.base).path
        files: dict[str, FileVersion] = {}
        with suppress(OSError):
            for page in LocalSource(root or Path()).list(recursive=step.recursive):
                files |= {
                    one.key: one for one in page.files if is_watched(base_name(one.key), step.extensions)
                }
        signatures = sorted((key, tuple(map(int, file.revision.split(":")))) for key, file in files.items())
        latest = max((signature[2] for _, signature in signatures), default=0)
        old.append(repr((len(files), int(short_hash(repr(signatures))[:12], 16), latest)))
        new.append(revision_of_all(files))
    return short_hash(*new) if steps and short_hash(*old) == value else value
