"""One run of a flow, from its lease to the outcome of each unit. Start with `run.py`."""
