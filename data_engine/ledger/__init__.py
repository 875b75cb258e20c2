"""The ledger: the one record of files, attempts and outputs.

`ledger.py` has its transactions, `schema.py` its tables, and `database.py` its connections and locks.
`format_1.py` imports what release 0.1 stored.
"""
