"""The `data-engine` command."""

from data_engine_dagster.cli.commands import app


def main() -> None:
    app()
