"""Step 1: open a file by its format, and give its cells as they are.

`delimited.py` opens text files, `records.py` Parquet and JSON, and `archives.py` zip and gzip files.
`mails.py` finds a mail's attachments. `workbook.py` opens workbooks and gives a `Sheet`. What its parser does
not report comes from `xlsx.py`, `ods.py` and `binary.py`.
"""

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DELIMITED = (".csv", ".tsv", ".txt")
TEXTS = (*DELIMITED, ".json", ".jsonl")
MAILS = (".eml", ".msg")
BUNDLES = (".zip", *MAILS)
"""The files that hold several others, whose tables are stacked."""
PROBLEMS_SHEET = "Problems to correct"
"""The first sheet of the workbook that `feedback` gives a sender."""
DATA_FILES = (*WORKBOOKS, *TEXTS, ".parquet", *(f"{suffix}.gz" for suffix in TEXTS))
LAZY_FILES = (*DELIMITED, *(f"{suffix}.gz" for suffix in DELIMITED), ".parquet")
