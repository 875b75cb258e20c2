"""The manual's examples run, its reference matches the code, and its links lead somewhere."""

import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import Counter

import dagster as dg
import polars as pl
import pytest
import typer

import data_engine_dagster
from data_engine import Flow
from data_engine.authoring.queries import FlowQueries
from data_engine.errors import DataError
from data_engine.helpers import read_file
from data_engine_dagster.cli.commands import app
from tests.deployment import pages
from tests.deployment.checkout import copy_of_repo
from tests.deployment.test_journeys import PACKAGED, serving
from tests.support.recipes import add_recipes
from tests.support.site import REPO, copy_starter, eventually

PAGES = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted((REPO / "docs").glob("*.md"))]
SHELL = ("sh", "console")
START = "pip install uv && uv run --no-dev dagster dev"

# By page and language: how many blocks there are, and the tests that run them. `None` stands for any number,
# where the test runs whatever blocks it finds. Shell blocks are accounted for by command, in `COMMANDS`.
BLOCKS = {
    ("README.md", "python"): (None, "test_the_example_flows_run_on_the_example_files"),
    ("architecture.md", "toml"): (1, "test_a_toy_source_and_a_toy_destination_run_a_flow"),
    ("automation.md", "python"): (1, "test_a_dbt_model_follows_the_folder_with_a_bad_file_in_it"),
    ("automation.md", "yaml"): (1, "test_a_dbt_model_follows_the_folder_with_a_bad_file_in_it"),
    ("dagster-projects.md", "python"): (
        3,
        "test_an_asset_of_ones_own_reads_a_translated_flow",
        "test_the_example_asset_and_run_config_work_with_the_recipes",
    ),
    ("dagster-projects.md", "yaml"): (1, "test_the_command_sees_every_component_wherever_its_workspace_is"),
    ("dagster.md", "yaml"): (1, "test_the_example_asset_and_run_config_work_with_the_recipes"),
    ("deliveries.md", "python"): (2, "test_the_example_test_passes"),
    ("deliveries.md", "text"): (1, "test_the_example_of_a_late_file_is_what_status_prints"),
    ("deliveries.md", "toml"): (1, "test_the_example_alert_urls_are_accepted"),
    ("deployment.md", "python"): (1, "test_the_manuals_flow_loads_its_bucket"),
    ("destinations.md", "python"): (1, "test_the_manuals_example_writes_to_all_three"),
    ("flows.md", "python"): (None, "test_a_reference_pages_examples_run_in_order"),
    ("getting-started.md", "python"): (None, "test_the_example_flows_run_on_the_example_files"),
    ("helpers.md", "python"): (None, "test_a_reference_pages_examples_run_in_order"),
    ("mail.md", "python"): (1, "test_the_manuals_mail_flow_answers_a_bad_workbook"),
    ("reading-files.md", "python"): (None, "test_a_reference_pages_examples_run_in_order"),
    ("reading-files.md", "text"): (
        2,
        "test_the_signature_of_read_file_is_the_real_one",
        "test_the_example_error_is_what_read_file_raises",
    ),
    ("recipes.md", "python"): (None, "test_the_example_flows_run_on_the_example_files"),
    ("remote-sources.md", "python"): (1, "test_the_manuals_example_runs"),
}

# A pattern for each kind of shell command, and the test that runs it. The last two kinds cannot be run by a test,
# since they start the tests themselves or need Docker, so theirs check as much as they can.
COMMANDS = {
    r"(uv run (--no-dev )?)?data-engine .*": "test_the_example_commands_succeed",
    re.escape(START): "test_the_readmes_command_leads_from_a_clone_to_the_month_end_report",
    r"dg scaffold .*": "test_the_component_joins_a_fresh_dg_project",
    r".*uv run pytest.*": "test_the_example_pytest_commands_select_tests",
    r"export .*|docker compose .*": "test_the_compose_example_sets_every_variable_that_compose_requires",
}


def text_of(page):
    return (REPO / page).read_text(encoding="utf-8")


def blocks(page):
    """The language and the text of each fenced block."""
    fence = r"^[ >]*(```+|~~~+) *(\S*)[^\n]*\n(.*?)^[ >]*\1"
    return [found[1:] for found in re.findall(fence, text_of(page), re.M | re.S)]


