"""Pure functions from facts to answers. Nothing here reads a clock or a disk.

`choose.py` says which results count, from the ledger alone, and `copies.py` what each destination should
then hold. `plan.py` adds the listing, and gives each file a state, a reason and perhaps an action.
`launches.py` says which runs start.
"""
