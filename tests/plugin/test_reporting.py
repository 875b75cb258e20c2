"""What Dagster is told of each file and of the flow, by runs and by ticks."""

import gc
import shutil

import dagster as dg
import pytest
import xlsxwriter

from data_engine.errors import DataEngineError
from data_engine.ledger.ledger import open_ledger
from data_engine_dagster.history import RECORD_ENTRY
from data_engine_dagster.reporting import flow_checks, tick_reporter
from tests.support import shown
from tests.support.site import instance_config

NUMBERS = ".step(lambda c: note(c.source.path.name)).read(columns={'n': pl.Int64})"
TABLE = dg.AssetKey(["ws", "docs", "t"])
GREEN, RED = "MATERIALIZED", "FAILED"


def test_the_health_check_lists_every_file_that_is_not_done_and_is_written_only_on_a_change(
    site, monkeypatch
):
    monkeypatch.setattr(tick_reporter, "RECHECK_STATUSES_SECONDS", 0)
    site.flow(f"inbox(extensions='csv'){NUMBERS}")
    for name in ("good.csv", "gone.csv"):
        site.drop(name)
    site.drop("*bad* <b>.csv", "x" * 500)
    (site.inbox / "notes.pdf").touch()
    site.sync()
    (site.inbox / "gone.csv").unlink()
    site.sync()

    health, files = shown.check(site), shown.listed(site)
    assert (health.passed, health.description) == (False, r"\*bad\* \<b\>.csv failed.")
    assert health.metadata["counts"].value == "1 done, 1 failed, 1 removed, 1 ignored"
    assert [(name, state) for name, (state, _) in files.items()] == [
        ("*bad* <b>.csv", "failed"),
        ("notes.pdf", "ignored"),
        ("gone.csv", "removed"),
    ]
    assert files["notes.pdf"][1] == "not .csv"
    assert "data-engine restore" in files["gone.csv"][1]
    assert site.tick().skip_message.startswith("*bad* <b>.csv failed.")

    events = shown.event_count(site)
    site.tick()
    site.reload()
    site.tick()
    assert shown.event_count(site) == events


def test_a_flow_that_is_seldom_looked_at_has_its_checks_told_by_its_runs(site):
    site.flow(f"inbox(interval='1h'){NUMBERS}")
    site.drop("a.csv")
    site.drop("b.csv", "tbc")
    site.launch(request=site.tick().run_requests[0])
    assert shown.check(site).metadata["counts"].value == "1 done, 1 failed"


@pytest.mark.slow
def test_long_reasons_and_long_lists_are_cut(site, monkeypatch):
    monkeypatch.setattr(flow_checks, "MOST_ROWS", 2)
    site.flow("inbox().step(fail)", "def fail(context):\n    raise ValueError('x' * 999)")
    for name in "abc":
        site.drop(f"{name}.csv")
    site.sync()
    assert [len(reason) for _, reason in shown.listed(site).values()] == [300, 300]
    assert shown.check(site).metadata["not listed"].value.startswith("1 more")


@pytest.mark.slow
def test_superseded_archived_and_orphaned_files_are_listed_with_their_reasons(site):
    site.flow("inbox(pattern='s_{n:d}.csv', latest_by=()).step(read)")
    site.flow("inbox(source='../../drop', archive='../../archive').read()", name="moved")
    site.flow("inbox(on_delete='keep').read()", name="kept")
    for name in ("s_1.csv", "s_2.csv", "old.csv", "../drop/a.csv"):
        site.drop(name)
    site.sync("docs", "moved", "kept")
    (site.inbox / "old.csv").unlink()
    site.sync("kept")
    assert shown.listed(site)["s_1.csv"][0] == "superseded"
    assert "s_2.csv" in shown.listed(site)["s_1.csv"][1]
    assert shown.listed(site, "kept") == {"old.csv": ("orphaned", "gone; its outputs are kept")}
    assert shown.listed(site, "moved")["a.csv"][0] == "archived"
    assert site.colours("moved") == {"a.csv": GREEN}
    assert len(site.instance.fetch_materializations(dg.AssetKey(["ws", "moved"]), 9).records) == 1


