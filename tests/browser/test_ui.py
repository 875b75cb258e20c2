"""The pages that a user opens, in the real UI."""

import re
from datetime import date

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.support.site import eventually

pytestmark = pytest.mark.browser

ASSETS = "/assets/example_workspace"
CLEAN = "example_workspace", "claims_clean"
BAD_CELL = 'sheet "Claims", row 3, column "amount": "n/a" is not a number'
PERIOD = """\
ops:
  run_example_workspace__example_date_range:
    config:
      inputs:
        period: {start: "2026-01-10", end: "2026-01-20"}
"""


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))


def test_the_lineage_graph_leads_from_the_folder_to_the_report(ui, page, screenshots):
    page.set_viewport_size({"width": 2400, "height": 620})
    page.goto(f"/locations/{ui.repository()['repositoryLocationName']}/asset-groups/Claims")
    page.get_by_text("Hide navigation").click()
    page.reload()

    labels = ("claims", "claims_clean", "all_claims", "totals", "claims_summary", "claims_report")
    cards = [page.get_by_text(label, exact=True).first for label in labels]
    for card in cards:
        expect(card).to_be_visible()
    lefts = [card.bounding_box()["x"] for card in cards]
    assert lefts == sorted(set(lefts))
    expect(page.get_by_text("75% filled (1 failed)")).to_have_count(1)
    strip = {"x": 140, "y": cards[1].bounding_box()["y"] - 130, "width": 2190, "height": 430}
    page.screenshot(path=screenshots / "lineage.png", clip=strip)


def test_a_failed_file_is_red_and_its_reason_names_the_cell(page, screenshots):
    page.set_viewport_size({"width": 1200, "height": 440})
    page.goto(f"{ASSETS}/claims_clean?view=partitions&partition=east.xlsx")
    page.get_by_text("Hide navigation").click()

    expect(page.get_by_text("Failed (1)")).to_be_visible()
    expect(page.get_by_text("Materialized (3)")).to_be_visible()
    expect(page.get_by_text("failed, and did not materialize this asset")).to_be_visible()
    page.screenshot(path=screenshots / "partitions.png")

    page.get_by_text("View all historical events").click()
    page.get_by_role("dialog").get_by_text("east.xlsx", exact=True).first.click()
    expect(page.get_by_role("dialog")).to_contain_text(BAD_CELL)
    page.screenshot(path=screenshots / "never_loaded.png")


def test_one_click_from_the_lineage_lists_every_file_that_is_not_done(ui, page, screenshots):
    page.set_viewport_size(
        {"width": 2400, "height": 620}
    )  # In a small graph, the cards show only their names.
    page.goto(f"/locations/{ui.repository()['repositoryLocationName']}/asset-groups/Claims")
    page.locator('a[href$="/claims_clean?view=checks"]').first.click()
    page.set_viewport_size({"width": 1400, "height": 800})

    expect(row(page, "counts")).to_contain_text("3 done, 1 failed, 1 ignored")
    expect(row(page, "east.xlsx").last).to_contain_text(BAD_CELL)
    expect(row(page, "*west* <b>.pdf").last).to_contain_text("not .csv or .xlsx")
    page.get_by_text("Hide navigation").click()
    page.mouse.move(700, 20)
    page.screenshot(path=screenshots / "health.png", animations="disabled")


def test_the_report_warns_of_a_file_that_failed_two_flows_up(page, screenshots):
    page.goto(f"{ASSETS}/claims_report?view=checks&checkDetail=no_failed_files_upstream")
    expect(row(page, "problem")).to_contain_text("claims_clean: east.xlsx failed, and is missing")
    page.screenshot(path=screenshots / "upstream.png")


def test_a_tables_overview_counts_all_its_rows(page, screenshots):
    page.goto(f"{ASSETS}/claims_clean/all_claims")
    expect(page.get_by_text("Row count", exact=True).locator("..")).to_contain_text("1,271")
    page.screenshot(path=screenshots / "table.png")


def test_a_materialization_shows_its_source_its_rows_and_its_steps(page):
    page.goto(f"{ASSETS}/claims_clean?view=partitions&partition=north.xlsx")

    expect(row(page, "source")).to_contain_text("Input/claims/north.xlsx")
    expect(row(page, "path")).to_contain_text("Output/claims_clean/north.parquet")
    expect(row(page, "dagster/partition_row_count")).to_contain_text("40")
    expect(row(page, "step_seconds")).to_contain_text("Claims Are Complete")


