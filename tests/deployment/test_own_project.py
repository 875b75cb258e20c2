"""A workspace among other people's definitions."""

import json

import dagster as dg
import pytest

from data_engine_dagster import DataEngineTranslator, build_definitions
from data_engine_dagster.scaffolder import create, sample_workspace
from tests.deployment import pages
from tests.support.site import QUIET

pytestmark = pytest.mark.slow

ORDERS = dg.AssetKey(["office", "my_workspace", "orders"])
COPY = "inbox().read().write_parquet()"
LOAD = 'Flow(group="G").watch(mode="upstream").mirror(root="../../out/report").load("{}").write_parquet()'


class Prefixed(DataEngineTranslator):
    def __init__(self, applies=lambda data: True):
        self.applies = applies

    def get_asset_spec(self, data):
        spec = super().get_asset_spec(data)
        return spec.replace_attributes(key=spec.key.with_prefix("office")) if self.applies(data) else spec


@pytest.fixture
def sample(site):
    for path, content in sample_workspace(site.root / "workspaces").items():
        create(path, content)
    return site


def dg_project(site, **components):
    """Gives its files the layout that `create-dagster` does."""
    package = site.root / "src" / "mine"
    create(site.root / "pyproject.toml", b'[tool.dg.project]\nroot_module = "mine"\n')
    create(package / "__init__.py", b"")
    create(package / "defs" / "__init__.py", b"")
    create(
        package / "definitions.py",
        b"from pathlib import Path\nimport dagster as dg\n\n@dg.definitions\n"
        b"def defs():\n    return dg.load_from_defs_folder(path_within_project=Path(__file__).parent)\n",
    )
    for name, text in components.items():
        create(package / "defs" / name / "defs.yaml", text.encode())


def apart(site, first, second):
    return dg.Definitions.merge(
        build_definitions(site.workspace, translator=first),
        build_definitions(site.workspace.with_name("other"), translator=second),
    )


def test_an_asset_of_ones_own_reads_a_translated_flow(sample):
    example = {}
    exec(pages.DEFINITIONS + pages.DOWNSTREAM_ASSET, example)
    job = dg.define_asset_job("revenue_job", selection="revenue")
    own = dg.Definitions([example["revenue"]], jobs=[job], resources={"io_manager": dg.InMemoryIOManager()})
    defs = dg.Definitions.merge(example["defs"], own)
    dg.Definitions.validate_loadable(defs)

    defs.resolve_job_def("my_workspace__orders").execute_in_process(QUIET, instance=sample.instance)
    result = defs.resolve_job_def(job.name).execute_in_process(QUIET, instance=sample.instance)

    [event] = result.get_asset_materialization_events()
    assert event.materialization.metadata["total"].value == 51.5


def test_the_command_and_a_translator_share_one_history(sample):
    (sample.root / "mine.py").write_text(pages.DEFINITIONS)
    (sample.root / "pyproject.toml").write_text('[tool.dagster]\nmodule_name = "mine"\n')

    assert "ran 1; 1 done" in sample.cli("run", "--once").stdout
    assert set(sample.instance.all_asset_keys()) == {ORDERS, dg.AssetKey([*ORDERS.path, "all"])}
    assert "ran 0; 1 done" in sample.cli("run", "--once").stdout


def test_the_commands_give_a_flow_the_projects_resources(site):
    site.flow(
        "Flow(group='G', resources=['rate']).step(lambda c: note(c.resources.rate) or c.resources.rate)"
    )
    (site.root / "mine.py").write_text(
        "import dagster as dg\nfrom data_engine_dagster import build_definitions\n"
        "defs = dg.Definitions.merge(build_definitions('workspaces'), dg.Definitions(resources={'rate': 1.17}))"
    )
    (site.root / "pyproject.toml").write_text('[tool.dagster]\nmodule_name = "mine"\n')
    assert site.cli("preview", "docs").stdout.strip() == "1.17"
    assert site.cli("run", "--once").returncode == 0
    assert site.calls() == ["1.17", "1.17"]


