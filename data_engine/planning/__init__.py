"""The plan: from a listing, the ledger's records and the receipts to each unit's state, reason and action.

Nothing here reads a clock or a disk. Start at `plan.py`, which applies the rules in order. `facts.py` is its
input and `status.py` its output.
"""
