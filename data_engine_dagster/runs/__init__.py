"""Dagster runs of a flow: their config, the op that they execute, and which of them are alive."""