def test_the_command_sees_every_component_wherever_its_workspace_is(site):
    site.flow(COPY)
    site.flow(LOAD.format("ws/docs"), name="report", workspace="../elsewhere/other")
    site.write("../../elsewhere/other/workspace.toml", '[workspaces]\nws = "../../workspaces/ws"\n')
    site.write("../../elsewhere/bad/flow_modules/typo.py", "def build(:")
    site.drop("a.csv", 1, 2)
    elsewhere = pages.DEFS_YAML.replace("{{ context.project_root }}/workspaces", "../../../../elsewhere")
    dg_project(site, first=pages.DEFS_YAML, second=elsewhere)

    output = site.cli("run", "--once").stdout

    assert "bad/typo: does not load" in output
    assert site.outputs("report") == {"report.parquet": [1, 2]}, output
    keys = {key.to_user_string() for key in site.instance.all_asset_keys()}
    assert keys == {"office/ws/docs", "office/ws/docs/all", "office/other/report"}
    status = site.cli("status", "docs", "report", "--json").stdout
    assert [row["state"] for row in json.loads(status[status.index("[\n") :])] == ["done", "done"]


@pytest.mark.parametrize("translator", [None, Prefixed()])
def test_a_load_across_separate_definitions_has_its_edge_and_its_history(site, translator):
    site.flow(COPY)
    site.flow(LOAD.format("ws/docs"), name="report", workspace="other")
    site.drop("a.csv", 1, 2)
    defs, prefix = apart(site, translator, translator), ["office"] if translator else []

    for job in ("ws__docs", "other__report"):
        defs.resolve_job_def(job).execute_in_process(QUIET, instance=site.instance)

    report = defs.resolve_asset_graph().get(dg.AssetKey([*prefix, "other", "report"]))
    assert report.parent_keys == {dg.AssetKey([*prefix, "ws", "docs", "all"])}
    assert site.outputs("report") == {"report.parquet": [1, 2]}


@pytest.mark.parametrize(
    ("first", "second", "expected", "real"),
    [
        (Prefixed(), None, "ws/docs/rows", "office/ws/docs/rows"),
        (None, Prefixed(), "office/ws/docs/rows", "ws/docs/rows"),
        (Prefixed(lambda data: data.kind == "flow"), None, "ws/docs", "office/ws/docs"),
    ],
)
def test_a_load_across_different_translations_is_refused_with_both_keys(site, first, second, expected, real):
    site.flow('inbox().read().write_parquet("rows")')
    site.flow(LOAD.format("ws/docs/rows"), name="report", workspace="other")
    with pytest.raises(dg.DagsterInvalidDefinitionError, match="other__report") as refusal:
        dg.Definitions.validate_loadable(apart(site, first, second))
    assert f"expects the asset {expected}, but it was translated to {real}." in str(refusal.value.__cause__)


def test_the_command_says_why_components_with_different_translations_do_not_load(site):
    site.flow(COPY)
    site.flow(LOAD.format("ws/docs"), name="report", workspace="other")
    translated = pages.DEFS_YAML.replace("/workspaces", "/workspaces/ws")
    plain = pages.DEFS_YAML.replace("/workspaces", "/workspaces/other").partition("  translation:")[0]
    dg_project(site, first=translated, second=plain)
    result = site.cli("run", "--once")
    assert result.returncode == 1
    assert "expects the asset ws/docs/all, but it was translated to office/ws/docs/all" in result.stdout


@pytest.mark.parametrize(
    ("module", "code", "message"),
    [
        ("1 / 0", 1, "definitions, mine, do not load. ZeroDivisionError"),
        ("import dagster\ndefs = dagster.Definitions()", 2, "definitions, mine, hold no flows"),
    ],
)
def test_definitions_that_give_no_flows_stop_the_command(site, module, code, message):
    site.flow(COPY)
    (site.root / "mine.py").write_text(module)
    (site.root / "pyproject.toml").write_text('[tool.dagster]\nmodule_name = "mine"\n')
    result = site.cli("status")
    assert result.returncode == code
    assert message in result.stdout


def test_definitions_named_only_in_workspace_yaml_stop_the_command(site):
    (site.root / "workspace.yaml").write_text("load_from:\n  - python_module: mine\n")
    result = site.command("status")
    assert result.exit_code == 2
    assert "[tool.dagster]" in result.output
