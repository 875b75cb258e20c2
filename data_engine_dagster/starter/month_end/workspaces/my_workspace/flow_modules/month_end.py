from pathlib import Path

import polars as pl

from data_engine import Flow, FlowContext
from data_engine.helpers import read_file

DESCRIPTION = "Each branch's monthly sales workbook, in one table. A resend replaces its original."

PRODUCTS = Path(__file__).parents[3] / "data/products.csv"
COLUMNS = {"product": pl.String, "sales_units": pl.Int64, "sales_amount": pl.Float64}


def add_category(context: FlowContext) -> pl.DataFrame:
    sales: pl.DataFrame = context.current
    # A file that a step reads is a lookup: when it is edited, the workbooks run again.
    products = read_file(PRODUCTS, columns={"product": pl.String})
    return sales.join(products, on="product", how="left", validate="m:1", maintain_order="left")


def build() -> Flow:
    return (
        Flow(group="Finance")
        .watch(
            mode="poll",
            source="../../data/sales",
            interval="5s",
            pattern="Sales_{branch}_{month:%Y-%m}*.xlsx",
            latest_by=("branch", "month"),
        )
        .expect_files(
            every="month", within="3wd", until="2025-02", each={"branch": ["North", "South", "West"]}
        )
        .keep_history("7y")
        .read(header_row=(5, 6), columns=COLUMNS, cells={"currency": "B2"}, max_rejects=5)
        .step(add_category)
        .write_table("finance.duckdb", "sales")
    )
