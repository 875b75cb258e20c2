"""Each `format_N` folder is a project as a release left it, with `.state` named `state`. Never edit one.

`format_1` is the smallest such project. The others are written by `make.py`, which had only its first five
flows when it wrote `format_1_tables` and `format_2`.
"""

import json
import shutil

import dagster as dg
import polars as pl
import pytest

from data_engine import DataEngineError
from data_engine.runtime.tick import recover_and_look
from tests.stored.projects import HERE, driven, keep_only, lose, sync, tables, unpack, values


def report(site, events):
    for event in events:
        kind = dg.AssetMaterialization if event["materialized"] else dg.AssetObservation
        metadata = {"data_engine/record": event["record"]}
        site.instance.report_runless_asset_event(
            kind(["ws", event["flow"]], partition=event["partition"], metadata=metadata)
        )


def unpack_the_smallest(site, **changes):
    unpack(site, "format_1")
    record = json.loads((HERE / "format_1/record.json").read_text()) | changes
    report(site, [{"flow": "docs", "partition": "a.csv", "materialized": True, "record": record}])


def test_records_and_stored_steps_of_format_1_open(site):
    unpack_the_smallest(site)
    written = (site.out / "docs/a.parquet").stat().st_mtime_ns
    site.sync()
    assert (site.out / "docs/a.parquet").stat().st_mtime_ns == written
    assert not (site.root / "workspaces/.state/owners").exists()
    assert site.states() == {"a.csv": "done"}

    site.flow("Flow(group='Docs').load('docs')", name="rollup")
    assert site.load("rollup").preview().collect().item() == 2

    site.write("config/rates.toml", "factor = 5")
    assert site.launch(asset_selection=[dg.AssetKey(["ws", "docs", "scale"])], partition_key="a.csv").success
    assert pl.read_parquet(site.metadata("docs", "scale")["path"]).item() == 5


def test_a_record_from_a_later_release_is_refused(site):
    unpack_the_smallest(site, format=99)
    with pytest.raises(DataEngineError, match="format 99"):
        site.tick()


def test_a_store_from_a_later_release_is_refused(files):
    direct = driven(files, unpack(files, "format_3"))
    for entry in files.root.glob("workspaces/.state/store/log/*/*"):
        entry.write_text(json.dumps(json.loads(entry.read_text()) | {"format": 99}))
    lose(direct, "ledger")
    with pytest.raises(DataEngineError, match="The store has format 99"):
        direct.tick("usual")


FLOWS = ("kept", "usual", "by_hand", "batch", "total")


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


def untouched(site):
    """What changes if a step runs, or an output is written. Keyed rows are written anew by an upgrade."""
    rows = {name: rows for name, rows in tables(site, "rowid, n").items() if not name.startswith("keyed")}
    return rows, {path: path.stat().st_mtime_ns for path in site.out.rglob("*.*")}, site.calls()


@pytest.mark.parametrize(
    ("stored", "lost"),
    [
        ("format_1_tables", None),
        slow("format_2", None),
        slow("format_3", None),
        slow("format_1_tables", ".state"),
        slow("format_2", ".state"),
        slow("format_3", ".state"),
    ],
)
def test_a_stored_project_opens_whole_runs_nothing_again_and_goes_on_following_its_folder(site, stored, lost):
    report(site, unpack(site, stored))
    keep_only(site, FLOWS)
    for state in list(site.root.rglob(lost)) if lost else ():
        shutil.rmtree(state)

    before = untouched(site)
    site.sync(*FLOWS)
    assert untouched(site) == before
    # Release 0.1 kept a deleted file's rows by default, and they stay kept.
    was_kept = stored.startswith("format_1")
    assert site.states("kept") == {"a.csv": "done", "b.csv": "done", "c.csv": "orphaned"}
    assert site.states("usual").get("c.csv") == ("orphaned" if was_kept else None if lost else "removed")
    assert ("Say which you mean" in site.command("status", "usual").stdout) == was_kept
    if not (was_kept or lost):
        assert site.command("restore", "usual").exit_code == 0

    (site.inbox / "a.csv").rename(site.inbox / "z.csv")
    site.drop("b.csv", 20)
    sync(driven(site))
    assert values(site, "kept") == [1, 3, 20]
    assert values(site, "usual") == ([1, 20] if lost and not was_kept else [1, 3, 20])
    assert [values(site, table) for table in ("by_file", "batch", "log")] == [[1, 20], [1, 20], [1, 2, 3, 20]]
    assert site.outputs("kept") == {"b.parquet": [20], "c.parquet": [3], "z.parquet": [1]}
    assert site.outputs("total") == {"total.parquet": [24]}


