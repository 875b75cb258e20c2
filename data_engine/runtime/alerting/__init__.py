"""Alerts: one message when something starts to need a person, and one when that ends.

`concerns.py` finds what needs a person, `alert.py` words what is new, `sending.py` remembers what each URL
has been told, and `channel.py` delivers it.
"""
