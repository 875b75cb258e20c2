"""What the UI's buttons do to a flow with a failed file, a closed month and a flow below it."""

import re
import shutil
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect

from tests.support.dev import DataEngineRun
from tests.support.site import REPO, Site, eventually

pytestmark = pytest.mark.browser

DOCS = (
    "inbox(pattern='s_{month:%Y-%m}*.csv', latest_by='month').step(lambda c: note(c.source.path.name))"
    ".read(columns={'n': pl.Int64}, max_rejects=1).check(is_allowed).write_table('db.duckdb', 't')"
)
IS_ALLOWED = """
def is_allowed(context):
    return context.current["n"].min() > 0
"""
TOTAL = "Flow(group='Docs').watch(mode='upstream', interval='1s').mirror(root='../../out/total').load('docs')"
JANUARY, FEBRUARY = "s_2026-01.csv", "s_2026-02.csv"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("buttons"))
    site.home = None
    shutil.copy(REPO / "dagster.yaml", site.root)
    site.flow(DOCS, IS_ALLOWED)
    site.flow(TOTAL, name="total")
    site.drop(JANUARY, "10", "tbc")
    site.drop(FEBRUARY, -1)
    return site


@pytest.fixture(scope="module")
def ui(project):
    with DataEngineRun(project.root) as dev:
        eventually(lambda: dev.materializations("ws", "total"), 300)
        dev.come_to_rest("ws__docs_sensor")
        assert project.calls() == [JANUARY, FEBRUARY]
        yield dev


def unsynced(ui):
    nodes = ui.query("{ assetNodes { assetKey { path } staleStatus } }")["assetNodes"]
    return [node["assetKey"]["path"] for node in nodes if node["staleStatus"] == "STALE"]


def run_launched_by(ui, click):
    before = {run["id"] for run in ui.runs()}
    click()
    return eventually(lambda: next((run["id"] for run in ui.runs() if run["id"] not in before), None))


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)).last


def test_the_list_of_runs_names_the_flow_the_files_and_the_sensor(page, screenshots):
    page.goto("/runs")
    for text in (f"files: 2, from {JANUARY}", "flow: docs", "ws__docs_sensor"):
        expect(page.get_by_text(text)).to_be_visible()
    page.screenshot(path=screenshots / "runs.png")
    expect(page.get_by_text("version")).to_have_count(0)


def test_one_check_lists_the_rejected_cell(page, screenshots):
    page.goto("/assets/ws/docs?view=checks&checkDetail=no_rejected_rows")
    expect(row(page, "tbc")).to_contain_text(
        re.compile(rf"{JANUARY}\s*3\s*n\s*tbc\s*the value is not a number")
    )
    expect(page.get_by_text("on_delete_is_clear")).to_have_count(0)
    page.screenshot(path=screenshots / "rejects.png")


def test_execute_all_runs_no_step_and_leaves_nothing_unsynced(ui, project, page, screenshots):
    page.goto("/assets/ws/docs?view=checks&checkDetail=is_allowed")
    run = run_launched_by(ui, page.get_by_role("button", name="Execute all").click)
    assert (ui.outcome(run), project.calls(), unsynced(ui)) == ("SUCCESS", [], [])
    page.goto("/assets/ws/docs?view=checks&checkDetail=is_allowed")
    expect(page.get_by_text("Failed", exact=True).first).to_be_visible()
    page.screenshot(path=screenshots / "executed_all.png")


def test_from_asset_failure_runs_the_failed_file_unless_another_succeeded(ui, project):
    [mixed] = [run["id"] for run in ui.runs() if run["status"] == "FAILURE"]
    with pytest.raises(HTTPError, match="500"):  # If Dagster learns to do this, change the manual.
        ui.reexecute(mixed, "FROM_ASSET_FAILURE")
    assert ui.outcome(alone := ui.reexecute(mixed, "FROM_FAILURE")) == "FAILURE"
    assert ui.partitions("ws", "docs")["red"] == [FEBRUARY]
    assert ui.outcome(ui.reexecute(alone, "FROM_ASSET_FAILURE")) == "FAILURE"
    assert (project.calls(), ui.partitions("ws", "docs")["red"]) == ([FEBRUARY] * 2, [FEBRUARY])

    # A run from Materialize has also left the checks undone, so Dagster runs those alone.
    both = {"dagster/asset_partition_range_start": JANUARY, "dagster/asset_partition_range_end": FEBRUARY}
    assert ui.outcome(by_hand := ui.materialize([["ws", "docs"]], both)) == "FAILURE"
    assert ui.outcome(ui.reexecute(by_hand, "FROM_ASSET_FAILURE")) == "FAILURE"
    assert (project.calls(), ui.partitions("ws", "docs")["red"]) == ([JANUARY, FEBRUARY], [FEBRUARY])
    assert (ui.materializations("ws", "docs", "t"), unsynced(ui)) == (1, [])


def test_a_deleted_partition_returns_with_no_run(ui, project):
    delete = """mutation($at: RepositorySelector!, $keys: [String!]!) { deleteDynamicPartitions(
        repositorySelector: $at, partitionsDefName: "ws__docs", partitionKeys: $keys) { __typename } }"""
    runs = ui.runs()
    answer = ui.query(delete, at=ui.repository(), keys=[JANUARY])
    assert answer["deleteDynamicPartitions"]["__typename"] == "DeleteDynamicPartitionsSuccess"
    eventually(lambda: ui.partitions("ws", "docs")["green"] == [JANUARY])
    assert (ui.runs(), project.calls()) == (runs, [])


def test_a_held_resend_is_approved_from_its_check(ui, project, page, screenshots):
    assert project.cli("close", "docs", "2026-01").returncode == 0
    project.deliver("s_2026-01 v2.csv", 12)
    page.goto("/assets/ws/docs?view=checks&checkDetail=all_files_ok")
    expect(row(page, "s_2026-01 v2.csv")).to_contain_text("the sum of n from 10 to 12", timeout=120_000)
    page.screenshot(path=screenshots / "held.png")

    page.goto(row(page, "to decide").get_by_role("link").first.get_attribute("href"))
    editor = page.locator(".CodeMirror").first
    editor.click()
    page.screenshot(path=screenshots / "launchpad.png")
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.insert_text("{decision: approve, by: Controller}")
    expect(editor).to_contain_text("Controller")
    assert ui.outcome(run_launched_by(ui, page.get_by_role("button", name="Launch Run").click)) == "SUCCESS"
    eventually(lambda: project.outputs("total") == {"total.parquet": [12]} and ui.is_idle(), 240)
    assert (ui.materializations("ws", "docs", "t"), unsynced(ui)) == (2, [])
    page.goto("/assets/ws/docs?view=partitions&partition=s_2026-01 v2.csv")
    expect(row(page, "difference")).to_contain_text("the sum of n from 10 to 12")
    page.screenshot(path=screenshots / "resend.png")


def test_a_broken_module_shows_as_failing_and_says_when_to_reload(ui, project, page, screenshots):
    project.flow("1 / 0", name="total")
    ui.query("mutation { reloadWorkspace { __typename } }")
    page.goto("/assets/ws/total?view=checks")
    expect(page.get_by_text(re.compile("ZeroDivisionError.*Reload definitions")).first).to_be_visible()
    expect(page.get_by_text("Failed", exact=True).first).to_be_visible()
    page.screenshot(path=screenshots / "broken.png")
    project.flow(TOTAL, name="total")
    expect(page.get_by_text(re.compile("has been mended.*Reload definitions")).first).to_be_visible()
