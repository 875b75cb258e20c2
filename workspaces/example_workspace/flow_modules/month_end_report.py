from data_engine import Flow

DESCRIPTION = "The summary, and the rows that it lacks, as an Excel workbook."


def build():
    return (
        Flow(group="Finance")
        .watch(mode="upstream")
        .mirror(root="../../example_data/Output/month_end_report")
        .load("month_end_summary", save_as="summary")
        .load("month_end/rejects", save_as="rejects")
        .write_excel("month_end", sheets={"Sales": "summary", "Rejected": "rejects"})
    )
