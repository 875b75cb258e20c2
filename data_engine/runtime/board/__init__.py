"""The board: one HTML page of what has arrived, for people who never open Dagster.

`grid.py` arranges a look as cells, `details.py` reads what a cell leads to, and `page.py` keeps the file.
"""
