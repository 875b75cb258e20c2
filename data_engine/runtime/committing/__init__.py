"""Changing outputs so that a crash leaves all of a change or none. Start with `commit.py`."""
