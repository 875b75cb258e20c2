import subprocess
import sys
from datetime import date

import polars as pl
import pytest

from data_engine import helpers

FAMILIES = (helpers.duckdb, helpers.excel, helpers.polars, helpers.schema)


def test_the_public_names_are_sorted_and_each_belongs_to_a_family():
    assert helpers.__all__ == sorted(["read_file", *(name for family in FAMILIES for name in family.__all__)])
    assert callable(helpers.read_file)
    for family in FAMILIES:
        assert all(getattr(helpers, name) is getattr(family, name) for name in family.__all__)


def test_importing_a_helper_registers_the_namespace_and_loads_no_heavy_library():
    script = """
import sys, polars, data_engine.helpers.schema
polars.LazyFrame().de
print(*{"duckdb", "numpy", "openpyxl", "pyarrow", "xlsxwriter"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame])
def test_the_namespace_fills_in_the_frame(tmp_path, make):
    frame = (
        make({"Opened On": [date(2026, 1, 2)], "Void": [None]})
        .de.remove_null_columns()
        .de.normalize_column_names()
    )
    frame = frame.with_columns(due=frame.de.workday("opened_on", 1))
    assert isinstance(frame, make)
    expected = [{"opened_on": date(2026, 1, 2), "due": date(2026, 1, 5)}]
    assert pl.read_parquet(frame.de.write_parquet_atomic(tmp_path / "out.parquet")).to_dicts() == expected
    book = frame.de.compose_excel(tmp_path / "out.xlsx", sheet_name="Due", table_name="due")
    assert pl.read_excel(book, table_name="due").to_dicts() == expected
    frame.de.replace_table(tmp_path / "db.duckdb", "t")
    assert helpers.read_table(tmp_path / "db.duckdb", "t").to_dicts() == expected


def test_the_namespace_has_every_helper_that_takes_a_frame():
    frameless = {"compact_database", "ensure_index", "read_rows_by_values", "read_sql", "read_table"}
    expected = {*helpers.polars.__all__, *helpers.duckdb.__all__, "compose_excel", "normalize_column_names"}
    assert {name for name in dir(pl.DataFrame().de) if not name.startswith("_")} == expected - frameless
