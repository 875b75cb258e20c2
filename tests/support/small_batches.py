import pytest

from data_engine.destinations.shared import table_rows
from data_engine.reading.formats import delimited
from data_engine.storage import batches, contents


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """Make a hundred rows a large file, in each module that imports this."""
    monkeypatch.setattr(batches, "BATCH_CELLS", 120)
    monkeypatch.setattr(contents, "MOST_IN_MEMORY", 100)
    monkeypatch.setattr("data_engine.storage.duckdb.session.LARGE_FRAME", 40)
    monkeypatch.setattr(delimited, "BLOCK", 640)
    monkeypatch.setattr(table_rows, "ROWS_IN_MEMORY", 50)
