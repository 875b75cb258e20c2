import subprocess
import sys

import pytest

from data_engine import DataEngineError, FlowValidationError, discover_flows, load_flow


def test_each_workspace_reaches_its_own_helpers_even_inside_a_function(files):
    code = """
        import flow_helpers.values

        def look(context):
            from flow_helpers.deep.more import DOUBLE
            return flow_helpers.values.N, DOUBLE
    """
    for number, workspace in enumerate(("ws", "other"), 1):
        files.flow("Flow(group='Docs').step(look)", code, workspace=workspace)
        files.write(f"../{workspace}/flow_modules/flow_helpers/values.py", f"N = {number}")
        files.write(
            f"../{workspace}/flow_modules/flow_helpers/deep/more.py", "from ..values import N\nDOUBLE = 2 * N"
        )
    flows = [load_flow("docs", data_root=files.root / "workspaces" / name) for name in ("ws", "other")]
    assert [flow.preview() for flow in flows] == [(1, 2), (2, 4)]
    assert flows[0].origin.version != flows[1].origin.version


def test_a_flow_named_like_a_library_does_not_hide_it(files):
    files.flow(
        "Flow(group='Docs').step(lambda c: (csv.QUOTE_ALL, _shared.N))", "import csv, _shared", name="csv"
    )
    files.write("flow_modules/_shared.py", "N = 5")
    assert files.load("csv").preview() == (1, 5)


def test_discovery_skips_underscores_and_reports_broken_modules(files, monkeypatch, caplog):
    files.flow("inbox().step(read)", name="my-flow")
    files.write("flow_modules/_draft.py", "syntax error")
    files.write("flow_modules/broken.py", "from flow_helpers.gone import x")
    monkeypatch.setenv("DATA_ENGINE_WORKSPACE_ROOT", str(files.workspace))
    assert [flow.name for flow in discover_flows()] == ["my-flow"]
    assert "broken.py, line 1: ModuleNotFoundError: No module named 'flow_helpers'" in caplog.text
    with pytest.raises(FlowValidationError, match="It has: broken, my-flow"):
        load_flow("other")


@pytest.mark.parametrize(
    ("module", "words"),
    [("x = 1", "needs a build"), ("def build(): return 1", "not int"), ("raise SystemExit", "SystemExit")],
)
def test_a_module_that_gives_no_flow_says_why(files, module, words):
    files.write("flow_modules/docs.py", module)
    with pytest.raises(FlowValidationError, match=words):
        files.load()


def test_a_module_run_as_a_script_finds_its_name_and_workspace(files):
    module = files.flow("inbox().step(read)")
    module.write_text(module.read_text() + "\nflow = build()\nprint(flow.id, len(flow.run_once()))")
    files.drop("a.csv")
    assert subprocess.check_output([sys.executable, module], cwd=files.inbox, text=True) == "ws/docs 1\n"
    assert files.outputs() == {"a.parquet": [1]}


def test_a_cell_finds_the_workspace_that_its_kernel_runs_in(files, monkeypatch):
    monkeypatch.chdir(files.workspace / "flow_modules")
    cell = {}
    exec("from data_engine import Flow\nflow = Flow(group='Docs')", cell)
    assert cell["flow"].origin.workspace.root == files.workspace


def test_a_source_that_exists_under_the_old_base_says_so(files):
    files.flow("inbox(source='../../../inbox').step(read)")
    files.drop("a.csv")
    with pytest.raises(FlowValidationError, match='paths_relative_to = "flow_modules"'):
        files.load().run_once()
    files.write("workspace.toml", 'paths_relative_to = "flow_modules"')
    assert len(files.load().run_once()) == 1


def test_roots_can_come_from_the_environment(files, monkeypatch):
    files.flow("inbox(source='${INBOX}').mirror(root='${OUT:-../../out}/docs').step(read)")
    files.drop("a.csv")
    with pytest.raises(FlowValidationError, match="environment variable INBOX"):
        files.load()
    monkeypatch.setenv("INBOX", str(files.inbox))
    files.load().run_once()
    assert files.outputs() == {"a.parquet": [1]}


def test_state_from_a_later_release_is_refused(files):
    files.flow("inbox().step(read)")
    files.write(".state/format", "99")
    with pytest.raises(DataEngineError, match="format 99"):
        files.load().run_once()
