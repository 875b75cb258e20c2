"""`export`: a flow's outputs at one time, with the originals, and a manifest that connects them."""

import json
import tempfile
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_engine.errors import DataEngineError, FlowValidationError
from data_engine.model.facts import Result, Success
from data_engine.model.files import base_name
from data_engine.model.steps import MAIN, WriteExcel
from data_engine.planning.archiving import free_name
from data_engine.planning.choose import mirror_files
from data_engine.runtime.history.earlier import Moment, When, as_text, time_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import prepare_facts
from data_engine.storage.fingerprints import digest_of

_MOST_CHANGES_TRIED = 50
"""How many changes of a loaded flow are gone back through, to find the rows that a run had read."""


def export(opened: OpenFlow, to: Path, as_of: When | None = None) -> dict[str, Any]:
    """Fill a new folder, whole or not at all. Gives the manifest."""
    if to.exists() and (to.is_file() or any(to.iterdir())):
        raise FlowValidationError(
            f"{to} is not an empty folder. Name a new one, so that nothing is overwritten."
        )
    moment = Moment(opened, time_of(as_of, opened.flow))
    to.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=to.parent, prefix=".export-") as scratch:
        (root := Path(scratch, "export")).mkdir()
        manifest = _Export(opened, moment, root, root / "outputs", Path(scratch)).write()
        (root / "manifest.json").write_text(json.dumps(manifest, indent=2), encoding="utf-8")
        if to.exists():
            to.rmdir()
        root.rename(to)
    return manifest


class _Export:
    def __init__(self, opened: OpenFlow, moment: Moment, root: Path, outputs: Path, scratch: Path) -> None:
        self._opened, self._moment, self._flow = opened, moment, moment.opened.flow
        self._root, self._outputs, self._scratch = root, outputs, scratch
        self._originals = opened.ledger.past.originals(opened.id)
        self._loads: dict[tuple[str, str], dict[str, Any]] = {}

    def write(self) -> dict[str, Any]:
        flow = self._flow
        # A mirror's files keep their paths, so tables are given theirs last.
        names = sorted(flow.writes or [MAIN], key=self._is_table)
        with self._opened.noting_losses():
            outputs = [one for name in names for one in self._files_of(name)]
        return {
            "flow": flow.id,
            "as_of": as_text(self._moment.at or time.time()),
            "digests": "The first 32 hexadecimal digits of SHA-256.",
            "outputs": outputs,
            "loads": list(self._loads.values()),
        }

    def _files_of(self, name: str) -> Iterator[dict[str, Any]]:
        """A table becomes one Parquet file. The files of a mirror keep their paths."""
        flow, loaded = self._flow, self._moment.output(name)
        results = {
            key: self._described(key, loaded.shown[key].success, one) for key, one in loaded.results.items()
        }
        if self._is_table(name):
            if results:
                free = free_name(f"{name}.parquet", lambda one: (self._outputs / one).exists())
                self._moment.rows(name, self._scratch).sink_parquet(path := self._made(self._outputs / free))
                yield self._entry(name, path, list(results.values()))
            return
        for key, shown in loaded.shown.items():
            files = {flow.file_in_mirror(name, key): loaded.results[key]} if key in results else {}
            if isinstance(flow.writes.get(name), WriteExcel):
                files = mirror_files(flow, shown.success, name, key)
            for relative, result in files.items():
                path = self._made(self._outputs / relative)
                if result.ending:
                    path.write_bytes(self._opened.store.frame(result.stored).item())
                else:
                    self._opened.store.copy(result.stored, path)
                yield self._entry(
                    name, path, [results.get(key) or self._described(key, shown.success, result)]
                )

    def _is_table(self, name: str) -> bool:
        return name in self._flow.targets and not self._flow.targets[name].is_folder

    def _entry(self, name: str, path: Path, results: list[dict[str, Any]]) -> dict[str, Any]:
        return {"output": name or self._flow.short_name, **self._file(path), "results": results}

    def _described(self, key: str, success: Success, result: Result) -> dict[str, Any]:
        name = self._flow.places.file_name(key)
        sources = {name: success.digest} if name else success.members
        loads = (one.removeprefix("load:") for one in success.uses if one.startswith("load:"))
        return {
            "digest": Path(result.stored).stem,
            "rows": result.rows,
            "code": success.code,
            "made": as_text(success.at),
            "sources": [self._source(*one) for one in sources.items()],
            "loads": [self._load(target, success) for target in loads],
        }

    def _source(self, name: str, digest: str) -> dict[str, Any]:
        described = {"file": name, "digest": digest, "original": None}
        if digest in self._originals:
            path = self._made(self._root / "originals" / digest / base_name(name))
            described["original"] = self._file(self._opened.store.copy(self._originals[digest], path))["path"]
        return described

    def _load(self, target: str, success: Success) -> str:
        """Export the flow that was loaded, as it was when it was read. Gives the id of that in `loads`."""
        digest = success.uses[f"load:{target}"].partition(" ")[0]
        if (target, digest) not in self._loads:
            self._loads[target, digest] = {"id": digest, "load": target, "kept": False}
            if found := self._upstream_as_read(target, digest, success.at):
                outputs = self._root / "loads" / digest
                manifest = _Export(*found, self._root, outputs, self._scratch).write()
                self._loads[target, digest] |= {"kept": True, **manifest}
        return digest

    def _upstream_as_read(self, target: str, digest: str, before: float) -> tuple[OpenFlow, Moment] | None:
        with suppress(DataEngineError):
            link = self._opened.catalog.link(self._opened.flow, target)
            prepare_facts(upstream := self._opened.other(link.flow))
            changes = upstream.ledger.past.changes(upstream.id)
            for at in reversed([*changes[: bisect_right(changes, before)][-_MOST_CHANGES_TRIED:], before]):
                if (moment := Moment(upstream, at)).output(link.output).digest.startswith(digest):
                    return upstream, moment
        return None

    def _made(self, path: Path) -> Path:
        if not path.resolve().is_relative_to(self._root.resolve()):
            raise DataEngineError(f"{path.name} has a name that leads out of the export's folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _file(self, path: Path) -> dict[str, str]:
        return {"path": path.relative_to(self._root).as_posix(), "digest": digest_of(path)}
