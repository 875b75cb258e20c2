"""What a script or a monitor can tell from a command's exit code and summary."""

import json
import subprocess

import pytest

from data_engine import FlowValidationError
from data_engine.errors import UnavailableError
from data_engine.sources.local import LocalSource
from tests.support.read_only import read_only
from tests.support.site import DATA_ENGINE

STRICT = "inbox().read(columns={'n': pl.Int64}, max_rejects=2).write_parquet()"


def test_the_summary_counts_files_that_failed_and_rejected_rows(site):
    site.flow(STRICT)
    site.drop("a.csv", "tbc")
    site.drop("b.csv", "n/k")
    result = site.command("run", "--once")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "ws/docs: ran 2; 2 failed")
    site.drop("a.csv", "1", "tbc", "soon")
    site.drop("b.csv", 2)
    result = site.command("run", "--once")
    assert result.exit_code == 0
    assert result.stdout == "ws/docs: ran 2; 2 done; rejected rows: 2, in 1 of the files\n"


@pytest.mark.parametrize("watch", ["", "mode='manual'", "mode='manual', run_as='batch'"])
def test_a_source_whose_server_is_down_fails_the_pass_with_the_cause(site, monkeypatch, watch):
    def refuse(self):
        raise UnavailableError("The server is down.")
        yield

    site.flow(f"inbox({watch}).step(lambda context: 1)")
    monkeypatch.setattr(LocalSource, "list", refuse)
    result = site.command("run", "--once")
    assert result.exit_code == 1
    assert result.stdout.count("The server is down.") == 1


@pytest.mark.slow
def test_a_read_only_project_fails_the_pass_with_the_cause(site, tmp_path_factory):
    def run_once(**variables):
        with read_only(site.root, apart_from=site.home) as prefix:
            done = subprocess.run(
                [*prefix, *DATA_ENGINE, "run", "--once"],
                env=site.environment | variables,
                capture_output=True,
                text=True,
                timeout=240,
            )
        assert done.returncode == 1 and "Traceback" not in done.stderr
        return done.stdout + done.stderr

    site.flow("inbox().read().write_table('db.duckdb', 't')")
    site.drop("a.csv")
    assert "set DAGSTER_HOME" in run_once(DAGSTER_HOME="")
    assert "Set DATA_ENGINE_STATE" in run_once()
    assert "Permission denied" in run_once(DATA_ENGINE_STATE=str(tmp_path_factory.mktemp("state")))
    site.load().run_once()
    site.drop("b.csv")
    assert ".state" in run_once()


def test_a_flow_with_an_unknown_destination_does_not_load_and_the_others_do(site):
    site.flow("inbox().read()")
    assert site.command("list").exit_code == 0
    site.flow("inbox().read().write_table('nosuchdb://host/db', 't')", name="odd")
    with pytest.raises(FlowValidationError, match="nosuchdb"):
        site.load("odd")
    listed, status = site.command("list"), site.command("status")
    assert (listed.exit_code, status.exit_code) == (1, 0)
    assert "ws/odd: does not load" in listed.stdout
    assert "ws/docs: no files" in status.stdout
    assert site.command("status", "--check").exit_code == 1
    assert site.command("status", "docs", "--check").exit_code == 0


def test_status_check_fails_only_while_something_needs_a_person(site):
    def check():
        result = site.command("status", "--check", "--json")
        assert json.loads(result.stdout)
        assert result.exit_code == bool(result.stderr)
        return result.stderr

    module = site.flow(STRICT)
    site.drop("a.csv", "1", "tbc")
    assert not check(), "a file that is only due needs nobody"
    site.sync()
    assert "a.csv has rejected rows" in check()
    site.drop("a.csv", "tbc")
    site.sync()
    assert "a.csv failed" in check()
    assert site.command("status").exit_code == 0
    site.drop("a.csv", 1)
    site.sync()
    assert not check()
    site.inbox.rename(site.root / "away")
    assert "cannot be reached" in check()
    module.unlink()
    assert "no longer exists" in check()


def test_a_flows_status_is_what_the_command_gives(site):
    site.flow(STRICT)
    assert site.load().status().columns == ["workspace", "flow", "file", "state", "reason"]
    site.drop("good.csv", 1)
    site.drop("bad.csv", "tbc")
    site.sync()
    site.drop("new.csv", 1)
    frame = site.load().status()
    assert frame["state"].to_list() == ["failed", "done", "pending"]
    assert frame.to_dicts() == list(site.status().values())


def test_a_variable_in_a_tables_name_is_expanded(files, monkeypatch):
    files.flow("inbox().read().write_table('db.duckdb', '${SCHEMA}.t')")
    files.flow("Flow(group='Docs').load('docs/${SCHEMA}.t')", name="below")
    files.drop("a.csv", 7)
    with pytest.raises(FlowValidationError, match="needs the environment variable SCHEMA"):
        files.load()
    for schema in ("dev", "staging"):
        monkeypatch.setenv("SCHEMA", schema)
        files.load().run_once()
        assert files.sql(f"SELECT n FROM {schema}.t") == [(7,)]
    assert files.load("below").preview().collect()["n"].to_list() == [7]
