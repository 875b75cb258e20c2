"""The digest of an output's rows is stored in its receipt, and is compared with those of later runs."""

import polars as pl

from data_engine.runtime.steps.frames import content_of
from data_engine.storage.names import short_hash


def test_the_same_rows_have_the_digest_that_earlier_releases_stored():
    """Otherwise a file that runs again with the same result would rerun every flow that loads it."""
    frame = pl.DataFrame({"n": [1, 2], "text": ["a", None]})
    # Polars' hashes differ between its versions, so the stored formula is repeated here, and not its value.
    rows = frame.hash_rows().to_frame().with_row_index().hash_rows().sum()
    assert content_of(frame) == short_hash(repr(frame.schema), "2", str(rows))
