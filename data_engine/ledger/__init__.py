"""The ledger: the one record of files, versions, attempts, results and decisions.

`ledger.py` has its transactions, `schema.py` its tables, `rows.py` the mapping between the two, and
`database.py` its connections and locks. `migrations/` alone knows what earlier releases stored.
"""
