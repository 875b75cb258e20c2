"""A flow's quiet files as one frame, and as one Parquet file in `.state/`."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from zlib import crc32

import polars as pl

from data_engine.model.facts import File, new_id
from data_engine.model.spec import FlowSpec
from data_engine.planning.holds import without_marks
from data_engine.planning.order import resend_group
from data_engine.storage.atomic import flush, remove_drafts, replacing

_ABOUT = "data_engine.roster"
_ROWS_AT_ONCE = 50_000

_opened: dict[Path, "Roster"] = {}


@dataclass(frozen=True, kw_only=True)
class Roster:
    rows: pl.DataFrame
    """A row for each quiet file. `keeping.py` has the columns."""
    token: str = field(default_factory=new_id)
    """The ledger notes this, so that a ledger which is put back does not take a later roster for its own."""
    basis: str = ""
    """A digest of all that could change the state of every file at once, apart from `uses`."""
    uses: Mapping[str, str] = field(default_factory=dict)
    """The value that each of the files' dependencies had."""
    since: int = 0
    """The flow's sequence number before the facts were read."""
    others: Sequence[str] = ()
    """The keys of the files that were not quiet."""
    _hashes: dict[tuple[str, str], pl.Series] = field(default_factory=dict)

    @cached_property
    def totals(self) -> Mapping[str, int]:
        return self.rows.select(pl.col("^(rows|mark|written) .*$").sum(), count=pl.len()).row(0, named=True)

    @cached_property
    def shapes(self) -> Mapping[int, int]:
        """How many files have each shape. Files of one shape have the same columns and dependencies."""
        return dict(self.rows["shape"].value_counts().iter_rows())

    @cached_property
    def first_witnesses(self) -> pl.DataFrame:
        return _witnesses_among(self.rows)

    def witnesses(self, changed: Collection[str]) -> pl.DataFrame:
        """For each shape, the files that speak for it. `changed` are the ids of those that no longer can."""
        if any(one in changed for one in self.first_witnesses["id"]):
            return _witnesses_among(self.rows.filter(~pl.col("id").is_in(list(changed))))
        return self.first_witnesses

    def tied_to(self, ties: Collection[int]) -> pl.DataFrame:
        return self.rows.filter(pl.any_horizontal(pl.col("^tie .*$").is_in(list(ties))))

    def hashes(self, name: str, value: str) -> pl.Series:
        """Python's hash of each row's pair. A set of these takes far less memory than a set of the pairs."""
        if (name, value) not in self._hashes:
            parts = self.rows.select(name, value).iter_slices(_ROWS_AT_ONCE)
            pairs = (zip(one[name].to_list(), one[value].to_list(), strict=True) for one in parts)
            self._hashes[name, value] = pl.concat(pl.Series(list(map(hash, some))) for some in pairs)
        return self._hashes[name, value]

    def write(self, path: Path) -> None:
        about = {name: getattr(self, name) for name in ("token", "basis", "uses", "since", "others")}
        remove_drafts(path)
        with replacing(path) as draft:
            self.rows.write_parquet(draft, compression="lz4", metadata={_ABOUT: json.dumps(about)})
            flush([draft])
        _opened[path] = self


def read_roster(path: Path, token: str) -> Roster | None:
    """`None` if the file is missing, is damaged, or has another token."""
    if path not in _opened or _opened[path].token != token:
        try:
            with path.open("rb") as file:  # Another process may replace it between the two reads.
                about = json.loads(pl.read_parquet_metadata(file)[_ABOUT])
                if about["token"] != token:
                    return None
                file.seek(0)
                _opened[path] = Roster(rows=pl.read_parquet(file), **about)
        except (OSError, pl.exceptions.PolarsError):
            return None
    return _opened[path]


def ties_of_key(flow: FlowSpec, key: str) -> list[int]:
    """A tie is a number for something that files can share, such as a name or a path in the mirror.

    Two files with no tie in common can bear on each other only through the vote on columns.
    A rule by which one file's state depends on another's needs a tie here or in `ties_of_facts`.
    """
    paths = (flow.file_in_mirror(name, key).casefold() for name, one in flow.targets.items() if one.is_folder)
    return [number_for(text) for text in (without_marks(key), repr(resend_group(flow, key)), *paths)]


def ties_of_facts(file: File) -> list[int]:
    """A quiet file has two: its id, and the digest of the bytes that count."""
    digests = dict.fromkeys([file.version.digest, *(one.digest for one in file.successes)])
    return [number_for(text) for text in (file.id, *digests)]


def number_for(text: str) -> int:
    """Two ties that share a number by chance only bring one more file into view."""
    return crc32(text.encode(errors="surrogatepass"))


def _witnesses_among(rows: pl.DataFrame) -> pl.DataFrame:
    """A column is spelled as in the oldest file, and a message names the first file by key."""
    is_oldest = pl.col("time") == pl.col("time").min().over("shape")
    firsts = (some.group_by("shape").agg(pl.col("key").min()) for some in (rows, rows.filter(is_oldest)))
    return rows.filter(pl.col("key").is_in(pl.concat(firsts)["key"].to_list()))
