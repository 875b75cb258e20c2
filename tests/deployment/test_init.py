import json
import runpy
import tomllib
from importlib import metadata
from types import SimpleNamespace

import polars as pl
import pytest
import yaml
from typer.testing import CliRunner

from data_engine_dagster.cli.commands import app
from data_engine_dagster.scaffolder import STARTER
from tests.support.site import REPO


def init(folder):
    return CliRunner().invoke(app, ["init", str(folder)], catch_exceptions=False)


def project_table(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def installed_from(monkeypatch, origin):
    found = SimpleNamespace(read_text=lambda name: origin and json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda name: found)


def test_the_new_project_runs_and_keeps_its_history(tmp_path, monkeypatch):
    assert init(tmp_path / "new").exit_code == 0
    monkeypatch.chdir(tmp_path / "new")

    output = CliRunner().invoke(app, ["run", "--once"]).output
    assert "ran 1; 1 done" in output
    assert "5 done, 1 superseded" in output
    assert "West, 2025-02: late" in (tmp_path / "new/data/output/board.html").read_text("utf-8")
    assert pl.read_parquet("data/output/orders/january.parquet")["total"].to_list() == [15, 12.5, 24]
    assert "ran 0; 1 done" in CliRunner().invoke(app, ["run", "--once"]).output


def test_the_new_projects_own_test_passes(tmp_path):
    init(tmp_path)
    module = runpy.run_path(str(tmp_path / "workspaces/my_workspace/tests/test_month_end.py"))
    [test] = [value for name, value in module.items() if name.startswith("test_")]
    test()


def test_init_overwrites_nothing(tmp_path):
    init(tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    for path in files:
        path.write_text("mine")

    result = init(tmp_path)

    assert {path.read_text() for path in files} == {"mine"}
    assert result.output.count("was there already") == len(files) == 15


def test_a_file_in_place_of_the_folder_is_a_wrong_call(tmp_path):
    (tmp_path / "taken").write_text("mine")
    result = init(tmp_path / "taken")
    assert (result.exit_code, (tmp_path / "taken").read_text()) == (2, "mine")
    assert "taken cannot be made" in result.output


@pytest.mark.parametrize(
    ("origin", "url"),
    [
        ({"url": "file:///a%20b/x.whl", "archive_info": {}}, "file:///a%20b/x.whl"),
        ({"url": "file:///src", "dir_info": {"editable": True}}, "file:///src"),
        (
            {"url": "file:///r", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "p"},
            "git+file:///r@abc#subdirectory=p",
        ),
    ],
)
def test_the_project_depends_on_where_this_copy_came_from(tmp_path, monkeypatch, origin, url):
    installed_from(monkeypatch, origin)
    init(tmp_path)
    assert project_table(tmp_path)["dependencies"] == [f"data-engine-dagster @ {url}"]


def test_an_unknown_origin_is_never_looked_up_by_name(tmp_path, monkeypatch):
    installed_from(monkeypatch, None)
    init(tmp_path)
    assert project_table(tmp_path)["dependencies"] == []


@pytest.mark.parametrize(
    ("folder", "name"), [("My Résumés!", "my-resumes"), ("data_engine_dagster", "flows"), ("_", "flows")]
)
def test_any_folder_gives_a_valid_project_name(tmp_path, folder, name):
    init(tmp_path / folder)
    assert project_table(tmp_path / folder)["name"] == name


def test_new_projects_get_the_instance_settings_of_this_one():
    settings = (STARTER / "dagster.yaml").read_text()
    assert settings == (REPO / "dagster.yaml").read_text()
    assert yaml.safe_load(settings)["telemetry"] == {"enabled": False}
