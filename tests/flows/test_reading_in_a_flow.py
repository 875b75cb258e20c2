"""What `read` tells the flow: its notes, a failed file's rejects, its layout, and its columns' names."""

import itertools

import pytest

from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.tick import recover_and_look
from tests.runtime.short_flows import WRITE, dated, values
from tests.support import shown
from tests.support.direct import Direct

NOTED = ".step(lambda c: note(c.source.path.name) or c.current)"
LAYOUTS = """
[[layout]]
name = "north"
files = "north*.csv"
header_row = 1

[[layout]]
name = "south"
files = "south*.csv"
columns = {{ n = "{}" }}
"""


def test_editing_one_layout_runs_only_the_files_that_it_could_affect(files):
    files.flow(f"inbox().read(layouts='senders'){NOTED}.write_parquet()")
    files.drop("north.csv", 1)
    files.drop("south.csv", 2)
    for kind, ran, south in (("Int64", ["north.csv", "south.csv"], 2), ("String", ["south.csv"], "2")):
        files.write("config/senders.toml", LAYOUTS.format(kind))
        Direct(files).sync()
        assert (files.calls(), files.outputs()) == (ran, {"north.parquet": [1], "south.parquet": [south]})


def test_a_file_is_tried_again_when_the_layouts_that_it_lacked_are_there(files):
    files.flow("inbox().read(layouts='senders').write_parquet()")
    files.drop("north.csv", 1)
    (direct := Direct(files)).sync()
    assert direct.states() == {"north.csv": "failed"}
    files.write("config/senders.toml", LAYOUTS.format("Int64"))
    direct.sync()
    assert direct.states() == {"north.csv": "done"}


def test_status_says_what_was_left_out(files):
    files.flow("inbox().read().write_parquet()")
    (files.inbox / "a.csv").write_text("who,n\nAda,10\nBo,20\nCy,45\nTotal,75\n")
    (direct := Direct(files)).sync()
    status = recover_and_look(direct.open()).statuses["a.csv"]
    assert (status.state, "otal" in status.reason) == ("done", True)


@pytest.mark.parametrize(
    "steps",
    [
        ".read(columns={'n': pl.Int64}, max_rejects=1)",
        ".step(lambda c: helpers.read_file(c.source.path, columns={'n': pl.Int64})).expect(max_rejects=1, unique='n')",
    ],
)
def test_a_file_that_fails_gives_all_its_problems_under_its_key(files, tmp_path, steps):
    files.flow(f"inbox(){steps}.write_parquet()")
    first = files.drop("sub/a.csv", N=["1", "tbc", "3", "later"])
    direct = Direct(files)
    for key in ("sub/a.csv", "sub/b.csv"):
        first = first.rename(files.inbox / key)
        direct.sync()
        rejects = LoadedOutput(direct.open(), "rejects").read(tmp_path / "copies").collect()
        assert direct.states() == {key: "failed"}
        assert rejects.select("source_file", "value").rows() == [(key, "tbc"), (key, "later")]


@pytest.mark.parametrize("order", list(itertools.permutations(range(2))), ids=str)
@pytest.mark.parametrize("key", [None, "order id"])
def test_names_that_differ_in_spaces_are_one_column_in_any_order(files, order, key):
    files.flow(f"inbox().read().write_table('db.duckdb', 'docs', key={key!r})")
    files.flow(
        "Flow(group='D').watch(mode='upstream').load('docs').write_table('db.duckdb', 'down')", name="down"
    )
    direct = Direct(files)
    for n in order:
        names = [("Order ID", "Net amount"), ("order_id", "NetAmount")][n]
        dated(files.drop(f"{n}.csv", **dict(zip(names, ([n, 7], [n + 1, n + 10]), strict=True))), n)
        direct.sync()
    direct.sync("down")
    expected = [1, 2, 11] if key else [1, 2, 10, 11]
    assert [values(files, table, '"Net amount"') for table in ("docs", "down")] == [expected] * 2


def test_two_such_names_in_one_file_stay_two_columns(files):
    files.flow(f"inbox().read().step(lambda c: c.current.with_columns(a_b=1, ab=2)){WRITE}")
    files.drop("a.csv")
    Direct(files).sync()
    assert files.sql("SELECT a_b, ab FROM docs") == [(1, 2)]


def test_a_step_may_respell_a_column(files):
    files.drop("a.csv", **{"Net amount": [1]})
    for step in ("", ".step(lambda c: c.current.rename({'Net amount': 'net_amount'}))"):
        files.flow(f"inbox().read(){step}{WRITE}")
        Direct(files).sync()
    assert {name for name, *_ in files.sql("DESCRIBE docs")} == {"net_amount", "source_file", "source_flow"}


def test_a_new_column_beside_a_similar_one_that_goes_empty_is_pointed_out(site):
    site.flow(f"inbox().read(){WRITE}")
    dated(site.drop("a.csv", Supplier=["x"], n=[1]), 1)
    site.sync()
    assert shown.check(site, "no_renamed_columns").passed
    dated(site.drop("b.csv", **{"Supplier name": ["y"], "n": [2]}), 2)
    site.sync()
    check = shown.check(site, "no_renamed_columns")
    assert (check.passed, "aliases" in check.description) == (False, True)
    assert 'aliases={"Supplier": ["Supplier name"]}' in " ".join(site.command("status").stdout.split())
