"""Showing in Dagster what the ledger says: partitions, events, metadata and checks.

A record stays unreported in the ledger until its events are stored, so each is reported at least once. A run
reports its own files (`run_reporter.py`). A sensor tick reports what no run did, and the checks on the whole
flow (`tick_reporter.py`). The other modules build what those two report.
"""
