import gc
import os
import shutil

import dagster as dg
import pytest

from tests.support.site import Site, instance_config

pytest.register_assert_rewrite("tests.runtime.history", "tests.runtime.closing_history")
pytest_plugins = ["tests.support.servers", "tests.support.postgres"]

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
os.environ.pop("DAGSTER_HOME", None)


def pytest_collection_finish():
    gc.freeze()  # or each collection walks all of Dagster's modules


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A project with no Dagster instance."""
    monkeypatch.chdir(tmp_path)
    return Site(tmp_path)


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "dagster.yaml").write_text(instance_config(home))
    with dg.DagsterInstance.from_config(str(home)) as instance:
        instance.get_runs()
        instance.all_asset_keys()
        instance.all_logs("any run, so that an empty log is there to be copied")
    return home


@pytest.fixture
def site(files, empty_home, monkeypatch):
    """A project with a real SQLite instance."""
    shutil.copytree(empty_home, files.home)
    (files.home / "dagster.yaml").write_text(instance_config(files.home))
    monkeypatch.setenv("DAGSTER_HOME", str(files.home))
    with dg.DagsterInstance.from_config(str(files.home)) as files.instance:
        yield files


@pytest.fixture
def no_backoff(monkeypatch):
    from data_engine.filesystems import backoff
    from data_engine.planning import present
    from data_engine.runtime import tick

    monkeypatch.setattr(present, "BACKOFF", (0,) * len(present.BACKOFF))
    monkeypatch.setattr(tick, "PAUSE_BACKOFF", (0,))
    monkeypatch.setattr(backoff, "WAITS", (0,))
    monkeypatch.setattr(backoff, "LOGIN_WAITS", (0,))
