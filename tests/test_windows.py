"""What Windows does differently, as far as any system can show it."""

import ast
import ctypes
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import duckdb
import polars as pl
import pytest

from data_engine.runtime import failures
from data_engine.runtime.looking import listing
from data_engine.sources import entries
from data_engine.storage import fingerprints, locks
from data_engine.storage.duckdb import session
from tests.support.site import DATA_ENGINE, REPO

WINDOWS = SimpleNamespace(platform="win32")
POSIX_ONLY = re.compile(
    r"\b(SIG(KILL|QUIT|STOP|CONT|HUP)|os\.(geteuid|getuid|killpg|fork|mkfifo)|import (fcntl|grp|pwd|resource))\b"
)


def run_on_import(node):
    if isinstance(node, ast.FunctionDef):
        for part in (*node.decorator_list, *node.args.defaults):
            yield from run_on_import(part)
    elif isinstance(node, ast.Attribute | ast.Import):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from run_on_import(child)


def test_no_module_needs_posix_to_be_imported():
    for folder in ("data_engine", "data_engine_dagster", "tests"):
        for path in (REPO / folder).rglob("*.py"):
            if POSIX_ONLY.search(text := path.read_text(encoding="utf-8")):
                assert not list(filter(POSIX_ONLY.search, run_on_import(ast.parse(text)))), path


def test_no_command_in_the_manual_has_a_comment_that_cmd_would_take_for_arguments():
    for page in (REPO / "README.md", *(REPO / "docs").glob("*.md")):
        text = page.read_text(encoding="utf-8")
        assert not re.findall(r"^(?:\$ )?(?:pip|uv|data-engine|dg|dagster|cd) .* #.*", text, re.M), page


@pytest.mark.slow
def test_redirected_output_holds_any_name(site):
    site.flow("inbox().read()")
    site.drop("Łeba.csv")
    variables = site.environment | {"PYTHONIOENCODING": "cp1252"}
    assert "Łeba.csv".encode() in subprocess.check_output([*DATA_ENGINE, "status", "docs"], env=variables)


def test_a_database_in_use_is_known_in_any_language(monkeypatch):
    words = "Der Prozess kann nicht auf die Datei zugreifen."
    message = f'IO Error: Cannot open file "C:\\a.duckdb": {words}\r\n'
    assert session.is_open_elsewhere(
        duckdb.IOException(f"{message}\nFile is already open in \nx.exe (PID 4)")
    )
    monkeypatch.setattr(session, "sys", WINDOWS)
    monkeypatch.setattr(ctypes, "FormatError", {32: words}.get, raising=False)
    assert failures.database_in_use(duckdb.IOException(message)) == "C:\\a.duckdb"
    assert not session.is_open_elsewhere(duckdb.IOException(message.replace(words, "Zugriff verweigert")))


def test_a_lock_file_that_is_being_deleted_is_waited_for_but_a_forbidden_one_is_not(tmp_path, monkeypatch):
    refusals, real_open = iter(range(3)), Path.open

    def refusing(path, *arguments, **options):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(locks, "sys", WINDOWS)
    monkeypatch.setattr(Path, "open", refusing)
    with locks.Lock(tmp_path / "a.lock", "It"):
        assert locks.Lock(tmp_path / "a.lock", "It").is_taken()
    refusals = iter(range(sys.maxsize))
    monkeypatch.setattr(locks, "_LONGEST_DELETION", 0.01)
    with pytest.raises(PermissionError):
        locks.Lock(tmp_path / "a.lock", "It").acquire()


def test_a_file_has_one_signature_whichever_time_python_calls_its_ctime(monkeypatch):
    def signature(**times):
        return fingerprints.signature_from(SimpleNamespace(st_size=1, st_mtime_ns=2, **times))

    monkeypatch.setattr(fingerprints, "sys", WINDOWS)
    listed = signature(st_ctime_ns=3, st_birthtime_ns=3)
    assert signature(st_ctime_ns=9, st_birthtime_ns=3) == signature(st_ctime_ns=3) == listed
    assert signature(st_ctime_ns=4, st_birthtime_ns=4) != listed


def test_a_remote_key_that_names_a_device_is_not_downloaded(monkeypatch):
    monkeypatch.setattr(entries, "sys", WINDOWS)
    for key in ("aux.csv", "in/NUL", "Con .tar.gz", "com1/a.csv", "a:b.csv"):
        assert entries.why_unsafe(key), key
    for key in ("auxiliary.csv", "in/my aux.csv", "com10.csv", "a.con"):
        assert not entries.why_unsafe(key), key


@pytest.mark.parametrize("watch", ["run_as='batch', source=URL", "source=None"])
def test_remote_files_whose_names_differ_only_in_case_never_overwrite_each_other(
    files, memory, monkeypatch, caplog, watch
):
    for name, n in (("A.csv", 1), ("a.csv", 2), ("b.csv", 3)):
        memory.put(name, f"n\n{n}\n".encode())
    files.flow(
        f"inbox(mode='manual', {watch}).collect('csv', root=URL).map(lambda one: pl.read_csv(one.path))",
        f"URL = {memory.url!r}",
    )
    monkeypatch.setattr(listing, "ignores_case", lambda folder: True)
    assert pl.concat(files.load().preview())["n"].to_list() == [3]
    assert "differ only in case" in caplog.text