def examples(page, language="python"):
    return [text for its_language, text in blocks(page) if its_language == language]


def commands(pattern=".*"):
    """The manual's shell commands that match, without their prompts and comments."""
    shell = (text for page in PAGES for language, text in blocks(page) if language in SHELL)
    lines = (re.sub(r"^\$ |\s+# .*", "", line) for text in shell for line in text.splitlines())
    return [line for line in dict.fromkeys(lines) if line and re.fullmatch(pattern, line)]


def commands_for(request):
    """The commands that `COMMANDS` gives to the calling test."""
    [pattern] = [pattern for pattern, test in COMMANDS.items() if test == request.node.name]
    assert commands(pattern)
    return commands(pattern)


def signature(function):
    """A function's parameters as the manual writes them: names and defaults, with no types."""
    parameters = inspect.signature(function).parameters.values()
    return [one.name + ("" if one.default is one.empty else f"={one.default!r}") for one in parameters]


def save_examples(site, *pages):
    """Each starts with a comment that gives its path in the workspace."""
    return [
        site.write(re.match(r"# (\S+)", example)[1], example) for page in pages for example in examples(page)
    ]


def test_every_example_is_given_to_a_test():
    """If this fails, run the new example in a test, and name that test in `BLOCKS` or `COMMANDS`."""
    found = Counter((page.name, language) for page in PAGES for language, _ in blocks(page))
    assert {kind: count for kind, count in found.items() if kind[1] not in SHELL} == {
        kind: count or found[kind] for kind, (count, *_) in BLOCKS.items()
    }
    assert commands() == commands("|".join(COMMANDS))
    sources = "".join(map(text_of, (REPO / "tests").rglob("test_*.py")))
    named = [*(test for _, *tests in BLOCKS.values() for test in tests), *COMMANDS.values()]
    assert [test for test in named if f"def {test}(" not in sources] == []


@pytest.mark.parametrize("page", ["flows", "helpers", "reading-files"])
def test_a_reference_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(examples(f"docs/{page}.md"))
    assert "assert " in code
    exec(code, {"__file__": page})


@pytest.mark.slow
def test_the_example_flows_run_on_the_example_files(site):
    add_recipes(copy_starter(site.root))
    site.workspace, out = site.root / "workspaces/example_workspace", site.root / "example_data/Output"
    modules = save_examples(site, "README.md", "docs/getting-started.md", "docs/recipes.md")
    assert {path.parent.name for path in modules} == {"flow_modules"}
    assert "INV-1001" in subprocess.check_output([sys.executable, modules[-1]], text=True)
    assert not out.exists()
    (out / "inbox").mkdir(parents=True)
    (out / "inbox/export.csv").write_text("n\n7\n")
    result = site.command("run", "--once", "example_single_watch", *(module.stem for module in modules))
    assert result.exit_code == 0, result.stdout

    invoices = pl.concat(map(pl.read_excel, (site.root / "example_data/Input/invoices").iterdir()))
    assert pl.read_parquet(out / "open_invoices").height == invoices.filter(status="OPEN").height
    assert pl.read_parquet(out / "invoice_totals")["amount"].sum() == pytest.approx(invoices["amount"].sum())
    assert set(pl.read_parquet(out / "invoices_with_currency")["currency"]) == {"EUR"}
    assert pl.read_parquet(out / "largest_documents").height == 10
    assert pl.read_csv(out / "invoice_export/*.csv").height == invoices.height
    assert site.sql("SELECT count(DISTINCT (branch, month)) FROM sales", "finance.duckdb") == [(5,)]
    assert pl.read_parquet(out / "rows_to_chase").select("branch", "source_row").rows() == [("South", 10)]
    assert site.sql("SELECT amount FROM transactions ORDER BY 1", "finance.duckdb") == [
        (-120,),
        (-64.9,),
        (2385.5,),
    ]
    budgets = "SELECT year, centre, approver, sum(amount) FROM budgets GROUP BY ALL ORDER BY 1"
    assert site.sql(budgets, "finance.duckdb") == [
        ("prior", "CC7", "Ann Lee", 5450),
        ("this", "CC7", "Ann Lee", 8400),
    ]
    assert site.sql("SELECT n FROM exports", "finance.duckdb") == [(7,)]
    assert (out / "archive/export.csv").exists()


