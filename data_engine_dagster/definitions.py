"""The definitions of `./workspaces`, for `dagster dev -m data_engine_dagster.definitions`."""

from data_engine_dagster.factory import build_definitions

defs = build_definitions("workspaces")
