"""Each `format_N` folder is a project as a release left it, with `.state` named `state`. Never edit one.

`format_1` is the smallest such project. The others are written by `make.py`.
"""

import gzip
import json
import shutil
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

from data_engine import DataEngineError

HERE = Path(__file__).parent


def unpack(site, stored):
    shutil.copytree(stored, site.root, dirs_exist_ok=True)
    for state in list(site.root.glob("workspaces/**/state")):
        state.rename(state.with_name(".state"))
    for packed in list(site.root.rglob("*.gz")):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))


def restore(site, stored, **changes):
    unpack(site, stored)
    record = json.loads((stored / "record.json").read_text()) | changes
    event = dg.AssetMaterialization(
        ["ws", "docs"], partition="a.csv", metadata={"data_engine/record": record}
    )
    site.instance.report_runless_asset_event(event)


def unpack_with_events(site, stored):
    unpack(site, HERE / stored)
    for event in json.loads((HERE / stored / "events.json").read_text()):
        kind = dg.AssetMaterialization if event["materialized"] else dg.AssetObservation
        metadata = {"data_engine/record": event["record"]}
        site.instance.report_runless_asset_event(
            kind(["ws", event["flow"]], partition=event["partition"], metadata=metadata)
        )


def test_records_and_stored_steps_of_format_1_open(site):
    restore(site, HERE / "format_1")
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
    restore(site, HERE / "format_1", format=99)
    with pytest.raises(DataEngineError, match="format 99"):
        site.tick()


FLOWS = ("kept", "usual", "by_hand", "batch", "total")


@pytest.mark.parametrize(
    ("stored", "lost"),
    [
        ("format_1_tables", None),
        ("format_2", None),
        pytest.param("format_1_tables", ".state", marks=pytest.mark.slow),
        pytest.param("format_2", ".state", marks=pytest.mark.slow),
    ],
)
def test_a_stored_project_opens_whole_runs_nothing_again_and_goes_on_following_its_folder(site, stored, lost):
    unpack_with_events(site, stored)
    for state in list(site.root.rglob(lost)) if lost else ():
        shutil.rmtree(state)

    def rows(table):
        return [n for (n,) in site.sql(f"SELECT n FROM {table} ORDER BY n")]

    def row_ids():
        return [
            site.sql(f"SELECT rowid FROM {table}") for table in ("kept", "usual", "by_file", "batch", "log")
        ]

    before = row_ids(), {path: path.stat().st_mtime_ns for path in site.out.rglob("*.*")}
    site.sync(*FLOWS)
    assert (row_ids(), {path: path.stat().st_mtime_ns for path in site.out.rglob("*.*")}) == before
    # Release 0.1 kept a deleted file's rows by default, and they stay kept.
    was_kept = stored.startswith("format_1")
    assert site.states("kept") == {"a.csv": "done", "b.csv": "done", "c.csv": "orphaned"}
    assert site.states("usual")["c.csv"] == ("orphaned" if was_kept else "removed")
    assert ("Say which you mean" in site.command("status", "usual").stdout) == was_kept
    if not (was_kept or lost):
        assert site.command("restore", "usual").exit_code == 0

    (site.inbox / "a.csv").rename(site.inbox / "z.csv")
    site.drop("b.csv", 20)
    site.sync(*FLOWS)
    assert rows("kept") == [1, 3, 20]
    assert rows("usual") == ([1, 20] if lost and not was_kept else [1, 3, 20])
    assert (rows("by_file"), rows("batch"), rows("log")) == ([1, 20], [1, 20], [1, 2, 3, 20])
    assert site.outputs("kept") == {"b.parquet": [20], "c.parquet": [3], "z.parquet": [1]}
    assert site.outputs("total") == {"total.parquet": [24]}


def rename_module(site, old, new, *edit):
    module = site.workspace / f"flow_modules/{old}.py"
    module.with_stem(new).write_text(module.read_text().replace(*edit or ("", "")))
    module.unlink()


def values(site, table):
    return [n for (n,) in site.sql(f"SELECT n FROM {table} ORDER BY n")]


@pytest.mark.parametrize("edit", [(), pytest.param(("Docs", "Papers"), marks=pytest.mark.slow)], ids=str)
def test_a_module_that_is_renamed_before_its_first_look_takes_over_what_release_0_1_stored(site, edit):
    unpack_with_events(site, "format_1_tables")
    for name in ("kept", "usual", "by_hand"):
        rename_module(site, name, f"new_{name}", *edit)
    site.sync("new_kept", "new_usual", "new_by_hand")
    assert [values(site, table) for table in ("kept", "usual", "log")] == [[1, 2, 3]] * 3
    assert site.states("new_usual") == {"a.csv": "done", "b.csv": "done", "c.csv": "orphaned"}
    assert "ws/usual" not in site.command("status").output


@pytest.mark.slow
def test_a_flow_on_other_files_of_the_same_names_takes_over_nothing_from_release_0_1(site):
    unpack_with_events(site, "format_1_tables")
    rename_module(site, "usual", "other", "../../inbox", "../../inbox/other")
    site.drop("other/a.csv", 10)
    site.sync("other")
    assert values(site, "usual") == [1, 2, 3, 10]


@pytest.mark.slow
def test_rows_of_release_0_1_that_nothing_ties_to_a_renamed_module_are_listed_until_forgotten(site):
    unpack(site, HERE / "format_1_tables")
    rename_module(site, "usual", "new_usual")
    site.sync("new_usual")
    assert "ws/usual: 3 orphaned" in site.command("status").output
    site.command("forget", "usual")
    assert values(site, "usual") == [1, 2]


@pytest.mark.slow
def test_rows_that_a_script_doubled_after_such_a_rename_go_once_the_events_are_read(site):
    unpack_with_events(site, "format_1_tables")
    rename_module(site, "usual", "new_usual")
    site.load("new_usual").run_once()
    site.sync("new_usual")
    assert values(site, "usual") == [1, 2, 3]
