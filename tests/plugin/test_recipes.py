"""The flows in docs/recipes, on the example files."""

import shutil

import openpyxl
import polars as pl
import pytest

from data_engine import discover_flows, load_flow
from tests.support.recipes import add_recipes
from tests.support.site import REPO, Site, copy_starter, instance_config, snapshot

pytestmark = pytest.mark.slow

PERIOD = {"period": {"start": "2026-02-01", "end": "2026-02-10"}}


@pytest.fixture(scope="module")
def recipes(tmp_path_factory, empty_home):
    site = Site(copy_starter(tmp_path_factory.mktemp("recipes")))
    shutil.rmtree(site.workspace)
    for module in add_recipes(site.root).glob("flow_modules/month_end*.py"):
        module.unlink()
    shutil.copytree(empty_home, site.home)
    (site.home / "dagster.yaml").write_text(instance_config(site.home))
    site.workspace, site.out = site.root / "workspaces/example_workspace", site.root / "example_data/Output"
    result = site.cli("run", "--once", "--input", "period=2026-02-01..2026-02-10")
    assert result.returncode == 0, result.stdout
    return site


def output(site, name):
    return pl.read_parquet(site.out / name)


def source(name):
    return pl.read_excel(REPO / "example_data/Input" / name)


def test_every_flow_writes_what_it_describes(recipes):
    docs, invoices = source("docs_flat/docs_march.xlsx"), source("invoices/invoices_february.xlsx")
    assert {folder.name for folder in recipes.out.iterdir() if folder.is_dir()} == {
        flow.name for flow in discover_flows(data_root=recipes.workspace)
    }
    assert output(recipes, "example_mirror/docs_march.parquet").equals(docs)
    assert output(recipes, "example_snapshot/artifacts/example_snapshot.parquet").equals(docs)
    assert output(recipes, "example_completed/docs_march.parquet").equals(docs.filter(status="CLOSED"))
    assert output(recipes, "example_multisheet/docs_march/summary.parquet")["documents"].sum() == 24
    assert output(recipes, "example_summary/example_summary.parquet")["row_count"].sum() == 72
    assert output(recipes, "example_threshold/invoices_february.parquet").equals(
        invoices.filter(pl.col("amount") >= 250)
    )
    assert output(recipes, "example_outputs/invoices_february/open.parquet").height == 5
    assert (
        output(recipes, "example_business_days/invoices_february.parquet")["due_date"].dt.weekday().max() <= 5
    )
    in_period = invoices.filter(pl.col("received_date").dt.day() <= 10)
    assert output(recipes, "example_date_range/example_date_range.parquet").equals(in_period)


def test_the_untidy_workbook_loses_nothing_on_its_way_to_the_report(recipes):
    claims = output(recipes, "claims_clean/west_untidy.parquet")
    assert (claims.height, claims["claim_id"][-1], claims["claim_id"][0]) == (1201, "A31200", "30000")
    assert claims["branch_code"].unique().to_list() == ["00042"]
    sheet = openpyxl.load_workbook(recipes.out / "claims_report/claims_report.xlsx").active
    assert sum(row[2] for row in sheet.iter_rows(min_row=2, values_only=True)) == 40 + 30 + 1201


def test_a_preview_of_every_flow_changes_nothing(recipes):
    untouched = snapshot(recipes.root)
    for flow in discover_flows(data_root=recipes.workspace):
        flow.preview(inputs=PERIOD if flow.manual_inputs else None)
    assert snapshot(recipes.root) == untouched


def test_only_changed_words_are_measured(site):
    add_recipes(copy_starter(site.root))
    words, result = (
        site.root / "example_data/Input/words.csv",
        site.root / "example_data/Output/word_lengths/words.parquet",
    )
    job = site.definitions.resolve_job_def("example_workspace__word_lengths")

    def run(text):
        words.write_text(f"word_id,text\n{text}")
        [event] = job.execute_in_process(instance=site.instance).asset_materializations_for_node(
            job.nodes[0].name
        )
        counts = [
            event.metadata[f"Measure: rows {kind}"].value for kind in ("new", "changed", "unchanged", "gone")
        ]
        return counts, pl.read_parquet(result).rows()

    assert run("1,hello\n2,world") == ([2, 0, 0, 0], [(1, 5), (2, 5)])
    assert run("1,hello\n2,world") == ([0, 0, 2, 0], [(1, 5), (2, 5)])
    assert run("1,hi\n2,world") == ([0, 1, 1, 0], [(1, 2), (2, 5)])
    assert run("2,world") == ([0, 0, 1, 1], [(2, 5)])


def test_the_claims_chain_can_be_previewed_with_no_files(files):
    add_recipes(copy_starter(files.root))
    shutil.rmtree(files.root / "example_data")
    flow = load_flow("claims_summary", data_root=files.root / "workspaces/example_workspace")
    assert flow.preview(synthetic=True).collect().columns == ["workflow", "status", "claims", "amount"]
