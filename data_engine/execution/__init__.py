"""Running flows. `run_once()`, `preview()` and Dagster runs all come through here."""
