"""Showing in Dagster what the ledger says: partitions, events, metadata and checks."""
