"""Flows that load flows, contracts, and steps that run alone."""

import dagster as dg
import polars as pl
import pytest

from data_engine import FlowValidationError
from tests.support import shown

UPSTREAM = (
    "Flow(group='Docs').watch(mode='upstream', settle=0).mirror(root=f'../../out/{Path(__file__).stem}')"
)
TOTAL = "def total(context):\n    note('total')\n    return context.current.select(pl.col('n').sum())"


def key(*parts):
    return dg.AssetKey(["ws", *parts])


def checks(result):
    return {(found.check_name, found.partition): found for found in result.get_asset_check_evaluations()}


@pytest.fixture(params=["docs", "docs/rows", "docs/copy", "docs/read"])
def chain(site, request):
    site.flow(
        "inbox(on_delete='remove').step(read, asset=True).expect(not_null='n').write_parquet()"
        ".write_parquet('copy').write_table('db.duckdb', 'rows')"
    )
    site.flow(f"{UPSTREAM}.load({request.param!r}).step(total)", TOTAL, "rollup")
    site.drop("a.csv", 1)
    site.drop("b.csv", 2)
    return request.param


@pytest.mark.slow
def test_edits_removals_and_renames_reach_downstream_and_nothing_else_does(site, chain):
    loaded = key("docs", chain.partition("/")[2] or "all")
    assert site.definitions.resolve_asset_graph().get(key("rollup")).parent_keys == {loaded}
    for change, calls, expected in [
        (lambda: None, ["a.csv", "b.csv", "total"], 3),
        (lambda: (site.inbox / "a.csv").touch(), [], 3),
        (lambda: site.launch(partition_key="a.csv"), ["a.csv"], 3),
        (lambda: site.drop("a.csv", 10), ["a.csv", "total"], 12),
        (lambda: (site.inbox / "a.csv").rename(site.inbox / "c.csv"), ["c.csv", "total"], 12),
        (lambda: (site.inbox / "b.csv").unlink(), ["total"], 10),
    ]:
        change()
        site.sync("rollup", "docs")
        assert (site.calls(), site.outputs("rollup")) == (calls, {"rollup.parquet": [expected]})


@pytest.mark.parametrize("chain", ["docs", "docs/rows"], indirect=True)
def test_a_roll_up_uses_the_good_files_and_a_check_names_the_missing(site, chain, no_backoff):
    site.drop("bad.csv", n=[None, 5], other=[1, 2])
    site.sync()
    site.sync("rollup")
    assert site.outputs("rollup") == {"rollup.parquet": [3]}
    check = shown.check(site, "no_failed_files_upstream", "rollup")
    assert not check.passed
    assert "bad.csv" in check.description
    (site.inbox / "bad.csv").unlink()
    site.sync("docs", "rollup")
    assert shown.check(site, "no_failed_files_upstream", "rollup").passed


@pytest.mark.parametrize("chain", ["docs"], indirect=True)
def test_downstream_waits_while_upstream_has_more_to_do(site, chain):
    site.sync()
    site.drop("c.csv", 3)
    assert "Waiting for ws/docs" in site.tick("rollup").skip_message
    site.sync()
    assert len(site.sync("rollup")) == 1


def test_a_check_on_loaded_rows_names_the_source_file_and_the_value(site):
    site.flow("inbox().read().write_table('db.duckdb', 'rows')")
    site.flow(f"{UPSTREAM}.load('docs/rows').expect(not_null='category', unique='n')", name="rollup")
    site.drop("a.csv", product=["Pen", "Gizmo"], category=["Office", None], n=[1, 2])
    site.drop("b.csv", product=["Ink"], category=["Office"], n=[1])
    site.sync("docs", "rollup")
    [(_, reason)] = shown.listed(site, "rollup").values()
    assert '"category" is empty in 1 row (a.csv, product "Gizmo")' in reason
    assert '2 rows (a.csv, n "1"; b.csv, n "1")' in reason