def test_a_vanished_folder_and_code_that_no_longer_loads_fail_the_health_check(site):
    site.flow("inbox().read()")
    site.drop("a.csv")
    site.sync()
    assert shown.check(site).passed
    site.inbox.rename(site.root / "away")
    assert site.tick().skip_message.startswith("The listing is in doubt. The folder")
    assert (shown.check(site).passed, shown.check(site).severity.value) == (False, "ERROR")
    (site.root / "away").rename(site.inbox)
    site.tick()
    assert shown.check(site).passed

    site.flow("1 / 0")
    with pytest.raises(DataEngineError):
        site.tick()
    assert "ZeroDivisionError" in shown.check(site).description


@pytest.mark.slow
def test_copies_and_an_unclear_on_delete_are_warned_of(site):
    site.flow("inbox(on_delete='keep').read().write_table('db.duckdb', 't')")
    shutil.copy(site.drop("a.csv"), site.inbox / "b.csv")
    site.drop("c.csv", 3)
    site.sync()
    warning = shown.check(site, "no_duplicate_files")
    assert (warning.passed, warning.severity.value) == (False, "WARN")
    assert [row.data for row in warning.metadata["files"].records] == [
        {"file": "b.csv", "has the same bytes as": "a.csv"}
    ]

    site.flow("inbox().read()", name="usual")
    site.drop("b.csv", 2)
    (site.inbox / "c.csv").unlink()
    site.sync()
    site.flow("inbox().read().write_table('db.duckdb', 't')")
    site.reload()
    site.sync()
    assert shown.check(site, "no_duplicate_files").passed
    assert "Say which you mean" in shown.check(site, "on_delete_is_clear").description
    checks = site.definitions.resolve_asset_graph().asset_check_keys
    assert [key.asset_key for key in checks if key.name == "on_delete_is_clear"] == [shown.KEY]


@pytest.mark.parametrize("on_delete", ["set_aside", "keep"])
def test_a_file_that_loaded_broke_and_was_deleted_does_not_stay_red(site, on_delete):
    site.flow(f"inbox(on_delete='{on_delete}'){NUMBERS}")
    site.drop("a.csv")
    site.drop("b.csv", 2)
    site.sync()
    site.drop("b.csv", "tbc")
    site.sync()
    assert site.colours()["b.csv"] == RED
    (site.inbox / "b.csv").unlink()
    site.sync()
    assert site.colours() == {"a.csv": GREEN} | ({"b.csv": GREEN} if on_delete == "keep" else {})
    assert shown.check(site).passed


def test_a_renamed_files_last_event_names_its_new_name(site):
    site.flow("inbox().read()")
    site.drop("a.csv")
    site.sync()
    (site.inbox / "a.csv").rename(site.inbox / "b.csv")
    site.sync()
    assert shown.observations(site, "a.csv")[0].description == "renamed to b.csv"


