"""The pages that a user opens, in the real UI."""

import re
from datetime import date

import polars as pl
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

ASSETS = "/assets/example_workspace"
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

    labels = ("Excel", "claims_clean", "all_claims", "totals", "claims_summary", "claims_report")
    cards = [page.get_by_text(label, exact=True).first for label in labels]
    for card in cards:
        expect(card).to_be_visible()
    lefts = [card.bounding_box()["x"] for card in cards]
    assert lefts == sorted(set(lefts))
    expect(page.get_by_text("75% filled (1 failed)")).to_have_count(2)
    strip = {"x": 140, "y": cards[1].bounding_box()["y"] - 30, "width": 2190, "height": 230}
    page.screenshot(path=screenshots / "lineage.png", clip=strip)


def test_a_failed_file_is_red_and_its_reason_names_the_cell(page, screenshots):
    page.set_viewport_size({"width": 1200, "height": 440})
    page.goto(f"{ASSETS}/claims_clean?view=partitions&partition=east.xlsx")
    page.get_by_text("Hide navigation").click()

    expect(page.get_by_text("Failed (1)")).to_be_visible()
    expect(page.get_by_text("Materialized (3)")).to_be_visible()
    expect(page.get_by_text("failed, and did not materialize this asset")).to_be_visible()
    page.screenshot(path=screenshots / "partitions.png")

    page.get_by_role("tab", name="Events").click()
    page.get_by_text("east.xlsx", exact=True).first.click()
    expect(row(page, "reason")).to_contain_text(
        'sheet "Claims", row 3, column "amount": "n/a" is not a number'
    )


def test_a_materialization_shows_its_source_its_rows_and_its_steps(page):
    page.goto(f"{ASSETS}/claims_clean?view=partitions&partition=north.xlsx")

    expect(row(page, "source")).to_contain_text("Input/claims/north.xlsx")
    expect(row(page, "path")).to_contain_text("Output/claims_clean/north.parquet")
    expect(row(page, "dagster/row_count")).to_contain_text("40")
    expect(row(page, "step_seconds")).to_contain_text("Claims Are Complete")


def test_a_debug_frame_shows_as_a_table(ui, page):
    invoices = pl.read_parquet(ui.root / "example_data/Output/example_debug/invoices_january.parquet")
    largest = invoices.sort("total").row(-1, named=True)
    page.goto(f"{ASSETS}/example_debug?view=partitions&partition=invoices_january.xlsx")

    first = row(page, "debug: largest").get_by_role("row").nth(1)
    expect(first).to_contain_text(largest["invoice"])
    expect(first).to_contain_text(str(largest["total"]))


def test_a_manual_flow_is_launched_with_a_date_range(ui, page):
    page.goto(f"{ASSETS}/example_date_range")
    expect(page.get_by_text("Scaffold missing config")).to_be_visible()
    page.get_by_role("button", name="Materialize").first.click()
    launchpad = page.get_by_role("dialog")
    launchpad.get_by_role("button", name="Scaffold missing config").click()
    page.get_by_role("button", name="Confirm").click()
    editor = launchpad.locator(".CodeMirror").first
    expect(editor).to_contain_text("period")

    editor.click()
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.insert_text(PERIOD)
    expect(editor).to_contain_text("2026-01-20")
    with page.expect_response(re.compile("LaunchPipelineExecution")) as launch:
        launchpad.get_by_role("button", name="Materialize").click()

    assert ui.outcome(launch.value.json()["data"]["launchPipelineExecution"]["run"]["id"]) == "SUCCESS"
    invoices = pl.read_excel(ui.root / "example_data/Input/invoices/invoices_january.xlsx")
    wanted = invoices.filter(pl.col("received_date").is_between(date(2026, 1, 10), date(2026, 1, 20)))
    [output] = (ui.root / "example_data/Output/example_date_range").glob("*.parquet")
    assert 0 < wanted.height < invoices.height
    assert pl.read_parquet(output)["invoice"].to_list() == wanted["invoice"].to_list()