def test_the_example_test_passes(files):
    [path] = [path for path in save_examples(files, "docs/deliveries.md") if path.parent.name == "tests"]
    [test] = [value for name, value in runpy.run_path(str(path)).items() if name.startswith("test_")]
    test()


def test_the_example_of_a_late_file_is_what_status_prints(site):
    save_examples(site, "docs/deliveries.md")
    for name in ("Sales_North_2026-03.xlsx", "Sales South March.xlsx"):
        site.drop(name, amount=[1])
    site.load("sales").run_once()
    [line] = examples("docs/deliveries.md", "text")
    assert line.split() in map(str.split, site.command("status", "sales").output.splitlines())


@pytest.mark.parametrize(("teams_url", "complaints"), [("json://127.0.0.1:9/hook", 0), ("mistyped", 1)])
def test_the_example_alert_urls_are_accepted(site, monkeypatch, teams_url, complaints):
    """The flow has no file, so the tick checks each URL and has nothing to send."""
    monkeypatch.setenv("TEAMS_URL", teams_url)
    monkeypatch.setenv("SMTP_PASSWORD", "dummy")
    site.write("workspace.toml", *examples("docs/deliveries.md", "toml"))
    site.flow("inbox().read()")
    site.tick()
    assert site.command("status", "docs").output.count("Alerts do not reach") == complaints


def test_the_example_asset_and_run_config_work_with_the_recipes(site):
    add_recipes(copy_starter(site.root))
    (site.root / "definitions.py").write_text(pages.STORED_ASSET)
    definitions = runpy.run_path("definitions.py")["defs"]
    assert (
        definitions.resolve_job_def("example_workspace__claims_clean")
        .execute_in_process(instance=site.instance)
        .success
    )
    result = definitions.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=site.instance, asset_selection=[dg.AssetKey("claims_by_branch")]
    )
    assert sorted(result.output_for_node("claims_by_branch").collect()["len"]) == [30, 40, 1201]
    [config] = examples("docs/dagster.md", "yaml")
    job = definitions.resolve_job_def("example_workspace__example_date_range")
    assert job.execute_in_process(dg.config_from_yaml_strings([config]), instance=site.instance).success


@pytest.mark.slow
def test_the_example_commands_succeed(site, monkeypatch, request):
    site.workspace = copy_starter(clone := site.root / "clone") / "workspaces/example_workspace"
    monkeypatch.chdir(clone)
    save_examples(site, "docs/getting-started.md")
    printed, sales, sums = "", clone / "example_data/Input/sales", {}
    for command in ["data-engine run --once month_end", *commands_for(request)]:
        arguments = shlex.split(command.partition("data-engine")[2])
        result = site.command(*arguments)
        assert result.exit_code == 0, (command, result.output)
        printed += result.output
        if arguments[0] == "close":
            shutil.copy(sales / "Sales_South_2025-01.xlsx", sales / "Sales_South_2025-02_v2.xlsx")
            site.command("run", "--once", "month_end")
            assert site.states("month_end")["Sales_South_2025-02_v2.xlsx"] == "held"
        sums[arguments[0]] = site.sql("SELECT sum(sales_units) FROM sales", "finance.duckdb")
    assert sums["run"] == sums["approve"] != sums["close"] == sums["diff"]
    assert "against Sales_North_2025-02.xlsx" in printed and "(Agreed with South)" in printed
    assert "Sales_West_2025-02*.xlsx" in printed and "INV-2003" in printed
    assert len(list(clone.glob("example_data/Output/open_invoices/*.parquet"))) == 2
    assert (site.root / "my_project/workspaces/my_workspace/flow_modules/month_end.py").exists()


def rejected_values(report):
    """On a slow machine, the first report may be made before all the workbooks have loaded."""
    rows = pl.read_excel(report, sheet_name="Rejected", raise_if_empty=False).to_dicts()
    return [row.get("value") for row in rows]


@pytest.mark.server
def test_the_readmes_command_leads_from_a_clone_to_the_month_end_report(tmp_path, request):
    """In a new environment, so that the starter is known to need no extra and no development package."""
    clone = copy_of_repo(tmp_path, *PACKAGED, "dagster.yaml", "workspaces", "example_data")
    report = clone / "example_data/Output/month_end_report/month_end.xlsx"
    [command] = commands_for(request)
    with serving(clone, *command.partition("&&")[2].split()):
        eventually(report.exists, 600)
        eventually(lambda: rejected_values(report) == ["tbc"], 300)


