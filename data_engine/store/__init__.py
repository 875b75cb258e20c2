"""The store: every result and kept original, named by its content, and a copy of the ledger's facts.

`store.py` opens it and holds the objects. `results.py` turns frames into results, `winners.py` picks the rows
that show under a `key`, and `stacking.py` reads many results as one frame. `log.py` is the copy of the facts.
"""
