"""The store: every result and kept original, named by its content, and a copy of the ledger's facts.

`store.py` opens it and holds the objects. `log.py` is the copy of the facts, and `books.py` changes the
ledger and the store together. `results.py` turns frames into results, `winners.py` picks the rows that show
under a `key`, `stacking.py` reads many results as one frame, and `comparing.py` compares two frames.
"""
