import json
from unittest.mock import Mock

import dagster as dg
import pytest

from data_engine.errors import DataEngineError
from data_engine_dagster.cli.flow_pass import FlowPass


def test_list_show_and_preview(files):
    files.flow(
        "inbox().read(save_as='raw').step(lambda c: c.current * 111).write_parquet()",
        "DESCRIPTION = 'Scales [it].'",
    )
    files.write("flow_modules/broken.py", "1 / 0")
    files.drop("a.csv", 1)
    files.drop("b.csv", 7)
    listed = files.command("list").stdout
    assert "ws/docs  Docs  poll  Scales [it]." in listed
    assert "broken.py, line 1" in listed
    assert "1. Read (saved as raw)" in files.command("show", "ws/docs").stdout
    assert "777" in files.command("preview", "docs", "--file", "b.csv").stdout
    assert "111" not in files.command("preview", "docs", "--use", "raw").stdout
    assert files.command("show", "broken").exit_code == 1
    assert files.outputs() == {}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --once nobody", "The flows are"),
        ("run --once docs", "several workspaces"),
        ("run --once dated", "--input period=START..END"),
        ("run --once dated --input period=2026-02-01..2026-01-01", "after it ends"),
        ("run --once --input other=2026-01-01..2026-01-02", "takes the input 'other'"),
        ("run ws/docs", "need --once"),
        ("status nobody", "no flow"),
    ],
)
def test_a_wrong_call_exits_with_2(site, arguments, words):
    for workspace in ("ws", "other"):
        site.flow("inbox().read()", workspace=workspace)
    site.flow("Flow(group='Docs').date_range_input('period', 'Period').step(read)", name="dated")
    result = site.command(*arguments.split())
    assert result.exit_code == 2
    assert words in result.stderr


def test_outside_a_project_it_says_how_to_make_one(files, monkeypatch):
    monkeypatch.chdir(files.inbox)
    result = files.command("list")
    assert result.exit_code == 2
    assert "data-engine init" in result.stderr


@pytest.mark.slow
def test_run_once_waits_out_settle_retries_failures_and_forces_on_request(site):
    site.flow(
        "inbox(settle=1).step(read).step(lambda c: c.source.path.stem != 'bad' or (PROJECT / 'ok').stat())"
    )
    site.flow("Flow(group='Docs').date_range_input('period', 'Period').step(read)", name="needs_input")
    site.drop("good.csv")
    site.drop("bad.csv")
    result = site.command("run", "--once")
    assert result.exit_code == 1
    assert "ws/docs: ran 2; 1 done, 1 failed" in result.stdout
    assert site.colours() == {"bad.csv": "FAILED", "good.csv": "MATERIALIZED"}
    site.calls()
    (site.root / "ok").touch()
    assert (site.command("run", "--once").exit_code, site.calls()) == (0, ["bad.csv"])
    assert (site.command("run", "--once").exit_code, site.calls()) == (0, [])
    assert (site.command("run", "--once", "--force").exit_code, site.calls()) == (0, ["bad.csv", "good.csv"])


def test_a_missing_source_or_a_broken_module_fails_the_pass(site):
    site.flow("inbox(source='../../nowhere').read()")
    site.write("flow_modules/broken.py", "1 / 0")
    for name, words in (("docs", "cannot be reached"), ("broken", "does not load")):
        result = site.command("run", "--once", name)
        assert result.exit_code == 1
        assert words in result.stdout


@pytest.mark.slow
def test_with_no_dagster_home_history_is_kept_in_the_project(files):
    files.flow("inbox().read()")
    files.drop("a.csv")
    assert files.command("run", "--once").exit_code == 0
    assert json.loads(files.command("status", "--json").stdout) == [
        {"workspace": "ws", "flow": "docs", "file": "a.csv", "state": "done", "reason": "up to date"}
    ]
    with dg.DagsterInstance.from_config(".dagster") as instance:
        assert not instance.telemetry_enabled
        assert [run.job_name for run in instance.get_runs()] == ["ws__docs"]


def test_a_pass_that_was_stopped_does_not_say_that_there_are_no_files(site, monkeypatch):
    site.flow("inbox().read()")
    site.drop("a.csv")
    monkeypatch.setattr(FlowPass, "_execute", Mock(side_effect=DataEngineError("Run 1 was terminated.")))
    result = site.command("run", "--once")
    assert (result.exit_code, result.stdout) == (1, "ws/docs: did not finish\n  Run 1 was terminated.\n")


def test_status_says_which_file_has_rejected_rows(site):
    site.flow("inbox().read(columns={'n': pl.Int64}, max_rejects=1).write_parquet()")
    site.drop("clean.csv", 1)
    site.drop("dirty.csv", "1", "tbc")
    site.load().run_once()
    assert {file: row["reason"] for file, row in site.status().items()} == {
        "clean.csv": "up to date",
        "dirty.csv": "up to date, but some of its rows were rejected",
    }
