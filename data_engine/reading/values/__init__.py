"""Step 3: give each column its type.

`typed.py` does that for a table, and `convert.py` for one column of `Cells`. `plain.py` is the quick way for
columns that a program wrote. Step 2 also uses these modules, to tell what a cell's text looks like.
"""
