"""The look, which gathers the facts for a flow's plan. Start with `look_at` in `look.py`."""