def test_the_checks_below_follow_a_vanished_folder_and_a_mended_file_although_the_flow_fails(site):
    site.flow("inbox().read(columns={'n': pl.Int64}).write_parquet()")
    site.flow(f"{UPSTREAM}.load('docs').check(lambda c: c.current.collect().height == 1)", name="rollup")
    site.drop("a.csv")
    site.drop("b.csv", "tbc")

    def warning():
        site.sync("docs", "rollup")
        return shown.check(site, "no_failed_files_upstream", "rollup").description

    assert "b.csv failed" in warning()
    site.drop("b.csv", 2)
    assert (warning(), shown.check(site, flow="rollup").passed) == (None, False)
    site.inbox.rename(site.root / "away")
    assert "cannot be reached" in warning()
    (site.root / "away").rename(site.inbox)
    assert warning() is None


def test_load_combines_by_name_widens_and_ignores_stray_files(site):
    site.flow("inbox().step(read)")
    site.flow(f"{UPSTREAM}.load('docs')", name="rollup")
    site.drop("a.csv", n=[1], city=["Oslo"])
    site.drop("b.csv", extra=["x"], n=[2.5])
    site.sync()
    pl.DataFrame({"n": [99]}).write_parquet(site.out / "docs/stray.parquet")
    expected = {"n": [1.0, 2.5], "city": ["Oslo", None], "extra": [None, "x"]}
    assert site.load("rollup").preview().collect().to_dict(as_series=False) == expected
    site.drop("c.csv", n=["text"])
    site.sync()
    assert site.load("rollup").preview().collect().to_dict(as_series=False) == expected
    assert 'column "n" holds text here but numbers' in site.status()["c.csv"]["reason"]


def test_a_hand_written_parquet_file_can_be_loaded_without_dagster(files):
    save = """
        def save(context):
            context.current.write_parquet(context.mirror.namespaced_file("other.parquet"))
            (context.current * 2).write_parquet(path := context.mirror.with_suffix(".parquet"))
            return path
    """
    files.flow("inbox().step(read).step(save)", save)
    files.flow(f"{UPSTREAM}.load('ws/docs').step(total)", TOTAL, "rollup", workspace="other")
    files.drop("a.csv", 1, 2)
    files.load().run_once()
    files.workspace = files.workspace.with_name("other")
    files.load("rollup").run_once()
    assert files.outputs("rollup") == {"rollup.parquet": [6]}


def test_a_poll_flow_runs_again_when_its_lookup_changes(site):
    site.flow("inbox(source='../../rates.csv').read()", name="rates")
    site.flow(
        "inbox().load('rates', save_as='rates').step(read).step(scale)",
        "def scale(context):\n    return context.current * context.objects['rates'].collect().item()",
    )
    site.drop("a.csv", 2)
    assert "waits for ws/rates" in site.tick().skip_message
    for rate in (10, 100):
        (site.root / "rates.csv").write_text(f"n\n{rate}\n")
        site.sync("rates", "docs")
        assert (site.calls(), site.outputs()) == (["a.csv"], {"a.parquet": [2 * rate]})


@pytest.mark.slow
def test_run_once_goes_in_dependency_order_and_a_failure_stops_only_what_depends_on_it(site):
    site.flow("inbox(source='../../inbox/a.csv').read().expect(unique='n').write_parquet()", name="z_first")
    site.flow(f"{UPSTREAM}.load('z_first').step(total)", TOTAL, "m_second")
    site.flow("Flow(group='Docs').load('m_second').step(total)", TOTAL, "a_third")
    site.flow("inbox().step(read)", name="unrelated")
    site.drop("a.csv", 1, 2)
    assert site.command("run", "--once").exit_code == 0
    assert site.calls() == ["a.csv", "total", "total"]
    assert site.command("run", "--once", "m_second", "--force").exit_code == 0
    assert site.calls() == ["total"]
    site.drop("a.csv", 1, 1)
    result = site.command("run", "--once")
    assert (result.exit_code, site.calls()) == (1, ["a.csv"])
    assert "ws/a_third: not run" in result.stdout
    assert "waits for ws/z_first, which failed" in site.tick("m_second").skip_message


