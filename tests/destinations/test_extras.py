import subprocess
import sys

import pytest

from data_engine.errors import DataEngineError
from data_engine.ledger.database import LedgerDatabase

LIBRARIES = {"psycopg", "deltalake", "s3fs", "adlfs", "dlt"}
WATCH = "Flow(group='D').watch(mode='manual', source='../../inbox').read()"


@pytest.mark.parametrize(
    ("extra", "library", "write"),
    [
        ("postgres", "psycopg", "write_table('postgresql://me:hunter2@127.0.0.1:1/db', 't')"),
        ("warehouse", "dlt", "write_table('mysql://me:hunter2@127.0.0.1:1/db', 's.t')"),
        ("delta", "deltalake", "write_delta('t')"),
        ("s3", "s3fs", "mirror(root='s3://bucket/out').write_parquet()"),
    ],
)
def test_a_missing_extra_is_named(files, monkeypatch, extra, library, write):
    monkeypatch.setitem(sys.modules, library, None)
    files.flow(f"{WATCH}.{write}")
    files.drop("a.csv")
    with pytest.raises(DataEngineError, match=f"needs the extra `{extra}`") as raised:
        files.load().run_once()
    assert "hunter2" not in str(raised.value)


def test_a_ledger_in_postgres_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(DataEngineError, match="needs the extra `postgres`"):
        LedgerDatabase("postgresql://127.0.0.1:1/db", tmp_path)


@pytest.mark.slow
def test_a_local_flow_imports_no_library_of_an_extra(files):
    files.flow("inbox().read().write_parquet().write_table('db.duckdb', 't', key='n')")
    files.drop("a.csv")
    script = "import sys, data_engine; data_engine.load_flow('docs', data_root=sys.argv[1]).run_once(); print(*sys.modules)"
    imported = set(
        subprocess.check_output([sys.executable, "-c", script, files.workspace], text=True).split()
    )
    assert "duckdb" in imported and not imported & LIBRARIES
