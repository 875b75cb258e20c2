"""`data-engine inspect`: find the tables in files, and draft the layouts that read them as one.

Everything here may guess, because it only suggests, and each suggestion is tried on the files first.
`tables.py` finds a file's tables, and `trials.py` tries options on it, which errors do too for their advice.
`samples.py` keeps the ways to read each file, and `columns.py` guesses which of their columns are one.
`draft.py` makes layouts of that, and `writing.py` puts them into words.
"""
