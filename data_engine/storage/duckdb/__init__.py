"""Transactions on a DuckDB file, and its tables."""
