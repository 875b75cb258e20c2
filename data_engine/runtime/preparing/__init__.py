"""Bringing the ledger up to date before a flow is looked at. Start with `prepare.py`."""
