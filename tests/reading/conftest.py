import pytest

from tests.reading.writers import write_book, write_csv, write_xlsx


@pytest.fixture
def as_if_large(monkeypatch):
    """Send small files the ways that only large ones go."""
    monkeypatch.setattr("data_engine.reading.formats.xlsx.COLUMNAR_FROM", 0)
    monkeypatch.setattr("data_engine.reading.values.plain._WORTH_THREADS", 0)
    monkeypatch.setattr("data_engine.reading.values.plain._SHORT", 0)
    monkeypatch.setattr("data_engine.reading.formats.delimited.BLOCK", 32)
    monkeypatch.setattr("data_engine.reading.formats.delimited._WORTH_POLARS", 0)


@pytest.fixture(params=["small", pytest.param("large", marks=pytest.mark.slow)])
def xlsx(request, tmp_path):
    if request.param == "large":
        request.getfixturevalue("as_if_large")
    return lambda rows, then=None, **settings: write_xlsx(tmp_path / "March.xlsx", rows, then, **settings)


@pytest.fixture
def book(tmp_path):
    return lambda then=None, **sheets: write_book(tmp_path / "March.xlsx", sheets, then)


@pytest.fixture(
    params=[
        "xlsx",
        "csv",
        *(pytest.param(f"large {kind}", marks=pytest.mark.slow) for kind in ("xlsx", "csv")),
    ]
)
def saved(request, tmp_path):
    *large, suffix = request.param.split()
    if large:
        request.getfixturevalue("as_if_large")
    writer = write_xlsx if suffix == "xlsx" else write_csv
    return lambda rows: writer(tmp_path / f"March.{suffix}", rows)


@pytest.fixture
def raw(tmp_path):
    def write(content, name="March.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write
