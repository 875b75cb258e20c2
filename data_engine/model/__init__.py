"""The frozen values that the other packages share: a flow's definition, files, receipts and facts.

`spec.py` has the flow, `steps.py` its kinds of step, and `seams.py` the protocols of sources and
destinations.
"""
