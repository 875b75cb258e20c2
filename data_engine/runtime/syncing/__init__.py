"""Making each destination a copy of what counts, and then deleting what is no longer kept."""
