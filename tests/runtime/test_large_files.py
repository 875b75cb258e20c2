"""Lazy frames of many batches give the outputs that eager ones do."""

import polars as pl
import pytest

from data_engine import DataEngineError
from data_engine.runtime.history import differences
from data_engine.storage.batches import Spool, computed
from data_engine.store.results import result_of
from tests.runtime.short_flows import dated
from tests.support.direct import crash_at
from tests.support.small_batches import small_batches  # noqa: F401

READ = "read(columns={{'id': pl.Int64, 'n': pl.Int64}}, max_rejects=2, lazy={})"
UPSTREAM = "Flow(group='Docs').watch(mode='upstream').load('docs')"
DOUBLE = "step(lambda context: context.current.with_columns(twice=pl.col('n') * 2))"


def drop(files, name, ids, bad=()):
    return files.drop(name, id=list(ids), n=["x" if one in bad else str(one + len(ids)) for one in ids])


def tables(files, flow):
    rows = files.sql(f"SELECT * EXCLUDE source_flow FROM {flow} ORDER BY ALL")
    keyed = files.sql(f"SELECT * EXCLUDE source_flow FROM {flow}_keyed ORDER BY ALL")
    loaded = [files.load(flow).output(name).collect().rows() for name in (f"{flow}_keyed", "rejects")]
    return rows, keyed, files.outputs(flow), loaded


@pytest.mark.slow
def test_outputs_follow_edits_and_deletions_as_eager_ones_do(files, direct):
    for name in ("eager", "lazy"):
        writes = f"write_table('db.duckdb', '{name}').write_table('db.duckdb', '{name}_keyed', key='id')"
        watch = "inbox(on_delete='remove', pattern='{branch}.csv').keep_history('1y')"
        files.flow(f"{watch}.{READ.format(name == 'lazy')}.{DOUBLE}.write_parquet().{writes}", name=name)
    for change, rows, keys in [
        (lambda: dated(drop(files, "a.csv", range(200), bad=[150]), 2), 199, 199),
        (lambda: dated(drop(files, "b.csv", range(50, 300, 2)), 1), 324, 250),
        (lambda: drop(files, "a.csv", range(100, 260), bad=[101, 251]), 283, 203),
        (lambda: drop(files, "a.csv", range(150), bad=[1, 70, 140]), 283, 203),
        ((files.inbox / "a.csv").unlink, 125, 125),
    ]:
        change()
        direct.sync("eager"), direct.sync("lazy")
        assert (lazy := tables(files, "lazy")) == tables(files, "eager")
        assert (len(lazy[0]), len(lazy[1])) == (rows, keys)
        assert direct.states("lazy") == direct.states("eager")


@pytest.mark.parametrize("step", [1, 4, 7])
def test_a_crash_loses_and_doubles_no_batch(files, direct, step):
    files.flow(f"inbox().{READ.format(True)}.write_parquet().write_table('db.duckdb', 't')")
    drop(files, "a.csv", range(130))
    direct.sync()
    drop(files, "a.csv", range(200))
    with crash_at(step) as crashed:
        direct.sync()
    direct.sync()
    assert crashed
    assert files.outputs() == {"a.parquet": list(range(200, 400))}
    assert files.sql("SELECT n FROM t ORDER BY n") == [(n,) for n in range(200, 400)]


def test_a_whole_table_of_loaded_files_whose_types_differ(files, direct):
    files.flow("inbox().read().write_parquet()")
    files.flow(f"{UPSTREAM}.write_table('db.duckdb', 't')", name="all")
    files.drop("a.csv", *range(300))
    for half in (0.5, 1.5):
        files.drop("b.csv", *[1.0] * 200, half)
        direct.sync(), direct.sync("all")
        assert files.sql("SELECT count(*), sum(n) FROM t") == [(501, sum(range(300)) + 200 + half)]


@pytest.mark.server
@pytest.mark.parametrize("kind", ["postgres", "delta"])
def test_other_tables_get_every_batch(files, direct, postgres, kind):
    for name, first in (
        ("docs", f"inbox().{READ.format(True)}"),
        ("all", f"{UPSTREAM}.step(lambda c: c.current.select('id'))"),
    ):
        write = (
            f"write_delta('{name}')" if kind == "delta" else f"write_table({postgres.url!r}, '{name}_rows')"
        )
        files.flow(f"{first}.{write}", name=name)
    for height in (200, 130):
        drop(files, "a.csv", range(height))
        for name in ("docs", "all"):
            direct.sync(name)
            [table] = (opened := direct.open(name)).flow.targets.values()
            receipts = list((destination := opened.destination(table)).receipts(table).values())
            assert sorted(destination.rows(table, receipts).collect()["id"]) == list(range(height))


def test_a_step_that_stays_lazy_is_never_whole_in_memory(files, direct, monkeypatch):
    heights, concat = [], pl.concat

    def measured(*frames, **options):
        heights.append(getattr(whole := concat(*frames, **options), "height", 0))
        return whole

    monkeypatch.setattr(pl, "concat", measured)
    files.flow(f"inbox().{READ.format(True)}.{DOUBLE}.write_parquet().write_table('db.duckdb', 't')")
    drop(files, "a.csv", range(600))
    direct.sync()
    assert files.sql("SELECT count(twice) FROM t") == [(600,)]
    assert 0 < max(heights) < 200


def test_fields_and_expect_say_what_they_say_of_an_eager_frame(files, direct):
    for name in ("eager", "lazy"):
        read = READ.format(name == "lazy")
        files.flow(
            f"inbox(pattern='{{n:d}}_{{part}}.csv').{read}.expect(unique='id').write_parquet()", name=name
        )
    files.drop("7_good.csv", id=range(150), n=[None, 7] * 75)
    files.drop("7_other.csv", id=range(150), n=[7] * 149 + [8])
    files.drop("7_twice.csv", id=[*range(149), 3], n=[7] * 150)
    direct.sync("eager"), direct.sync("lazy")
    assert files.outputs("lazy") == files.outputs("eager") == {"7_good.parquet": [7] * 150}
    reasons = str(direct.reasons("lazy"))
    assert reasons.replace("lazy", "eager") == str(direct.reasons("eager"))
    assert 'holds "8"' in reasons and "rows 5, 151" in reasons


def test_a_result_of_batches_is_described_as_a_whole_one_is():
    whole = pl.DataFrame(
        {
            "late": [None] * 99 + ["1"],
            "fractions": ["1"] * 99 + ["1.5"],
            "words": ["1"] * 99 + ["x"],
            "large": [1] * 99 + [2**60],
            "empty": pl.Series([None] * 100, dtype=pl.Date),
        }
    )
    once, again = (computed(one.lazy()) for one in (whole, pl.concat([whole[:7], whole[7:]])))
    assert isinstance(once, Spool)
    assert result_of(once, "f")[0] == result_of(again, "f")[0]
    assert result_of(once, "f")[0].columns == result_of(whole, "f")[0].columns


def test_too_many_rows_are_not_compared(files, direct, monkeypatch):
    monkeypatch.setattr(differences, "MOST_CELLS", 200)
    files.flow(f"inbox().{READ.format(True)}.write_parquet()")
    drop(files, "a.csv", range(150))
    direct.sync()
    with pytest.raises(DataEngineError, match="too many rows to compare"):
        files.load().diff("a.csv")