@pytest.mark.parametrize(
    ("stored", "lost"),
    [
        ("format_2_more", ""),
        ("format_3", ""),
        slow("format_2_more", "ledger"),
        slow("format_2_more", "history"),
        slow("format_3", "ledger"),
        slow("format_3", "history"),
    ],
)
def test_hidden_set_aside_and_archived_rows_are_in_the_store_with_no_step_run(files, stored, lost):
    direct = driven(files, unpack(files, stored))
    for flow in FLOWS:
        (files.workspace / f"flow_modules/{flow}.py").unlink()
    rows, before = tables(files), untouched(files)
    lose(direct, lost)
    sync(direct)
    assert (tables(files), untouched(files)) == (rows, before)
    assert direct.states("archived") == {"a.csv": "archived", "a~2.csv": "archived"}
    assert direct.states("resent") == {
        "east_v1.csv": "superseded",
        "east_v2.csv": "done",
        "west_v1.csv": "failed",
    }
    assert not files.sql("SELECT 1 FROM information_schema.tables WHERE table_name LIKE 'hidden%'")
    assert not list(files.root.glob("workspaces/.state/set_aside/ws/keyed/*"))

    shutil.rmtree(files.workspace / "databases")
    (files.root / "orders/b.csv").unlink()
    (files.root / "orders/d.csv").unlink()
    sync(direct)
    direct.forget("d.csv", flow="keyed_kept")
    for flow in ("keyed", "mailed", "stored"):
        assert direct.restore("c.csv", flow=flow) == ["restored c.csv"]
    sync(direct)
    assert (values(files, "keyed"), values(files, "total")) == ([1, 2, 300, 400, None], [703])
    assert values(files, "keyed_kept") == [1, 20, 300, 400, None]
    assert (values(files, "archived"), values(files, "resent")) == ([1, 2], [2, 5])
    assert files.outputs("mailed") == {"a.parquet": [1], "b.parquet": [2], "c.parquet": [3]}
    assert files.outputs("stored") == {"a.parquet": [2, 4], "c.parquet": [600, 800]}
    assert files.calls() == []


def rename_module(site, old, new, *edit):
    module = site.workspace / f"flow_modules/{old}.py"
    module.with_stem(new).write_text(module.read_text().replace(*edit or ("", "")))
    module.unlink()


@pytest.mark.parametrize(
    ("stored", "edit"),
    [
        slow("format_1_tables", ()),
        slow("format_1_tables", ("Docs", "Papers")),
        slow("format_2", ()),
    ],
    ids=str,
)
def test_a_module_that_is_renamed_before_its_first_look_takes_over_what_was_stored(files, stored, edit):
    direct = driven(files, unpack(files, stored))
    for name in ("kept", "usual", "by_hand"):
        rename_module(files, name, f"new_{name}", *edit)
    sync(direct, "new_kept", "new_usual", "new_by_hand")
    usual, state = ([1, 2], "removed") if stored == "format_2" else ([1, 2, 3], "orphaned")
    assert [values(files, table) for table in ("kept", "log", "usual")] == [[1, 2, 3], [1, 2, 3], usual]
    assert direct.states("new_usual") == {"a.csv": "done", "b.csv": "done", "c.csv": state}
    assert "ws/usual" not in files.command("status").output


@pytest.mark.slow
def test_a_flow_on_other_files_of_the_same_names_takes_over_nothing_from_release_0_1(files):
    direct = driven(files, unpack(files, "format_1_tables"))
    rename_module(files, "usual", "other", "../../inbox", "../../inbox/other")
    files.drop("other/a.csv", 10)
    sync(direct, "other")
    assert "data-engine rename usual other" in recover_and_look(direct.open("other")).paused
    assert values(files, "usual") == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "left"), [("forget usual", [1, 2]), ("rename usual new_usual", [1, 2, 3])]
)
def test_rows_of_release_0_1_that_nothing_ties_to_a_renamed_module_wait_for_a_person(files, command, left):
    unpack(files, "format_1_tables")
    rename_module(files, "usual", "new_usual")
    sync(direct := driven(files), "new_usual")
    assert "ws/usual: 3 orphaned" in files.command("status").output
    assert files.command(*command.split()).exit_code == 0
    sync(direct, "new_usual")
    assert values(files, "usual") == left


@pytest.mark.slow
def test_a_script_does_not_double_the_rows_after_such_a_rename(files):
    direct = driven(files, unpack(files, "format_1_tables"))
    rename_module(files, "usual", "new_usual")
    with pytest.raises(DataEngineError, match="data-engine rename usual new_usual"):
        files.load("new_usual").run_once()
    assert values(files, "usual") == [1, 2, 3]
    assert files.command("rename", "usual", "new_usual").exit_code == 0
    sync(direct, "new_usual")
    assert values(files, "usual") == [1, 2, 3]
