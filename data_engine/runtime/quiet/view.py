"""Which of a flow's files a look or a run must see. Files come into view, and never leave it."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping

import polars as pl

from data_engine.ledger.ledger import Ledger
from data_engine.model.facts import File
from data_engine.model.spec import FlowSpec
from data_engine.planning.choose import Choice
from data_engine.runtime.quiet.left_out import FilesInView, LeftOut
from data_engine.runtime.quiet.roster import Roster, ties_of_facts, ties_of_key


class View:
    """In view are the files that are not quiet or have changed, those that are asked for, the quiet ones that
    are tied to any of these, and a few witnesses, which vote on columns for all that are left out."""

    def __init__(
        self, flow: FlowSpec, ledger: Ledger, roster: Roster, choose: Callable[[Mapping[str, File]], Choice]
    ) -> None:
        self._flow, self._ledger, self._roster, self._choose = flow, ledger, roster, choose
        self._lock, self._sequence = threading.RLock(), roster.since
        self._files: dict[str, File] = {}
        self._changed: set[str] = set()
        """The files that have changed since the roster was made. This and `_files` go by id."""
        self._keys: set[str] = set()
        self._ties: set[int] = set()
        self._in_view, self._witnesses = roster.rows.clear(), roster.first_witnesses
        self._last: FilesInView | None = None

    def files(self, also: Collection[str] = ()) -> FilesInView:
        """The files in view as the ledger has them now, after bringing in the keys in `also`."""
        with self._lock:
            if self._last is not None and self._ledger.sequence(self._flow.id) == self._sequence:
                return self.with_keys(also)
            changes = self._ledger.changes(self._flow.id, self._sequence, self._files)
            for file_id in changes.dropped:
                del self._files[file_id]
            self._sequence = changes.sequence
            self._changed |= {*changes.dropped, *(file.id for file in changes.files)}
            if not self._changed.isdisjoint(self._witnesses["id"]):
                self._witnesses = self._roster.witnesses(self._changed)
            return self._bring_in([*also, *self._roster.others, *self._witnesses["key"]], changes.files)

    def with_keys(self, keys: Iterable[str]) -> FilesInView:
        """The same files as last time, and these. Nothing that has been saved since is added."""
        with self._lock:
            assert self._last is not None
            new = [key for key in keys if key not in self._keys]
            return self._bring_in(new) if new else self._last

    def see_all(self) -> FilesInView:
        with self._lock:
            self._files = {file.id: file for file in self._ledger.files(self._flow.id).values()}
            self._in_view = self._roster.rows
            self._keys |= {*self._in_view["key"], *(file.key for file in self._files.values())}
            return self._bring_in([])

    def _bring_in(self, keys: Iterable[str], files: Collection[File] = ()) -> FilesInView:
        wanted = set(keys) - self._keys
        while wanted or files:
            files = [*files, *self._ledger.files_named(self._flow.id, wanted)]
            self._files |= {file.id: file for file in files}
            new_keys = {*wanted, *(file.key for file in files)} - self._keys
            self._keys |= new_keys
            wanted, files = self._tied_to(new_keys, files) - self._keys, []
        by_key = {file.key: file for file in self._files.values()}
        left_out = LeftOut(self._roster, self._in_view, frozenset(self._keys), self._votes())
        self._last = FilesInView(by_key, left_out)
        return self._last if self._witnesses_hold(self._last) else self.see_all()

    def _tied_to(self, keys: Collection[str], files: Collection[File]) -> set[str]:
        if self._in_view.height == self._roster.rows.height:
            return set()
        ties = {one for key in keys for one in ties_of_key(self._flow, key)}
        ties = {*ties, *(one for file in files for one in ties_of_facts(file))} - self._ties
        if not ties:
            return set()
        self._ties |= ties
        tied = self._roster.tied_to(ties)
        self._in_view = pl.concat([self._in_view, tied]).unique("key")
        return set(tied["key"])

    def _votes(self) -> dict[str, int]:
        in_view = dict(self._in_view["shape"].value_counts().iter_rows())
        speakers = dict(self._witnesses.select("shape", "key").iter_rows())
        votes = {key: self._roster.shapes[shape] - in_view.get(shape, 0) for shape, key in speakers.items()}
        return {key: count for key, count in votes.items() if count}

    def _witnesses_hold(self, files: FilesInView) -> bool:
        """If a witness no longer counts as it did, the files that it speaks for may not either."""
        speakers = files.left_out.stands_for
        if not speakers:
            return True
        choice = self._choose(files)
        is_cast = any(key in speakers for key, _ in choice.casts)
        return not is_cast and all(key in choice.counting for key in speakers)
