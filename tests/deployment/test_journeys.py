"""From an installation to a running project, in fresh environments outside the checkout."""

import os
import shutil
import subprocess
import tomllib
from contextlib import contextmanager

import dagster as dg
import polars as pl
import pytest

from tests.deployment import pages
from tests.deployment.checkout import copy_of_repo
from tests.support.dev import Api, free_port, kill_tree
from tests.support.site import REPO, eventually

pytestmark = pytest.mark.server

ORDERS = "order_id,item,quantity,price\n004,Chair,2,50\n"
PACKAGED = ("pyproject.toml", "README.md", ".gitignore", "data_engine", "data_engine_dagster")


def environment():
    inherited = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PYTHONPATH", "DAGSTER_HOME")
    kept = {name: value for name, value in os.environ.items() if name not in inherited}
    return kept | {"COLUMNS": "200", "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0"}


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def serving(folder, *command):
    api, log = Api(port := free_port()), folder / "dev.log"
    with log.open("w") as file:
        address = ["--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(
            [*command, *address], cwd=folder, env=environment(), stdout=file, stderr=file
        )
    try:
        eventually(lambda: process.poll() is not None or api.is_up())
        assert process.poll() is None, log.read_text()
        yield api
    finally:
        kill_tree(process.pid)
        process.wait()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that both are known to be whole."""
    folder = tmp_path_factory.mktemp("dist")
    run(REPO, "uv", "build", "--out-dir", folder)
    [built] = folder.glob("*.whl")
    return built


def init_from(folder, requirement):
    run(folder, "uv", "venv", "installed")
    run(folder, "uv", "pip", "install", "--python", "installed", requirement)
    run(folder, folder / "installed/bin/data-engine", "init", "My Project")
    return folder / "My Project"


def dependencies(project):
    return tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"]


def follows_a_new_file_and_repeats_nothing(project, api, *key):
    before = len(api.runs())
    assert api.partitions(*key)["green"] == ["january.csv"]
    (project / "data/inbox/february.csv").write_text(ORDERS)
    eventually(
        lambda: api.partitions(*key)["green"] == ["february.csv", "january.csv"] and api.is_idle(), 180
    )
    assert pl.read_parquet(project / "data/output/orders/february.parquet")["total"].to_list() == [100]
    [new] = api.runs()[:-before]
    assert {"key": "dagster/partition", "value": "february.csv"} in new["tags"]


def test_a_wheel_makes_a_project_that_runs_under_dagster_dev(tmp_path, wheel):
    project, programs = init_from(tmp_path, wheel), tmp_path / "installed/bin"
    assert dependencies(project) == [f"data-engine-dagster @ {wheel.as_uri()}"]

    assert "ran 1; 1 done" in run(project, programs / "data-engine", "run", "--once")
    with serving(project, programs / "dagster", "dev") as api:
        follows_a_new_file_and_repeats_nothing(project, api, "my_workspace", "orders")


def test_a_git_url_makes_a_project_that_runs_under_uv_and_dg(tmp_path):
    source = copy_of_repo(tmp_path / "source", *PACKAGED)
    run(source, "git", "init")
    run(source, "git", "add", ".")
    run(source, "git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "All")
    project = init_from(tmp_path, f"git+{source.as_uri()}")
    commit = run(source, "git", "rev-parse", "HEAD").strip()
    assert dependencies(project) == [f"data-engine-dagster @ git+{source.as_uri()}@{commit}"]

    assert "ran 1; 1 done" in run(project, "uv", "run", "data-engine", "run", "--once")
    assert "1 passed" in run(project, "uv", "run", "pytest")
    assert "loaded successfully" in run(project, "uv", "run", "dg", "check", "defs")
    launch = ["launch", "--assets", "my_workspace/orders", "--partition", "january.csv"]
    run(project, "uv", "run", "dg", *launch)
    with serving(project, "uv", "run", "dg", "dev") as api:
        assert len(api.runs()) == 3
        follows_a_new_file_and_repeats_nothing(project, api, "my_workspace", "orders")


def test_the_component_joins_a_fresh_dg_project(tmp_path, wheel):
    # The template pins Dagster to its own version, which all of Dagster's packages must have too.
    run(tmp_path, "uv", "tool", "run", f"create-dagster@{dg.__version__}", "project", "mine", "--no-uv-sync")
    project, defs = tmp_path / "mine", tmp_path / "mine/src/mine/defs"
    # The template admits older Pythons than this package does.
    settings = (project / "pyproject.toml").read_text()
    (project / "pyproject.toml").write_text(settings.replace('">=3.10,', '">=3.11,'))
    shutil.copy(REPO / "dagster.yaml", project)
    run(project, "uv", "add", wheel)

    assert "data_engine_dagster.DataEngineComponent" in run(project, "uv", "run", "dg", "list", "components")
    run(project, "uv", "run", *pages.SCAFFOLD)
    assert '"my_workspace/orders"' in run(project, "uv", "run", "dg", "list", "defs", "--json")

    (defs / "flows/defs.yaml").write_text(pages.DEFS_YAML)
    (defs / "revenue.py").write_text(pages.DOWNSTREAM_ASSET)
    assert "loaded successfully" in run(project, "uv", "run", "dg", "check", "defs")
    assert "ran 1; 1 done" in run(project, "uv", "run", "data-engine", "run", "--once")
    run(project, "uv", "run", "dg", "launch", "--assets", "revenue")
    with serving(project, "uv", "run", "dg", "dev") as api:
        follows_a_new_file_and_repeats_nothing(project, api, "office", "my_workspace", "orders")
        query = """{ assetNodeOrError(assetKey: {path: ["revenue"]}) { ... on AssetNode {
            assetMaterializations { metadataEntries { ... on FloatMetadataEntry { floatValue } } } } } }"""
        [made] = api.query(query)["assetNodeOrError"]["assetMaterializations"]
        assert {"floatValue": 51.5} in made["metadataEntries"]


def test_this_repository_works_under_dg_and_under_dagster_dev(tmp_path):
    project = copy_of_repo(tmp_path, *PACKAGED, "dagster.yaml", "workspaces", "example_data")

    assert "loaded successfully" in run(project, "uv", "run", "dg", "check", "defs")
    assert "ran 3; 3 done" in run(project, "uv", "run", "data-engine", "run", "--once", "example_mirror")
    launch = ["launch", "--assets", "example_workspace/example_mirror", "--partition", "docs_march.xlsx"]
    run(project, "uv", "run", "dg", *launch)
    for program in ("dagster", "dg"):
        with serving(project, "uv", "run", program, "dev") as api:
            assert api.repository()["repositoryLocationName"] == "workspaces"
            assert [one["status"] for one in api.runs() if one["jobName"] == "__ASSET_JOB"] == ["SUCCESS"]
