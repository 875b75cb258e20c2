"""What is known of the quiet files that a view leaves out, and how to check that they are still there."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field

import polars as pl

from data_engine.model.facts import File
from data_engine.model.files import FileVersion
from data_engine.model.receipts import Tally
from data_engine.runtime.quiet.roster import Roster


@dataclass(frozen=True)
class LeftOut:
    """The files of a roster, less those in view."""

    roster: Roster
    in_view: pl.DataFrame
    """The roster's rows that are not left out."""
    keys: Set[str] = frozenset()
    """Each key that is in view, whether or not the ledger or the roster has it."""
    stands_for: Mapping[str, int] = field(default_factory=dict)
    """By the key of a witness, how many of the files that are left out have its shape."""

    def __len__(self) -> int:
        return self.roster.rows.height - self.in_view.height

    def __contains__(self, key: str) -> bool:
        is_text = key == key.encode(errors="replace").decode()
        return bool(self) and is_text and key not in self.keys and key in self.roster.rows["key"]

    @property
    def rows(self) -> pl.DataFrame:
        return self.roster.rows.filter(self._is_left_out)

    @property
    def _is_left_out(self) -> pl.Expr:
        return ~pl.col("key").is_in(self.in_view["key"].to_list())

    def total(self, column: str) -> int:
        return self.roster.totals[column] - int(self.in_view[column].sum()) if self else 0

    def tally(self, output: str) -> Tally:
        return Tally(len(self), self.total(f"rows {output}"), self.total(f"written {output}"))

    def in_mirror(self, outputs: Iterable[str]) -> set[int]:
        """The hash of the name and signature of each Parquet file."""
        found: set[int] = set()
        for columns in ((f"path {name}", f"signature {name}") for name in outputs):
            found.update(self.roster.hashes(*columns).to_list())
            found.difference_update(map(hash, self.in_view.select(columns).iter_rows()))
        return found

    def latest(self, count: int) -> dict[str, float]:
        """The keys that changed last, with their times."""
        if not self:
            return {}
        times = self.roster.rows.select("key", "changed_at").filter(self._is_left_out)
        return dict(times.top_k(count, by=["changed_at", "key"], reverse=[False, True]).iter_rows())


NONE_LEFT_OUT = LeftOut(Roster(rows=pl.DataFrame({"key": []})), pl.DataFrame({"key": []}))


class FilesInView(dict[str, File]):
    """By key. It never changes."""

    def __init__(self, files: Mapping[str, File], left_out: LeftOut) -> None:
        super().__init__(files)
        self.left_out = left_out


def left_out_of(files: Mapping[str, File]) -> LeftOut:
    return files.left_out if isinstance(files, FilesInView) else NONE_LEFT_OUT


class RollCall:
    """Ticks off the quiet files that a listing finds unchanged, so that it need not keep them."""

    def __init__(self, roster: Roster) -> None:
        self._roster, self._hashes = roster, roster.hashes("key", "revision")
        self._waiting = set(self._hashes.to_list())

    def answers(self, key: str, revision: str) -> bool:
        if is_known := (mark := hash((key, revision))) in self._waiting:
            self._waiting.remove(mark)
        return is_known

    def close(self) -> list[str]:
        """The keys of the files that did not answer, because they have changed or gone."""
        self._waiting = set(self._waiting)  # A set does not shrink by itself.
        return self._roster.rows["key"].filter(self._hashes.is_in(list(self._waiting))).to_list()

    def listed(self, left_out: LeftOut) -> dict[str, FileVersion]:
        """The files that answered and are in view, as the listing would have given them."""
        rows = left_out.in_view.select("key", "revision", "size", "modified").iter_rows()
        return {row[0]: FileVersion(*row) for row in rows if hash(row[:2]) not in self._waiting}
