"""Which results an edit of the module leaves good, and for which outputs."""

from datetime import datetime

import pytest

from data_engine.runtime.history.export import export
from tests.runtime.short_flows import (
    PARQUET_BY_HAND,
    STACK,
    WRITE,
    dated,
    values,
)


def test_moving_a_write_tries_the_failed_files_again(files, direct):
    code = """
    def q(c):
        c.database('db.duckdb'); return c.current
    """
    files.flow(f"inbox().read(){WRITE}.step(q)", code)
    files.drop("a.csv", 1)
    direct.sync()
    assert direct.states() == {"a.csv": "failed"}
    files.flow(f"inbox().read().step(q){WRITE}", code)
    direct.sync()
    assert direct.states() == {"a.csv": "done"}


def test_a_stored_step_does_not_overwrite_a_hand_written_file(files, direct):
    files.flow("inbox().read().step(hand, asset=True)", PARQUET_BY_HAND)
    files.drop("a.csv", 1)
    direct.sync()
    assert (files.outputs(), direct.states()) == ({"a.parquet": [100]}, {"a.csv": "done"})


def test_taking_out_the_last_write_leaves_a_hand_written_file(files, direct):
    files.flow(f"inbox().read().step(hand){WRITE}", PARQUET_BY_HAND)
    files.drop("a.csv", 1)
    direct.sync()
    files.flow("inbox().read().step(hand)", PARQUET_BY_HAND)
    direct.sync()
    assert (files.outputs(), direct.states()) == ({"a.parquet": [100]}, {"a.csv": "done"})


def test_taking_out_the_last_write_sends_the_last_frame_to_the_mirror(files, direct):
    files.drop("a.csv", 1)
    for w in (WRITE, ""):
        files.flow(f"inbox().read(){w}.step(lambda c: c.current * 2)")
        direct.sync()
    assert files.outputs() == {"a.parquet": [2]}


def test_a_new_output_does_not_get_a_kept_files_rows_for_another(files, direct):
    head = "inbox(on_delete='keep').read(save_as='raw')"
    sales = ".step(lambda c: c.current.filter(pl.col('n') > 0), use='raw').write_table('db.duckdb', 'sales')"
    files.flow(head + sales)
    a = files.drop("a.csv", 5, -1)
    direct.sync()
    a.unlink()
    direct.sync()
    files.drop("b.csv", 7, -2)
    files.flow(
        head
        + ".step(lambda c: c.current.filter(pl.col('n') < 0)).write_table('db.duckdb', 'refunds')"
        + sales
    )
    direct.sync()
    assert (values(files, "sales"), values(files, "refunds")) == ([5, 7], [-2])


def test_a_constant_that_names_a_table_and_is_also_used_in_a_step_counts(files, direct):
    files.drop("a.csv", 1)
    for v in ("north", "south"):
        files.flow(
            "inbox().read().step(lambda c: c.current.with_columns(r=pl.lit(REGION))).write_table('db.duckdb', TABLE)",
            f"TABLE = REGION = '{v}'",
        )
        direct.sync()
    assert values(files, "south", "r") == ["south"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["lazy", "object", "shared", "default", "closure"])
def test_a_lookup_is_followed_wherever_the_code_keeps_it(files, direct, how):
    rates = "PROJECT / 'rates.csv'"
    files.write(
        "flow_modules/flow_helpers/rates.py",
        f"import polars as pl\nRATE = pl.read_csv({str(files.root / 'rates.csv')!r}).item()\n",
    )
    code = {
        "lazy": "def rate():\n    from flow_helpers.rates import RATE\n    return RATE",
        "shared": "from flow_helpers.rates import RATE\ndef rate(): return RATE",
        "object": f"class Rates:\n    value = None\n    def get(self):\n        if self.value is None: self.value = pl.read_csv({rates}).item()\n        return self.value\nRATES = Rates()\ndef rate(): return RATES.get()",
        "default": f"def rate(seen={{}}):\n    if not seen: seen['r'] = pl.read_csv({rates}).item()\n    return seen['r']",
        "closure": f"def rate():\n    if not hasattr(rate, 'v'): rate.v = pl.read_csv({rates}).item()\n    return rate.v",
    }[how]
    files.flow(f"inbox().read().step(lambda c: c.current * rate()){WRITE}", code)
    dated(files.drop("../rates.csv", 2), 1)
    if how == "shared":
        files.flow("inbox().read().step(lambda c: c.current * rate()).write_parquet()", code, name="aaa")
        direct.sync("aaa")
    files.drop("a.csv", 1)
    files.drop("b.csv", 10)
    direct.sync()
    dated(files.drop("../rates.csv", 3), 2)
    direct.catalog = type(direct.catalog)()
    direct.sync()
    assert values(files) == [3, 30]


def test_a_flow_that_becomes_a_batch_keeps_its_rows_until_the_batch_has_succeeded(files, direct):
    files.flow(f"inbox().read().write_parquet(){WRITE}")
    files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    direct.sync()
    batch = f"inbox(run_as='batch'){STACK}.check(lambda c: {{}}).write_parquet(){WRITE}"
    files.flow(batch.format(False))
    direct.sync()
    assert (direct.states(), files.outputs()) == ({"": "failed"}, {"a.parquet": [1], "b.parquet": [2]})
    assert values(files) == [1, 2] == files.load().output("docs").collect()["n"].to_list()
    files.flow(batch.format(True))
    direct.sync()
    assert (files.sql("FROM docs"), files.outputs()) == ([(1,), (2,)], {"docs.parquet": [1, 2]})


@pytest.mark.parametrize(
    ("step", "value", "shown"),
    [("c.current.cast(pl.String)", 3, ["1", "2", "3"]), ("c.current", "tbc", [1, 2])],
    ids=["the code gives text", "a stray word does"],
)
def test_outdated_rows_follow_the_kind_that_new_code_means(files, direct, step, value, shown):
    chain = f"inbox(on_code_change='keep').read().step(lambda c: {{}}){WRITE}"
    files.flow(chain.format("c.current * 1"))
    files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    direct.sync()
    files.flow(chain.format(step))
    files.drop("c.csv", value)
    direct.sync()
    assert values(files) == shown


def test_an_export_knows_of_a_rename_that_needed_no_sync(files, direct):
    files.drop("a.csv", 1)
    for table in ("docs", "other", "docs"):
        files.flow(f"inbox().keep_history('1y').read().write_table('db.duckdb', '{table}')")
        direct.sync()
    manifest = export(direct.open(), files.root / "export", datetime.now())
    assert [one["output"] for one in manifest["outputs"]] == ["docs"]
