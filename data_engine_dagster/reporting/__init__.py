"""Showing in Dagster what the ledger says: partitions, events, metadata and checks.

The ledger notes what Dagster has been told only once the events are stored, so none is missed. A run
reports its own files (`run_reporter.py`). A sensor tick reports what no run did, and the checks on the whole
flow (`tick_reporter.py`). The other modules build what those two report.
"""