@pytest.mark.slow
def test_run_once_runs_independent_flows_side_by_side(site):
    meet = """
        def meet(context):
            (PROJECT / f"{context.flow_name}.here").touch()
            for _ in range(600):
                if len(list(PROJECT.glob("*.here"))) == 2:
                    return
                time.sleep(0.1)
            raise TimeoutError
    """
    for name in ("left", "right"):
        site.flow("Flow(group='Docs').step(meet)", meet, name)
    assert site.command("run", "--once").exit_code == 0


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("rollup", "cycle: ws/docs -> ws/rollup -> ws/docs"),
        ("nobody", "no flow 'nobody'"),
        ("fine/x", "no output 'x'"),
    ],
)
def test_a_cycle_or_an_unknown_name_fails_at_load(files, target, words):
    files.flow("inbox().step(read)", name="fine")
    files.flow(f"{UPSTREAM}.load({target!r})")
    files.flow(f"{UPSTREAM}.load('docs')", name="rollup")
    with pytest.raises(FlowValidationError, match=words):
        files.load()
    graph = files.definitions.resolve_asset_graph()
    assert words in graph.get(key("docs")).metadata["error"].value
    assert [sensor.name for sensor in files.definitions.sensors if sensor.targets] == ["ws__fine_sensor"]


def test_a_contract_stops_later_writes_and_names_column_count_and_rows(site):
    site.flow(
        "inbox().read().expect(not_null=['n'], unique=['id']).check(lambda c: True, label='Sane').write_parquet()"
    )
    site.drop("good.csv", id=[1], n=[1])
    site.drop("bad.csv", id=[1, 2, 2], n=[None, 1, None])
    found = checks(site.launch())
    assert {name: check.passed for name, check in found.items()} == {
        ("expect", "bad.csv"): False,
        ("expect", "good.csv"): True,
        ("sane", "good.csv"): True,
    }
    assert found["expect", "bad.csv"].metadata["problem"].value == (
        'Column "n" is empty in 2 rows (rows 2, 4).\nColumn "id" has repeated values in 2 rows (rows 3, 4).'
    )
    assert list(site.outputs()) == ["good.parquet"]


@pytest.mark.parametrize("options", ["", "source='../../inbox/a.csv'"])
def test_a_step_that_is_an_asset_runs_alone_from_the_values_before_it(site, options):
    chain = f"inbox({options}).step(read, save_as='raw').step(double, asset=True).step(add, asset=True).write_parquet()"
    code = """
        def double(context):
            note("double")
            return context.current * FACTOR

        def add(context):
            note("add")
            return context.current + context.objects["raw"]

        FACTOR = 2
    """
    site.flow(chain, code)
    site.drop("a.csv", 1)
    site.sync()
    site.calls()
    site.flow(chain, code.replace("= 2", "= 5"))
    where = {} if options else {"partition_key": "a.csv"}
    for step, expected in (("double", 5), ("add", 6)):
        result = site.launch(asset_selection=[key("docs", step)], **where)
        assert [event.asset_key for event in result.get_asset_materialization_events()] == [key("docs", step)]
        assert site.calls() == [step]
        assert pl.read_parquet(site.metadata("docs", step)["path"])["n"].to_list() == [expected]
    assert site.outputs() == {"a.parquet": [3]}


def test_a_step_cannot_run_alone_before_anything_is_stored(site):
    site.flow(
        "inbox(source='../../inbox/a.csv').step(read).step(lambda c: c.current, asset=True, label='Same')"
    )
    site.drop("a.csv")
    [failure] = site.launch(asset_selection=[key("docs", "same")]).get_step_failure_events()
    assert "Materialize the whole flow once" in failure.step_failure_data.error.message
