"""Receipts, replacement and `key=` in a SQL table. DuckDB and Postgres run the same statements."""
