"""The starter as a new user first sees it."""

import pytest
from playwright.sync_api import expect

from tests.deployment.checkout import copy_of_repo
from tests.support.dev import Dev
from tests.support.site import eventually

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    root = copy_of_repo(tmp_path_factory.mktemp("starter"), "dagster.yaml", "workspaces", "example_data")
    for module in root.glob("workspaces/*/flow_modules/*.py"):
        if module.stem != "month_end":  # The others' runs would only make this slower.
            module.unlink()
    with Dev(root) as dev:
        dev.come_to_rest("example_workspace__month_end_sensor")
        yield dev


def test_the_checks_show_the_resend_the_late_branch_and_the_rejected_row(page, screenshots):
    def row(name):
        return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)).last

    page.set_viewport_size({"width": 1400, "height": 800})
    page.goto("/assets/example_workspace/month_end?view=checks&checkDetail=all_files_ok")
    page.get_by_text("Hide navigation").click()
    expect(row("Sales_North_2025-02.xlsx")).to_contain_text("replaced by Sales_North_2025-02_resend.xlsx")
    expect(row("Sales_West_2025-02*.xlsx")).to_contain_text("was due by the end of 2025-03-05")
    expect(page.get_by_text("Failed", exact=True)).to_have_count(2)
    page.mouse.move(700, 20)
    page.screenshot(path=screenshots / "month-end.png", animations="disabled")

    page.get_by_text("files_arrived", exact=True).first.click()
    expect(page.get_by_text("1 file is late.")).to_be_visible()


def test_the_board_opens_from_disk_and_a_cell_leads_to_its_bad_cells(ui, chromium, screenshots):
    board = ui.root / "example_data/Output/board.html"
    eventually(lambda: board.exists() and "South, 2025-02: with rejects" in board.read_text("utf-8"))
    page = chromium.new_page(viewport={"width": 760, "height": 365})
    page.goto(board.as_uri())
    page.screenshot(path=screenshots / "board.png")

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    bad_cell = page.get_by_role("cell", name="tbc", exact=True)
    expect(bad_cell).to_be_hidden()
    page.get_by_role("link", name="with rejects").click()
    expect(bad_cell).to_be_visible()
    page.get_by_role("link", name="Back").click()
    expect(bad_cell).to_be_hidden()
    page.emulate_media(media="print")
    expect(bad_cell).to_be_visible()
    page.close()
