"""The ledger: the one record of files, versions, attempts, results and decisions.

`ledger.py` has its transactions, `schema.py` its tables, `rows.py` the mapping between the two, and
`database.py` its connections and locks. `past.py` reads and deletes history, and `paths.py` says whose each
file in a mirror is. `migrations/` alone knows what earlier releases stored.
"""
