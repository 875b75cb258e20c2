"""What a person can ask of a flow directly: `run_once()`, `preview`, `restore` and `forget`."""