def test_one_check_lists_the_rejected_cells_and_the_health_check_their_files(site, monkeypatch):
    site.flow("inbox().read(columns={'n': pl.Int64}, max_rejects=5).write_parquet()")
    site.drop("clean.csv")
    with xlsxwriter.Workbook(site.inbox / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([("n", "other"), (1, 1), ("tbc", 2), (3, 3)]):
            sheet.write_row(number, 0, row)
        sheet.write_formula(3, 1, "=1/0", None, "#DIV/0!")
    with xlsxwriter.Workbook(site.inbox / "warned.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ("n", "other"))
        sheet.write_row(1, 0, (1,))
        sheet.write_formula(1, 1, "=1/0", None, "#DIV/0!")
    site.sync()
    rejects = shown.check(site, "no_rejected_rows")
    assert (rejects.passed, rejects.partition) == (False, None)
    [reject] = rejects.metadata["rejects"].records
    assert [reject.data[name] for name in ("file", "sheet", "row", "column", "value")] == [
        "a.xlsx",
        "Sheet1",
        "3",
        "n",
        "tbc",
    ]
    assert "not a number" in reject.data["reason"]
    assert sorted(shown.listed(site)) == ["a.xlsx", "warned.xlsx"]
    assert "#DIV/0! was read as null" in shown.listed(site)["warned.xlsx"][1]
    assert site.metadata("docs", partition="a.xlsx")["rows in rejects"] == 1
    assert site.metadata("docs", partition="a.xlsx")["error cells read as empty"] == 1

    monkeypatch.setattr(flow_checks, "MOST_REJECTS", 1)
    site.drop("b.csv", "1", "tbc")
    site.sync()
    rejects = shown.check(site, "no_rejected_rows")
    assert (len(rejects.metadata["rejects"].records), "The first 1 are" in rejects.description) == (1, True)


@pytest.mark.slow
def test_a_tick_tells_what_run_once_and_restore_did(site):
    site.flow(f"inbox(mode='manual'){NUMBERS}.expect(not_null='n').write_parquet()")
    site.drop("a.csv")
    site.drop("b.csv", "tbc")
    with pytest.raises(DataEngineError):
        site.load().run_once()
    site.tick()
    assert site.colours() == {"a.csv": GREEN, "b.csv": RED}
    assert "tbc" in shown.observations(site, "b.csv")[0].description
    assert site.metadata("docs", partition="a.csv")[RECORD_ENTRY]["key"] == "a.csv"
    assert sorted(open_ledger(site.workspace.parent / ".state").told("ws/docs")) == ["a.csv", "b.csv"]

    site.drop("b.csv", 2)
    (site.inbox / "a.csv").unlink()
    site.launch()
    assert site.partitions() == ["b.csv"]
    assert site.command("restore", "docs").stdout == "restored a.csv\n"
    site.tick()
    assert site.metadata("docs", partition="a.csv")["note"] == "gone; its outputs were restored"
    assert site.partitions() == ["a.csv", "b.csv"]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["runs", "everything"])
def test_what_dagster_has_lost_is_told_again_and_no_step_runs(site, empty_home, monkeypatch, loss):
    site.flow(f"inbox(){NUMBERS}.expect(not_null='n').write_parquet().write_table('db.duckdb', 't')")
    site.flow("inbox(run_as='batch').step(lambda c: note('batch'))", name="whole")
    site.drop("a.csv")
    site.drop("b.csv", "tbc")
    monkeypatch.setattr(tick_reporter, "RECHECK_STATUSES_SECONDS", 0)
    monkeypatch.setattr("data_engine_dagster.reporting.partitions.RECHECK_PARTITIONS_SECONDS", 0)
    site.sync("docs", "whole")
    site.calls()
    for run in site.instance.get_runs() if loss == "runs" else ():
        site.instance.delete_run(run.run_id)
    new_home = shutil.copytree(empty_home, site.root / "new_home") if loss == "everything" else site.home
    (new_home / "dagster.yaml").write_text(instance_config(new_home))
    with dg.DagsterInstance.from_config(str(new_home)) as site.instance:
        assert (site.sync("docs", "whole"), site.calls()) == ([], [])
        assert site.colours() == {"a.csv": GREEN, "b.csv": RED}
        assert RECORD_ENTRY in site.metadata("docs", partition="a.csv")
        assert RECORD_ENTRY in site.metadata("whole")
        assert site.metadata("docs", "t")["dagster/row_count"] == 1
        assert "tbc" in shown.observations(site, "b.csv")[0].description
        assert shown.check(site, "expect").passed
        events = shown.event_count(site)
        site.sync("docs", "whole")
        assert shown.event_count(site) == events


def test_news_stays_in_the_ledger_until_its_events_are_stored(site, monkeypatch):
    site.flow("inbox().step(read)")
    site.drop("a.csv")
    site.drop("b.csv")
    store = type(site.instance.event_log_storage).store_event

    def refuse_assets(storage, event):
        if event.dagster_event_type == dg.DagsterEventType.ASSET_MATERIALIZATION:
            raise OSError("The event log is away.")
        store(storage, event)

    with monkeypatch.context() as away:
        away.setattr(type(site.instance.event_log_storage), "store_event", refuse_assets)
        site.launch()
        ledger = open_ledger(site.workspace.parent / ".state")
        assert (sorted(ledger.files("ws/docs")), ledger.told("ws/docs")) == (["a.csv", "b.csv"], {})
    gc.collect()  # This frees the run's lock, as the end of its process would.
    site.sync()
    assert (site.colours(), site.calls()) == ({"a.csv": GREEN, "b.csv": GREEN}, ["a.csv", "b.csv"])


def test_wiping_a_table_makes_the_files_due(site):
    site.flow("inbox().step(read).write_table('db.duckdb', 't')")
    site.drop("a.csv")
    site.sync()
    site.instance.wipe_assets([TABLE])
    site.sync()
    assert (site.calls(), site.sql("SELECT n FROM t")) == (["a.csv", "a.csv"], [(1,)])
    assert site.metadata("docs", "t")["dagster/row_count"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("keyed", [False, True])
def test_a_flow_may_be_edited_to_have_other_checks_and_outputs_with_no_reload(site, keyed):
    site.flow("inbox().step(read, asset=True).expect(not_null='n').write_parquet('old')")
    site.drop("a.csv")
    site.sync()
    site.flow(
        "inbox().read(max_rejects=1).check(lambda c: True, label='New').write_parquet().write_table('db.duckdb', 't')"
    )
    if keyed:
        assets = [site.definitions.resolve_assets_def(shown.KEY)]
        run = dg.materialize(assets, instance=site.instance, partition_key="a.csv")
    else:
        run = site.launch()
    assert run.success
    assert (site.outputs()["a.parquet"], site.sql("SELECT n FROM t")) == ([1], [(1,)])
    assert (site.sync(), site.colours()) == ([], {"a.csv": GREEN})


def test_a_materialization_shows_its_inputs_and_a_mistyped_date_is_the_whole_failure(site):
    site.flow("inbox(mode='manual').date_range_input('period', 'Period').step(read).expect(not_null='n')")
    site.drop("a.csv")
    dg.Definitions.validate_loadable(site.definitions)
    graph = site.definitions.resolve_asset_graph()
    assert not graph.materializable_asset_keys
    assert dg.AssetCheckKey(shown.KEY, "expect") in graph.asset_check_keys
    mistyped = site.launch(config={"inputs": {"period": {"start": "2026-13-01", "end": "2026-01-31"}}})
    [failure] = mistyped.get_step_failure_events()
    error = failure.step_failure_data.error
    assert "'2026-13-01', which is not a date. The calendar has no such day." in error.message
    assert (error.cause, error.context) == (None, None)
    site.launch(config={"inputs": {"period": {"start": "2026-01-01", "end": "2026-01-31"}}})
    assert site.metadata("docs")["input: period"] == "2026-01-01 to 2026-01-31"


def test_a_step_that_runs_alone_shows_how_old_its_input_is(site):
    site.flow("inbox().read().step(lambda c: c.current * 2, label='Double', asset=True).write_parquet()")
    site.drop("a.csv")
    site.sync()
    assert "input_stored_at_utc" not in site.metadata("docs", "double")
    site.launch(partition_key="a.csv", asset_selection=[dg.AssetKey(["ws", "docs", "double"])])
    assert site.metadata("docs", "double")["input_stored_at_utc"].endswith("+00:00")
