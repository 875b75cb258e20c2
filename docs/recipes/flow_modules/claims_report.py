from data_engine import Flow

DESCRIPTION = "The summary as an Excel workbook."


def build():
    return (
        Flow(group="Claims")
        .watch(mode="upstream")
        .mirror(root="../../example_data/Output/claims_report")
        .load("claims_summary")
        .write_excel(sheets={"Claims": "current"})
    )
