"""The manual's dbt project below a flow's Postgres table, under a real daemon."""

import json

import psycopg
import pytest

from tests.deployment.test_journeys import run, serving
from tests.support.postgres import PASSWORD, USER
from tests.support.site import REPO, Site, eventually
from tests.test_docs import examples

pytestmark = pytest.mark.server

# dbt needs other versions of libraries than the development tools do, so it gets an environment of its own.
DBT = ["dagster-dbt>=0.29.27,<0.30", "dbt-core>=1.11,<1.12", "dbt-postgres>=1.11,<1.12"]
FLOW = (
    "inbox(pattern='{branch}_*.csv', latest_by='branch').read(columns={'n': pl.Int64})"
    ".write_table('${WAREHOUSE}', 'raw.sales')"
)
MART = "{{ config(materialized='table') }} select sum(n) as total from {{ source('raw', 'sales') }}"


def write_dbt_project(folder, postgres):
    database = postgres.direct_url.rpartition("/")[2]
    target = {"type": "postgres", "host": "127.0.0.1", "port": postgres.server.port, "schema": "marts"}
    target |= {"user": USER, "password": PASSWORD, "dbname": database}
    project = {"name": "shop", "profile": "shop", "flags": {"send_anonymous_usage_stats": False}}
    (folder / "models").mkdir(parents=True)
    (folder / "dbt_project.yml").write_text(json.dumps(project))
    (folder / "profiles.yml").write_text(json.dumps({"shop": {"target": "t", "outputs": {"t": target}}}))
    (folder / "models/sources.yml").write_text(examples("docs/automation.md", "yaml")[0])
    (folder / "models/mart.sql").write_text(MART)


def test_a_dbt_model_follows_the_folder_with_a_bad_file_in_it(tmp_path, postgres, monkeypatch):
    programs = tmp_path / "environment/bin"
    run(tmp_path, "uv", "venv", "environment")
    run(tmp_path, "uv", "pip", "install", "--python", "environment", "-e", f"{REPO}[postgres]", *DBT)
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("WAREHOUSE", postgres.direct_url)
    monkeypatch.setenv("PATH", str(programs), prepend=":")

    site = Site(tmp_path / "project")
    site.flow(FLOW, name="sales", workspace="finance")
    (site.root / "dagster.yaml").write_text((REPO / "dagster.yaml").read_text())
    (site.root / "pyproject.toml").write_text('[tool.dagster]\nmodule_name = "mine"\n')
    (site.root / "mine.py").write_text(examples("docs/automation.md")[0])
    write_dbt_project(site.root / "dbt", postgres)
    run(site.root / "dbt", programs / "dbt", "parse")

    def total():
        try:
            return postgres.sql("SELECT total FROM marts.mart")[0][0]
        except psycopg.errors.UndefinedTable:
            return None

    def deliver_the_first_files():
        """All at once, or a run could end between two of them, and make the table change twice."""
        for name, value in (("bad_1.csv", "tbc"), ("n_1.csv", 60), ("s_1.csv", 30)):
            site.drop(f"../first/{name}", value)
        (site.root / "first").replace(site.inbox)

    with serving(site.root, programs / "dagster", "dev") as api:
        eventually(lambda: any(tick["status"] == "SKIPPED" for tick in api.ticks("automation")), 240)
        for change, expected in [
            (deliver_the_first_files, 90),
            (lambda: site.deliver("n_1.csv", 50), 80),
            (lambda: site.deliver("n_2.csv", 40), 70),
            (lambda: (site.inbox / "s_1.csv").unlink(), 40),
            (lambda: run(site.root, programs / "data-engine", "restore", "sales"), 70),
        ]:
            change()
            eventually(lambda expected=expected: total() == expected, 300)
        eventually(api.is_idle)
        for _ in range(2):
            api.next_tick("automation")
        models = [one["status"] for one in api.runs() if one["jobName"] == "__ASSET_JOB"]
        assert (models, api.materializations("finance", "sales", "raw_sales")) == (["SUCCESS"] * 5, 5)
        assert api.partitions("finance", "sales")["red"] == ["bad_1.csv"]
