"""A file that a step reads is a dependency."""

import pytest

from tests.support.direct import Direct

OWNERS = """
def owned(file):
    note(Path(file).name)
    return helpers.read_file(file).join(helpers.read_file(PROJECT / "owners.csv"), on="centre")

def of_source(context):
    return owned(context.source.path)
"""
TABLE = ".write_table('db.duckdb', 'docs')"
STACK = ".step(lambda context: pl.concat(context.current))"


def set_owner(site, name):
    (site.root / "owners.csv").write_text(f"centre,owner\nA,{name}\n")


def owners(site):
    return site.sql("SELECT owner, count(*) FROM docs GROUP BY ALL")


@pytest.mark.parametrize(
    "chain",
    [
        "inbox(archive='../../archive').step(of_source)",
        pytest.param("inbox().step(of_source)", marks=pytest.mark.slow),
        pytest.param(
            f"inbox(run_as='batch').collect('.csv').map(owned, cache=True, max_parallel=2){STACK}",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["archived", "in the folder", "cached"],
)
def test_an_edited_lookup_reaches_every_file_and_a_touched_one_none(site, chain):
    site.flow(chain + TABLE, OWNERS)
    set_owner(site, "Sales")
    for name in ("a.csv", "b.csv"):
        site.drop(name, centre=["A"], origin=[name])
        site.sync()
    assert (owners(site), site.calls()) == ([("Sales", 2)], ["a.csv", "b.csv"])
    set_owner(site, "Sales")
    assert site.sync() == []

    set_owner(site, "Legal")
    assert all("owners.csv, which it reads, changed" in row["reason"] for row in site.status().values())
    site.sync()
    assert (owners(site), site.calls()) == ([("Legal", 2)], ["a.csv", "b.csv"])


def test_a_cache_that_served_every_file_still_knows_its_lookup(files):
    files.flow(f"inbox(run_as='batch').collect('.csv').map(owned, cache=True){STACK}{TABLE}", OWNERS)
    files.drop("a.csv", centre=["A"])
    for owner, calls in (("Sales", 1), ("Sales", 0), ("Legal", 1), ("Legal", 0), ("Sales", 1)):
        set_owner(files, owner)
        files.load().run_once()
        assert (owners(files), len(files.calls())) == ([(owner, 1)], calls)


def test_unchanged_rows_of_an_incremental_step_see_the_new_lookup(files):
    code = "def owned(rows): return rows.join(helpers.read_file(PROJECT / 'owners.csv'), on='centre')"
    files.flow(f"inbox().read().incremental(owned, key='centre'){TABLE}", code)
    files.drop("a.csv", centre=["A"])
    for owner in ("Sales", "Sales", "Legal"):
        set_owner(files, owner)
        files.load().run_once()
        assert owners(files) == [(owner, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "centre,owner\nA,Sales,extra\nB,Legal\n"], ids=["missing", "ragged"])
def test_files_that_failed_on_a_lookup_load_once_it_is_mended(site, fault):
    site.flow(f"inbox().step(of_source){TABLE}", OWNERS)
    site.drop("a.csv", centre=["A"])
    if fault:
        (site.root / "owners.csv").write_text(fault)
    site.launch()
    assert site.states() == {"a.csv": "failed"}
    set_owner(site, "Sales")
    site.sync()
    assert owners(site) == [("Sales", 1)]


RATES = """
def scale(context):
    return context.objects["rows"] * sum(rates.item() for rates in context.current)

def unpack(context):
    (PROJECT / "rates" / "unpacked.csv").write_bytes(context.source.path.read_bytes())
"""


@pytest.mark.parametrize(
    ("step", "folder", "suffix"),
    [
        ("", "../rates", "csv"),
        pytest.param(".step(read)", "../rates", "csv", marks=pytest.mark.slow, id="after a function"),
        pytest.param("", "rates", "txt", marks=pytest.mark.slow, id="in the source"),
        pytest.param("", "..", "csv", marks=pytest.mark.slow, id="above the source"),
    ],
)
def test_a_file_that_is_added_to_a_collected_folder_runs_each_file_again(files, step, folder, suffix):
    collect = f"{step}.collect({suffix!r}, root='../../inbox/{folder}').map(helpers.read_file)"
    files.flow(f"inbox(extensions='csv').read(save_as='rows'){collect}.step(scale).write_parquet()", RATES)
    files.drop("a.csv", 10)
    for name, expected in (("first", 20), ("second", 40)):
        (added := files.drop(f"{folder}/{name}.csv", 2)).rename(added.with_suffix(f".{suffix}"))
        Direct(files).sync()
        assert files.outputs() == {"a.parquet": [expected]}


@pytest.mark.parametrize(
    "collect", [".step(unpack).collect('csv', root='../../rates')", ".collect('csv', root='../../inbox')"]
)
def test_a_collected_folder_that_changes_with_each_file_runs_no_other_file_again(files, collect):
    files.flow(f"inbox(){collect}.step(read)", RATES)
    (files.root / "rates").mkdir()
    for name in ("a.csv", "b.csv"):
        files.drop(name)
        Direct(files).sync()
        assert files.calls() == [name]
