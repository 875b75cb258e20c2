import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.deployment.checkout import copy_of_repo
from tests.support.dev import Dev
from tests.support.recipes import add_recipes
from tests.support.site import eventually

SHOWN = ("claims_clean", "claims_summary", "claims_report", "example_debug", "example_date_range")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


def make_project(root):
    """Some of the example flows, with one bad workbook and one file that is no workbook."""
    add_recipes(copy_of_repo(root, "dagster.yaml", "workspaces", "example_data"))
    for module in root.glob("workspaces/example_workspace/flow_modules/*.py"):
        if module.stem not in SHOWN:
            module.unlink()
    claims = root / "example_data/Input/claims"
    east = pl.read_excel(claims / "north.xlsx").head(3).with_columns(amount=pl.Series(["12.5", "n/a", "80"]))
    east.write_excel(claims / "east.xlsx", worksheet="Claims")
    (claims / "*west* <b>.pdf").touch()
    return root


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    """That project under `dagster dev`, at rest."""
    root = make_project(tmp_path_factory.mktemp("ui"))
    with Dev(root) as dev:
        report = root / "example_data/Output/claims_report/claims_report.xlsx"
        eventually(report.exists, 400)
        dev.come_to_rest("example_workspace__claims_report_sensor")
        yield dev


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH. These tests need the package chromium."
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def page(ui, chromium):
    context = chromium.new_context(base_url=ui.url, viewport={"width": 1440, "height": 860})
    context.set_default_timeout(60_000)
    context.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
    yield context.new_page()
    context.close()


@pytest.fixture
def screenshots(tmp_path):
    """Where pictures go: $SCREENSHOTS, or the test's own folder."""
    return Path(os.environ.get("SCREENSHOTS") or tmp_path)
