"""Turning the records of format 2, one JSON object for each unit, into facts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from data_engine.model.facts import Decision, File, HandFile, Result, Setback, Success, Told, Version
from data_engine.model.facts_json import columns_from_json
from data_engine.model.receipts import PARQUET, Location, Output, stored_path
from data_engine.planning.archiving import free_name
from data_engine.storage.names import short_hash

Data = Mapping[str, Any]

UNSEEN = "unseen"
"""In `File.on_delete`: release 0.1 kept deleted files' outputs, and did not note which were gone."""
_CONFLICTS = ("table:", "table_rows:", "foreign_file:", "earlier:")
"""The dependencies by which a failed file waited for others. What counts is now worked out afresh."""


def files_from(records: Sequence[Data]) -> Iterator[tuple[File, dict[Result, Data]]]:
    """Each file, with the receipt that each of its results comes from."""
    taken = {data["key"] for data in records}
    for data in (data for data in records if data["outcome"] != "gone"):
        aside = defaultdict(list)
        for receipt in data.get("set_aside", ()):
            aside[receipt.get("digest", "")].append(receipt)
        if data["outcome"] != "removed":
            yield _file(data, data.get("outputs", ()))
            yield from ((member, {}) for member in _members(data) if member.key not in taken)
        else:
            own = aside.pop(data.get("digest", ""), [])
            yield _file(data, aside.popitem()[1] if aside and not own else own)
        for receipts in aside.values() if data["key"] else ():  # These are of an earlier file with this name.
            taken.add(key := free_name(data["key"], taken.__contains__))
            yield _file(removed_record(key), receipts)


def removed_record(key: str) -> Data:
    """The record of a file of which only set-aside copies are left."""
    return {"key": key, "outcome": "removed", "at": 1, "written_at": 1}


def written_receipts(data: Data) -> list[Data]:
    """A record's receipts for what is in a destination."""
    return [one for one in (*data.get("outputs", ()), *data.get("leftovers", ())) if not is_in_state(one)]


def outputs_in(records: Sequence[Data]) -> dict[str, list[tuple[str, str, str]]]:
    """The notes of where the flow has written."""
    found: dict[str, dict[Output, None]] = {"outputs": {}, "helper_tables": {}}
    for data in records:
        for receipt in written_receipts(data):
            found["helper_tables" if receipt.get("match") else "outputs"][output_of(receipt)] = None
    return {name: [output.stored for output in outputs] for name, outputs in found.items()}


def output_of(receipt: Data) -> Output:
    location = Location(*receipt["location"])
    return Output(location, "" if location.kind == PARQUET else receipt["name"])


def is_in_state(receipt: Data) -> bool:
    """Whether the receipt is of a stored step or of rejects."""
    return "/.state/flows/" in f"/{receipt['location'][1]}"


def told_of(file: File, data: Data) -> Told:
    """What Dagster had been told of a record, in today's terms."""
    state: str = {"held": "done", "interrupted": "done"}.get(data["outcome"]) or data["outcome"]
    if state == "done" and (file.gone_at or file.archived):
        state = "orphaned" if file.gone_at else "archived"
    return Told(file.id, state, file.counted, short_hash(data.get("reason", "")) if state == "failed" else "")


def _members(data: Data) -> Iterator[File]:
    for name, (revision, digest, size, time) in data.get("members", {}).items():
        version = Version(digest=digest, size=size, time=time)
        yield File(key=name, source=data.get("source", ""), revision=revision, modified=time, version=version)


