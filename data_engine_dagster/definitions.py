"""The definitions of `./workspaces`, for `dagster dev -m data_engine_dagster.definitions`."""

from data_engine_dagster.factory import definitions_of, logged
from data_engine_dagster.project import Project

defs = definitions_of(logged(Project(["workspaces"], has_resources=False)))
