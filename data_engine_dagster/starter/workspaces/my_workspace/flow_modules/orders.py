import polars as pl

from data_engine import Flow, FlowContext

DESCRIPTION = "Each file of orders in data/inbox, with totals, as Parquet."


def add_total(context: FlowContext) -> pl.DataFrame:
    orders: pl.DataFrame = context.current
    return orders.with_columns(total=pl.col("quantity") * pl.col("price"))


def build() -> Flow:
    return (
        Flow(group="Orders")
        .watch(mode="poll", source="../../data/inbox", interval="5s", extensions=[".xlsx", ".csv"])
        .mirror(root="../../data/output/orders")
        .read(columns={"order_id": pl.String, "item": pl.String, "quantity": pl.Int64, "price": pl.Float64})
        .step(add_total)
        .write_parquet()
    )
