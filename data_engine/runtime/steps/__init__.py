"""What each kind of step does. Start with `run_steps.py`, which runs them in order."""
