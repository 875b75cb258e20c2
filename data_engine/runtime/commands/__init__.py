"""What a person can ask of a flow directly, such as `run_once()`, `preview`, `forget` or `close`."""
