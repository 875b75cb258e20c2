"""What is particular to Delta tables."""

import polars as pl
import pytest
from deltalake import DeltaTable

from data_engine.destinations import open_destination
from data_engine.destinations.delta import destination
from data_engine.errors import DataError, FlowValidationError
from data_engine.model.address import Address
from tests.support.direct import Direct
from tests.support.places import on

pytestmark = pytest.mark.slow


def test_many_small_files_make_few_commits(files):
    files.flow("inbox().read().write_delta('../../out/sales', key='n')")
    for n in range(40):
        files.drop(f"{n}.csv", n, n + 1)
    Direct(files).sync()
    table = DeltaTable(files.out / "sales")
    assert sorted(pl.read_delta(table)["n"]) == list(range(41))
    assert table.version() < 10 and len(table.file_uris()) < 10


@on(["delta"])
def test_small_files_are_merged_and_old_files_of_ours_deleted(place, monkeypatch):
    monkeypatch.setattr(destination, "MOST_SMALL_FILES", 2)
    monkeypatch.setattr(destination, "COMMITS_BETWEEN_CLEANUPS", 1)
    monkeypatch.setattr(destination, "RETENTION", 0)
    for n in range(7):
        place.put(str(9 - n), pl.DataFrame({"id": [0, n + 1], "n": [n, n]}), key=["id"])
    table = DeltaTable(place.address.path)
    assert len(table.file_uris()) <= 2
    assert len(list((place.address.path / "_data_engine").iterdir())) <= 4
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)
    assert [(one.rows, one.is_intact) for one in place.receipts()] == [(1, True)] * 6 + [(2, True)]
    assert place.values("n") == [0, *range(7)]


@on(["delta"])
def test_a_restored_table_has_the_receipts_of_that_version(place):
    old = place.put("a", pl.DataFrame({"n": [1]}))
    place.put("a", pl.DataFrame({"n": [2]}))
    DeltaTable(place.address.path).restore(0)
    assert place.receipts() == [old]
    new = place.put("b", pl.DataFrame({"n": [3]}))
    assert place.receipts() == [old, new]


@on(["delta"])
def test_a_batch_owns_its_rows_however_it_spells_source_flow(place):
    file = place.put("a", pl.DataFrame({"n": [1]}))
    owners = {"SOURCE_FILE": ["a.csv"], "SOURCE_FLOW": ["ws/claims"]}
    place.sync(place.make("", pl.DataFrame({"n": [2], **owners})), remove=[file])
    place.put("", pl.DataFrame({"n": [3], **owners}))
    assert place.values("n") == [3]


@on(["delta"])
def test_a_constraint_refuses_the_file(place):
    place.put("a", pl.DataFrame({"n": [1]}))
    DeltaTable(place.address.path).alter.add_constraint({"positive": "n > 0"})
    with pytest.raises(DataError, match="do not fit"):
        place.put("b", pl.DataFrame({"n": [-1]}))
    assert place.values("n") == [1]


@on(["delta"])
def test_a_table_with_column_mapping_loads_files_that_have_its_columns(place):
    columns = {"Net amount": pl.Int64, "source_file": pl.String, "source_flow": pl.String}
    mapping = {"configuration": {"delta.columnMapping.mode": "name"}}
    pl.DataFrame(schema=columns).write_delta(place.address.path, delta_write_options=mapping)
    for file, amount in ("a", 1), ("b", 2), ("a", 3):
        place.put(file, pl.DataFrame({"Net amount": [amount]}))
    with pytest.raises(DataError, match=r'column mapping.*"new"'):
        place.put("c", pl.DataFrame({"Net amount": [4], "new": [1]}))
    assert place.values("Net amount") == [2, 3]
    place.sync(
        place.make("", pl.DataFrame({"Net amount": [5], "source_file": ["x"], "source_flow": ["y"]})),
        remove=place.receipts(),
    )
    assert place.values("Net amount") == [5]


@pytest.mark.parametrize("name", ["sales [old]", "a%20b", "a|b"])
def test_a_path_that_deltalake_cannot_use_is_refused(tmp_path, name):
    with pytest.raises(FlowValidationError, match="Choose another folder"):
        open_destination("delta", Address(tmp_path / name / "t"))


def test_options_that_deltalake_would_ignore_are_refused():
    address = Address(url="s3://bucket/t", options={"client_kwargs": {"endpoint_url": "http://127.0.0.1:1"}})
    with pytest.raises(FlowValidationError, match="client_kwargs"):
        open_destination("delta", address)