def test_a_debug_frame_shows_as_a_table(ui, page):
    invoices = pl.read_parquet(ui.root / "example_data/Output/example_debug/invoices_january.parquet")
    largest = invoices.sort("total").row(-1, named=True)
    page.goto(f"{ASSETS}/example_debug?view=partitions&partition=invoices_january.xlsx")

    first = row(page, "debug: largest").get_by_role("row").nth(1)
    expect(first).to_contain_text(largest["invoice"])
    expect(first).to_contain_text(str(largest["total"]))


def launch_with(ui, page, config):
    """Launch the flow that needs dates, as its description says to. Gives the run's status."""
    page.goto(f"{ASSETS}/example_date_range")
    page.goto(page.get_by_role("link", name="open its launchpad").get_attribute("href"))
    editor = page.locator(".CodeMirror").first
    editor.click()
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.insert_text(config)
    expect(editor).to_contain_text("2026-01-20")
    with page.expect_response(re.compile("LaunchPipelineExecution")) as launch:
        page.get_by_role("button", name="Launch Run").click()
    return ui.outcome(launch.value.json()["data"]["launchPipelineExecution"]["run"]["id"])


def test_a_mistyped_date_is_the_first_thing_that_its_run_shows(ui, page, screenshots):
    assert launch_with(ui, page, PERIOD.replace("2026-01-10", "2026-13-10")) == "FAILURE"
    failure = page.get_by_text(
        re.compile(r"^\S+Failure: The input 'period' has '2026-13-10', which is not a date")
    )
    expect(failure.last).to_be_in_viewport()
    page.screenshot(path=screenshots / "mistyped.png")


def test_a_manual_flow_is_launched_with_a_date_range(ui, page, screenshots):
    assert launch_with(ui, page, PERIOD) == "SUCCESS"
    page.goto(f"{ASSETS}/example_date_range")
    expect(row(page, "input: period")).to_contain_text("2026-01-10 to 2026-01-20")
    page.screenshot(path=screenshots / "inputs.png")
    invoices = pl.read_excel(ui.root / "example_data/Input/invoices/invoices_january.xlsx")
    wanted = invoices.filter(pl.col("received_date").is_between(date(2026, 1, 10), date(2026, 1, 20)))
    [output] = (ui.root / "example_data/Output/example_date_range").glob("*.parquet")
    assert 0 < wanted.height < invoices.height
    assert pl.read_parquet(output)["invoice"].to_list() == wanted["invoice"].to_list()


# These change the project's files, so they come last.


def test_checks_stay_passed_after_a_deletion_and_a_recopy(ui, page, screenshots):
    claims = ui.root / "example_data/Input/claims"
    (claims / "east.xlsx").unlink()
    eventually(lambda: not ui.partitions(*CLEAN)["red"] and ui.is_idle(), 240)
    (claims / "north.xlsx").write_bytes((claims / "north.xlsx").read_bytes())
    north = {"key": "dagster/partition", "value": "north.xlsx"}
    eventually(lambda: any(north in run["tags"] for run in ui.runs()) and ui.is_idle(), 240)

    page.goto(f"{ASSETS}/claims_clean?view=checks&checkDetail=claims_are_complete")
    expect(page.get_by_role("tab", name="Partitions")).to_have_count(2)
    page.get_by_role("tab", name="Partitions").last.click()
    expect(page.get_by_text("Passed (3)")).to_be_visible()
    page.screenshot(path=screenshots / "checks.png")
    page.goto(f"{ASSETS}/claims_clean")
    # The overview gives one count for each kind of result, so a single 4 means that all four agree.
    expect(page.locator("body")).to_contain_text(re.compile(r"Latest check results\s*4\s*Description"))


def test_a_file_that_loaded_and_broke_shows_the_reason_in_its_panel(ui, page, screenshots):
    (ui.root / "example_data/Input/claims/south.xlsx").write_bytes(b"not a workbook")
    eventually(lambda: ui.partitions(*CLEAN)["red"] == ["south.xlsx"], 240)
    page.goto(f"{ASSETS}/claims_clean?view=partitions&partition=south.xlsx")
    expect(row(page, "reason")).to_contain_text("south.xlsx")
    page.screenshot(path=screenshots / "broke.png")


def test_a_vanished_folder_fails_the_check_and_heads_the_ticks_message(ui, page, screenshots):
    (ui.root / "example_data/Input/claims").rename(ui.root / "away")
    page.goto(f"{ASSETS}/claims_clean?view=checks&checkDetail=all_files_ok")
    expect(page.get_by_text("The listing is in doubt.").first).to_be_visible()
    page.screenshot(path=screenshots / "vanished.png")
    page.goto(
        f"/locations/{ui.repository()['repositoryLocationName']}/sensors/example_workspace__claims_clean_sensor"
    )
    expect(page.get_by_text(re.compile("^The listing is in doubt")).first).to_be_visible()
    page.screenshot(path=screenshots / "tick.png")
