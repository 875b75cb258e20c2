"""Parquet files in a local or remote folder."""