@pytest.mark.slow
def test_the_example_pytest_commands_select_tests(request):
    for command in commands_for(request):
        arguments = shlex.split(command.partition("uv run pytest")[2])
        collect = [sys.executable, "-m", "pytest", *arguments, "--collect-only", "-q"]
        assert "::test_" in subprocess.check_output(collect, cwd=REPO, text=True), command


def test_the_compose_example_sets_every_variable_that_compose_requires(request):
    *exports, start = commands_for(request)
    script = "\n".join([*exports, "env"])
    printed = subprocess.check_output(["sh", "-ec", script], env={"PATH": os.environ["PATH"]}, text=True)
    required = set(re.findall(r"\$\{(\w+):\?", text_of(re.search(r"-f (\S+)", start)[1])))
    assert required and required <= set(re.findall(r"^(\w+)=.", printed, re.M))


def test_the_signature_of_read_file_is_the_real_one():
    shown, _ = examples("docs/reading-files.md", "text")
    assert re.findall(r"[\w='-]+", shown.replace('"', "'")) == ["read_file", *signature(read_file)]


def test_the_example_error_is_what_read_file_raises(tmp_path):
    _, shown = examples("docs/reading-files.md", "text")
    (tmp_path / "April.csv").write_text("id,due\n1,03/04/2026\n")
    with pytest.raises(DataError) as raised:
        read_file(tmp_path / "April.csv")
    assert str(raised.value) == shown.strip()


def test_the_plugin_exports_exactly_what_the_manual_shows():
    """A class's public methods are those that it adds to Dagster's base classes."""
    real = {}
    for name in data_engine_dagster.__all__:
        real[name] = signature(exported := getattr(data_engine_dagster, name))
        for member, value in vars(exported).items() if inspect.isclass(exported) else ():
            is_ours = member[0] != "_" and not any(hasattr(base, member) for base in exported.__bases__)
            if is_ours and (inspect.isroutine(value) or isinstance(value, property)):
                real[f"{name}.{member}"] = signature(value)[1:] if inspect.isfunction(value) else None
    section = text_of("docs/dagster-projects.md").partition("## Public names")[2]
    rows = re.findall(r"^\| `([\w.]+)\((.*?)\)`", section, re.M)
    assert {name: re.findall(r"[^, ]+", arguments) for name, arguments in rows} == real


def test_the_flow_reference_names_every_method_and_argument():
    page = text_of("docs/flows.md")
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", page))))
    own = vars(Flow) | vars(FlowQueries)
    methods = {name: one for name, one in own.items() if inspect.isfunction(one) and name[0] != "_"}
    arguments = {name for method in methods.values() for name in inspect.signature(method).parameters}
    assert {*methods, *arguments} - words == {"self"}


def test_the_command_line_page_shows_exactly_the_commands_and_their_options():
    shown = {}
    table = text_of("docs/command-line.md").partition("\n## ")[0]
    for name, usage in re.findall(r"^\| `(\w+)(.*?)`", table, re.M):
        shown.setdefault(name, set()).update(re.findall(r"--[\w-]+", usage))
    assert shown == {
        name: {option for one in command.params for option in one.opts if option.startswith("--")}
        for name, command in typer.main.get_command(app).commands.items()
    }


def test_the_command_line_page_names_every_environment_variable():
    variable = re.compile(r"DATA_ENGINE_[A-Z_]+")
    modules = (path for package in REPO.glob("data_engine*") for path in package.rglob("*.py"))
    real = {name for path in modules for name in variable.findall(text_of(path))}
    assert set(variable.findall(text_of("docs/command-line.md"))) == real


def test_the_guarantees_are_short_enough_to_read():
    assert len(text_of("docs/guarantees.md").split()) < 1300


def test_every_page_and_picture_is_linked_to():
    linked = {name for page in PAGES for name in re.findall(r"\]\([^)#]*?([^/)#]+)[)#]", text_of(page))}
    assert {path.name for path in [*PAGES, *(REPO / "docs/images").iterdir()]} - linked == {"README.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
