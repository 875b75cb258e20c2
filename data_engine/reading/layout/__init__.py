"""Step 2: find the table among a grid's cells.

`sheet_choice.py` chooses the sheets and `header.py` finds the header. `data_rows.py` then takes the rows
below it, except those that `extras.py`, `totals.py` and `ragged.py` recognise. `statistics.py` notices
averages and counts, `side_tables.py` a table beside the first, and `summaries.py` a whole sheet
that is a total of the others.
"""
