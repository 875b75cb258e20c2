"""The tools for writing safely: locks, atomic files, and tables that widen rather than change a value.

Nothing here knows of flows or receipts. `destinations/` adds those on top, and the helpers, the ledger and
the runtime use the same tools directly.
"""
