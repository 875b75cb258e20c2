"""Modules that are renamed or copied, and ledgers that are upgraded or put back."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from data_engine.planning.launches import Launch
from data_engine.runtime.running.run import Run
from tests.runtime.features_together.parts import CODE, TABLE, delete, rows
from tests.stored.test_formats import HERE, unpack
from tests.support.direct import Direct

pytestmark = pytest.mark.slow


def test_a_module_that_is_renamed_during_a_run_waits_for_it(files, direct):
    module = files.flow("inbox().step(read).step(insert)", CODE)
    files.drop("a.csv", 1)
    direct.sync()
    with Run(direct.open(), Launch(force=False), run_id="slow"):
        module.rename(module.with_name("renamed.py"))
        direct.tick("renamed")
    direct.sync("renamed")
    assert rows(files, "log") == [1]


def test_a_new_flow_under_a_renamed_flow_s_old_name_leaves_its_kept_rows(files, direct):
    module = files.flow(f"inbox(on_delete='keep'){TABLE}")
    files.drop("a.csv", 1)
    direct.sync()
    delete(direct, "a.csv")
    module.rename(module.with_name("renamed.py"))
    direct.sync("renamed")
    files.drop("../other/b.csv", 2)
    files.flow(f"inbox(source='../../other', on_delete='remove'){TABLE}")
    direct.sync()
    assert rows(files) == [1, 2]


def test_deleting_the_original_of_a_copied_module_loses_nothing_set_aside(files, direct):
    module = files.flow(f"inbox(){TABLE}")
    files.drop("a.csv", 1)
    direct.sync()
    delete(direct, "a.csv")
    shutil.copy(module, module.with_name("copied.py"))
    files.drop("a.csv", 2)
    direct.sync("copied")
    module.unlink()
    direct.sync("copied")
    direct.restore(flow="copied")
    assert rows(files) == [1, 2]


def test_a_flow_that_gets_an_archive_with_the_upgrade_loads_no_file_twice(files):
    unpack(files, stored := HERE / "format_1_tables")
    direct, events = Direct(files), json.loads((stored / "events.json").read_text())
    direct.history.events = [("run", f"ws/{event['flow']}", event["record"]) for event in events]
    module = files.workspace / "flow_modules" / "usual.py"
    module.write_text(module.read_text().replace("**WATCH", "**WATCH, archive='../../archive'"))
    direct.sync("usual")
    assert rows(files, "usual") == [1, 2, 3]
    assert direct.states("usual") == {"a.csv": "archived", "b.csv": "archived", "c.csv": "orphaned"}


def test_a_backup_of_the_ledger_is_brought_up_to_date_from_the_events(site):
    def copy(source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
            one.backup(other)

    ledger, backup = site.root / "workspaces/.state/ledger.sqlite", site.root / "backup.sqlite"
    site.flow("inbox().step(read).step(insert).step(lambda context: None)", CODE)  # So it has no receipt.
    site.drop("a.csv", 1)
    site.sync()
    copy(ledger, backup)
    site.drop("b.csv", 2)
    site.sync()
    copy(backup, ledger)
    site.drop("c.csv", 3)
    site.sync()
    assert rows(site, "log") == [1, 2, 3]
