from data_engine import Flow

DESCRIPTION = "A Parquet copy of every workbook in docs_flat."


def build():
    return (
        Flow(group="Docs")
        .watch(
            mode="poll",
            source="../../example_data/Input/docs_flat",
            interval="5s",
            extensions=[".xlsx", ".xlsm"],
            max_parallel=2,
        )
        .mirror(root="../../example_data/Output/example_mirror")
        .read()
        .write_parquet()
    )
