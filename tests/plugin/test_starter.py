"""The starter's month-end story, as docs/getting-started.md tells it."""

import re
import shutil

import openpyxl
import polars as pl
import pytest

from data_engine_dagster.scaffolder import starter_files
from tests.support.site import REPO, copy_starter

SALES = "example_data/Input/sales"


def report(site):
    book = openpyxl.load_workbook(site.root / "example_data/Output/month_end_report/month_end.xlsx")
    return {
        sheet.title: pl.DataFrame(rows[1:], rows[0], orient="row")
        for sheet in book
        if (rows := list(sheet.values))
    }


def total_of(*names):
    """What the branches' own total rows say."""
    return sum(openpyxl.load_workbook(REPO / SALES / name).active["C13"].value for name in names)


def type_in(workbook, cell, value):
    book = openpyxl.load_workbook(workbook)
    book.active[cell] = value
    book.save(workbook)


def run(site, exit_code=0):
    result = site.command("run", "--once")
    assert result.exit_code == exit_code, result.output
    return site.status("month_end")


@pytest.mark.slow
def test_the_month_end_story(site):
    shutil.rmtree(site.workspace)
    sales = copy_starter(site.root) / SALES
    counting = [path.name for path in sales.iterdir() if path.name != "Sales_North_2025-02.xlsx"]

    status = run(site)
    assert (
        status["Sales_North_2025-02.xlsx"]["reason"]
        == "replaced by Sales_North_2025-02_resend.xlsx, which is later"
    )
    [west] = (name for name, row in status.items() if row["state"] == "late")
    assert west == "Sales_West_2025-02*.xlsx"
    assert report(site)["Sales"]["sales_amount"].sum() == total_of(*counting)
    assert report(site)["Rejected"].select("source_file", "source_row", "value").rows() == [
        ("Sales_South_2025-02.xlsx", 10, "tbc")
    ]
    assert len(list(site.root.glob("example_data/Output/example_mirror/*.parquet"))) == 3

    shutil.copy(sales / "Sales_West_2025-01.xlsx", sales / "Sales West Feb.xlsx")
    assert "Sales West Feb.xlsx" in site.status("month_end")[west]["reason"]

    (sales / "Sales West Feb.xlsx").rename(sales / "Sales_West_2025-02.xlsx")
    type_in(sales / "Sales_South_2025-02.xlsx", "B10", 3)
    (sales / "Sales_North_2025-02_resend.xlsx").unlink()
    products = site.root / "example_data/Settings/products.csv"
    products.write_text(products.read_text().replace("Lighting", "Lamps"))

    assert west not in run(site)
    counting = [name.replace("_resend", "") for name in counting]
    assert report(site)["Sales"]["sales_amount"].sum() == total_of(*counting, "Sales_West_2025-01.xlsx")
    assert set(report(site)["Sales"]["category"]) == {"Furniture", "Lamps", "Stationery"}
    assert report(site)["Rejected"]["value"].drop_nulls().is_empty()
    assert "have the same bytes" in site.command("status", "month_end").output

    amounts = "SELECT sales_amount FROM sales ORDER BY source_file, product"
    site.workspace = site.root / "workspaces/example_workspace"
    before = site.sql(amounts, "finance.duckdb")
    type_in(sales / "Sales_North_2025-01.xlsx", "C7", 1)
    edited = run(site, exit_code=1)["Sales_North_2025-01.xlsx"]
    assert edited["state"] == "failed" and "add up" in edited["reason"]
    assert site.sql(amounts, "finance.duckdb") == before


def test_a_new_project_gets_the_same_flow_test_and_files():
    """`init` needs a copy inside the package. It differs from the repository's only in where the data is."""
    copies = {
        "data/products.csv": REPO / "example_data/Settings/products.csv",
        **{f"data/sales/{path.name}": path for path in (REPO / SALES).iterdir()},
        **{
            f"workspaces/my_workspace/{name}": REPO / "workspaces/example_workspace" / name
            for name in ("flow_modules/month_end.py", "tests/test_month_end.py", "workspace.toml")
        },
    }
    assert {path.as_posix(): content for path, content in starter_files("month_end").items()} == {
        name: re.sub(rb"example_data/(Input|Settings)/", b"data/", path.read_bytes()).replace(
            b"example_data/Output", b"data/output"
        )
        for name, path in copies.items()
    }
