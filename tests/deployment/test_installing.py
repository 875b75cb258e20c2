"""Living beside other packages, and in a project that cannot be written to."""

import json
import subprocess
import sys

import pytest

from tests.deployment.test_journeys import environment, run
from tests.support.postgres import PASSWORD, USER
from tests.support.read_only import read_only
from tests.support.servers import s3_options
from tests.support.site import REPO, snapshot

pytestmark = pytest.mark.server


def test_it_resolves_beside_older_libraries_and_dbt(tmp_path):
    wanted = [f"-e {REPO.as_uri()}[gcs]", "dbt-bigquery", "pyarrow==26.*", "dagster==1.13.20", "duckdb<2"]
    (tmp_path / "wanted.in").write_text("\n".join([*wanted, "sqlalchemy<2.1", "polars<2"]))
    assert "gcsfs==" in run(tmp_path, "uv", "pip", "compile", "--python", sys.executable, "wanted.in")


def stock_postgres_block(server):
    login = {"username": USER, "password": PASSWORD, "hostname": "127.0.0.1", "port": server.port}
    return {"postgres": {"postgres_db": {**login, "db_name": server.new_database()}}}


def test_a_fresh_install_runs_a_read_only_project_on_a_stock_postgres_instance(
    files, s3, postgres, moto_port, tmp_path_factory
):
    outside, server = tmp_path_factory.mktemp("outside"), postgres.server
    run(outside, "uv", "venv", "--python", sys.executable, "installed")
    run(outside, "uv", "pip", "install", "--python", "installed", f"{REPO}[postgres,s3]")
    settings = {"storage": stock_postgres_block(server), "telemetry": {"enabled": False}}
    (outside / "dagster.yaml").write_text(json.dumps(settings))
    options = s3_options(moto_port)
    variables = environment() | {
        "DAGSTER_HOME": str(outside),
        "DATA_ENGINE_STATE": str(outside / "state"),
        "DATA_ENGINE_LEDGER": server.url(server.new_database()),
        "WAREHOUSE_URL": postgres.direct_url,
        "SCHEMA": "staging",
        "AWS_ACCESS_KEY_ID": options["key"],
        "AWS_SECRET_ACCESS_KEY": options["secret"],
        "AWS_ENDPOINT_URL": options["endpoint_url"],
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    files.flow(
        f"Flow(group='Docs').watch(mode='poll', source='{s3.url}', interval='1s', settle=0).read()"
        ".step(lambda context: context.current, save_as='raw', asset=True)"
        ".write_table('${WAREHOUSE_URL}', '${SCHEMA}.t')"
    )
    before = snapshot(files.root)

    def rows_after(*arguments):
        with read_only(files.root) as prefix:
            assert subprocess.run([*prefix, "touch", "proof"], capture_output=True).returncode
            command = [*prefix, outside / "installed/bin/data-engine", *arguments]
            done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stdout + done.stderr
        return postgres.sql("SELECT n FROM staging.t ORDER BY n")

    s3.put("a.csv", b"n\n1\n")
    s3.put("b.csv", b"n\n2\n")
    assert rows_after("run", "--once") == [(1,), (2,)]
    s3.put("a.csv", b"n\n3\n")
    s3.fs.rm_file(f"{s3.root}/b.csv")
    assert rows_after("run", "--once") == [(3,)]
    assert snapshot(files.root) == before
