"""What one attempt depends on besides its file. The file runs again when any of it changes."""

import glob
import os
import time
from pathlib import Path

from data_engine.model.address import Address
from data_engine.model.facts import File
from data_engine.runtime.running.fetching import Fetched
from data_engine.runtime.running.state import RunState
from data_engine.storage.fingerprints import signature_of
from data_engine.storage.names import located

_CLOCK_LAG = 0.01
"""Seconds by which the time that a file system gives a file may be behind the clock."""


class Uses:
    def __init__(self, run: RunState, file: File, fetched: Fetched) -> None:
        self._run, self._fetched, self._started = run, fetched, time.time()
        last = file.setback("steps") or file.latest
        self._last_time = last.uses if last else {}
        self.values: dict[str, str] = {}
        """By a name of the form `kind:subject`, the value that the attempt saw."""
        self.lookups_read: list[str] = []
        """The name of a lookup for each time that one was read."""
        for written in run.flow.declared_dependencies:
            if path := Address.resolve(written, run.flow.places.base).path:
                self.note("lookup", run.opened.stored(path))
        self._declared = dict(self.values)

    def known_to_every_step(self) -> dict[str, str]:
        """The lookups that any step may use without reading them: those declared or kept in memory."""
        in_memory = list(self._run.flow.origin.lookups.in_memory.items())
        return self._declared | {
            f"lookup:{self._run.opened.stored(path)}": value for path, value in in_memory
        }

    def note(self, kind: str, subject: str) -> None:
        """Call this before reading the thing, so that an edit in between is noticed."""
        if self._run.flow.origin.workspace and (name := f"{kind}:{subject}") not in self.values:
            self.values[name] = self._run.dependencies.value(name)

    def forget_if_changed(self, kind: str, subject: str) -> None:
        """What the steps change themselves is no dependency."""
        name = f"{kind}:{subject}"
        if name in self.values and self._run.dependencies.value(name) != self.values[name]:
            del self.values[name]

    def note_lookup(self, path: Path) -> None:
        """Note a file that a step reads, unless it is the unit's own source or one of the flow's outputs."""
        real = Path(os.path.normpath(path))
        is_source = real in self._fetched.collected or real in self._fetched.paths.values()
        if is_source or self._is_the_flows_own(real):
            return
        name, about = self._run.opened.stored(real), signature_of(real)
        # A file that changed during this attempt may have been saved by a person just then. If that also
        # happened in the previous attempt, the steps write the file themselves, and it is no lookup.
        if about and self._started - _CLOCK_LAG <= max(about[1:]) / 1e9 <= time.time():
            self.note("fresh", name)
            if f"fresh:{name}" in self._last_time:
                return
        self.note("lookup", name)
        self.lookups_read.append(f"lookup:{name}")
        if (lookups := self._run.flow.origin.lookups).remembers:
            lookups.remember(real)

    def finish(self) -> None:
        """Add what the flow's code holds in memory, and drop what the steps themselves keep changing."""
        run, values = self._run, self.values
        in_memory = run.flow.origin.lookups.in_memory
        for name in [use.removeprefix("fresh:") for use in values if use.startswith("fresh:")]:
            path = located(name, run.flow.home)
            if signature_of(path) is None:  # Such as a file that they unpacked.
                del values[f"fresh:{name}"]
                values.pop(f"lookup:{name}", None)
                in_memory.pop(path, None)
        values.update(self.known_to_every_step())
        # If a collected folder changes during two attempts in a row, each file's run would make every file
        # due.
        for name, value in list(values.items()) if run.flow.places.per_file else ():
            kind, _, folder = name.partition(":")
            if kind == "folder" and run.dependencies.value(name) != value:
                self.note("filled", folder)
                if f"filled:{folder}" in self._last_time:
                    del values[name]

    def changed_setting(self) -> str | None:
        """A config, template or lookup that has changed since the steps used it, making the unit due."""
        for name, value in self.values.items() if self._run.flow.trigger.starts_itself else ():
            is_setting = name.startswith(("config", "template", "lookup", "layouts"))
            if is_setting and self._run.dependencies.value(name) != value:
                return name.replace(":", " ", 1).strip()
        return None

    def times_unsettled(self) -> int:
        """How many attempts in a row, this one included, have had a setting change under them."""
        if not self.changed_setting():
            return 0
        earlier = (int(name.partition(":")[2]) for name in self._last_time if name.startswith("unsettled:"))
        self.note("unsettled", str(times := max(earlier, default=0) + 1))
        return times

    def _is_the_flows_own(self, path: Path) -> bool:
        run, mirror = self._run, self._run.flow.places.local_mirror
        tables = (at.path for kind, at in run.flow.destinations.values() if kind == "delta" and at.path)
        if any(path.is_relative_to(folder) for folder in (run.scratch, run.opened.state, *tables)):
            return True
        if not (mirror and path.is_relative_to(mirror)):
            return False
        if path.is_dir() or (glob.has_magic(str(path)) and not path.exists()):
            return True
        stored = run.opened.stored(path)
        run.saver.unlock()  # The unit that wrote it may have only just finished.
        is_written = any(one.path == stored for file in run.opened.files().values() for one in file.written)
        return is_written or any(one.flow == run.flow.id for one in run.opened.ledger.paths.owners([stored]))