def _file(data: Data, receipts: Sequence[Data]) -> tuple[File, dict[Result, Data]]:
    outcome, kept, at = data["outcome"], data.get("kept", ""), data["at"]
    seen = data if data.get("digest") or not receipts else receipts[0]
    version = Version(
        digest=seen.get("digest", ""), size=seen.get("size", 0), time=seen.get("modified", 0), seen_at=at
    )
    is_gone, mirror = outcome == "removed" or kept in ("by_policy", "restored"), data.get("mirror", "")
    file = File(
        key=data["key"],
        source=seen.get("source", ""),
        revision=version.digest if data.get("members") else data.get("revision", ""),
        modified=version.time,
        version=version,
        setbacks=tuple(_setbacks(data)),
        written=tuple(_hand_files(data, mirror)),
        decisions=(Decision(kind="restore", at=at or 1),) if kept == "restored" else (),
        gone_at=(at or 1) if is_gone else 0,
        on_delete={"by_policy": "keep", "unseen": UNSEEN}.get(kept, "set_aside" if is_gone else ""),
        inbox_name=data.get("inbox_name", ""),
        archived=data.get("archived", False),
        journal=data.get("journal", ""),
    )
    if not data.get("written_at"):
        return file, {}
    results = {_result(one): one for one in receipts}
    for one in data.get("leftovers", ()):
        if one.get("match") and outcome != "removed":
            results[replace(_result(one), is_carried=True)] = one
    if by_hand := data.get("own_frame"):
        path = stored_path(by_hand["location"][1], by_hand["name"])
        results[replace(_result(by_hand), path=path)] = by_hand
    # The record of a failure describes that attempt. Only its receipts describe the last success.
    has_succeeded = outcome in ("done", "held", "removed") and data.get("digest")
    made = data if has_succeeded else next(iter(results.values()), {})
    is_of_this_version = made.get("digest", "") == version.digest
    success = Success(
        at=data["written_at"],
        key=data.get("renamed_from", file.key) if outcome == "held" else file.key,
        version=version.id if is_of_this_version else "",
        digest=made.get("digest", ""),
        size=made.get("size", 0),
        time=made.get("modified", 0),
        sinks_done=0 if is_of_this_version else -1,
        code=made.get("version", ""),
        uses=_uses(data) if made is data else {},
        members={name: member[1] for name, member in data.get("members", {}).items()},
        results=tuple(results),
        made_by=tuple(data.get("made_by", ())),
        left_out=data.get("left_out", {}),
        own_sql=data.get("unrepeatable") == "sql",
        is_whole=bool(at) and made is data and not data.get("wiped"),
    )
    version = replace(version, sinks="done") if is_of_this_version else version
    counted = "" if outcome == "removed" else success.id
    return replace(file, version=version, successes=(success,), counted=counted), results


def _result(receipt: Data) -> Result:
    match = tuple(receipt.get("match", ()))
    return Result(
        output="" if match else receipt.get("output", ""),
        content=receipt.get("content", ""),
        rows=receipt.get("rows", 0),
        columns=columns_from_json(receipt.get("columns", ())),
        table=output_of(receipt).stored if match else (),
        match=match,
    )


def _setbacks(data: Data) -> Iterator[Setback]:
    common = {"reason": data.get("reason", ""), "at": data["at"], "inputs": data.get("inputs", {})}
    if data["outcome"] == "interrupted":
        yield Setback(stage="launch", kind="forced", **common)
    elif data["outcome"] == "failed" and not data.get("kept", "").startswith(("by_policy", "restored")):
        waited = any(name.startswith(_CONFLICTS) for name in data.get("uses", ()))
        code = "another" if waited else data.get("version", "")
        yield Setback(
            stage="steps",
            kind=data.get("failure") or "error",
            tries=data.get("attempts", 1),
            code=code,
            uses=_uses(data),
            **common,
        )


def _uses(data: Data) -> dict[str, str]:
    return {name: value for name, value in data.get("uses", {}).items() if not name.startswith(_CONFLICTS)}


def _hand_files(data: Data, mirror: str) -> Iterator[HandFile]:
    key = data.get("renamed_from", data["key"]) if data["outcome"] == "held" else data["key"]
    yield from (HandFile(stored_path(mirror, name), "own", key) for name in data.get("own_files", ()))
    yield from (HandFile(path, "own", key, is_current=False) for path in data.get("stale_files", ()))
    for name in data.get("shared_files", ()):
        is_unannounced = name in data.get("unannounced_files", ())
        yield HandFile(stored_path(mirror, name), "unannounced" if is_unannounced else "shared", key)
