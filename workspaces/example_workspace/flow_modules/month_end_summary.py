import polars as pl

from data_engine import Flow

DESCRIPTION = "Sales by month, branch and category."


def totals(context):
    groups = ["month", "branch", "category", "currency"]
    sums = context.current.group_by(groups).agg(pl.sum("sales_units"), pl.sum("sales_amount").round(2))
    return sums.sort(groups)


def build():
    return (
        Flow(group="Finance")
        .watch(mode="upstream")
        .mirror(root="../../example_data/Output/month_end_summary")
        .load("month_end/sales")
        .expect(not_null=["category"], label="Every Product Is Known")
        .step(totals)
        .write_parquet()
    )
