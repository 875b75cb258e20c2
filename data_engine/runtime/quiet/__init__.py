"""Working on a large flow without reading the facts and receipts of all its files.

A file is *quiet* if it is done, its outputs hold it, Dagster knows that, and there is nothing else to say of
it. `keeping.py` lists such files in a `Roster`. Later looks and runs then see the flow through a `View`,
which leaves out each quiet file unless it has changed, or something that could bear on it has.

The roster is only a cache. Whenever the ledger or an output disagrees with it, all files come into view.
"""
