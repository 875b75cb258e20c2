"""Receipts, replacing a file's rows, and `key=`, for any `SqlTable`. Start with `output_table.py`."""
