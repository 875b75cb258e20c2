"""The rows in the outputs depend on the files, the code and people's decisions, and not on what came first."""

import gzip
import itertools
import shutil
import zipfile

import openpyxl
import pytest

from data_engine.runtime.tick import recover_and_look
from tests.reading.writers import lock
from tests.runtime.short_flows import RESENDS, STACK, WRITE, dated, values

TABLE = f".step(read){WRITE}"


def reason(direct, key, flow="docs"):
    return recover_and_look(direct.open(flow)).statuses[key].reason


@pytest.mark.parametrize("place", range(4))
def test_the_file_with_a_stray_word_fails_whenever_it_arrives(files, direct, place):
    files.flow(f"inbox(){TABLE}")
    arrivals = [("a.csv", 1), ("b.csv", 2), ("c.csv", 3)]
    arrivals.insert(place, ("odd.csv", "tbc"))
    for name, value in arrivals:
        files.drop(name, value)
        direct.sync()
    assert (values(files), direct.states()["odd.csv"]) == ([1, 2, 3], "failed")
    assert all(word in reason(direct, "odd.csv") for word in ("odd.csv", "a.csv", "pl.String"))
    assert files.calls() == ["a.csv", "b.csv", "c.csv", "odd.csv"]


@pytest.mark.parametrize("how", ["touched", "saved again", "copied without dates"])
@pytest.mark.parametrize("rule", ["latest_by", "key"])
def test_an_original_does_not_beat_its_resend_by_getting_a_later_date(files, direct, how, rule):
    keyed = "inbox().step(read).write_table('db.duckdb', 'docs', key='id')"
    files.flow(keyed if rule == "key" else f"inbox({RESENDS}){TABLE}")
    original = dated(files.drop("north_sales.csv", id=[1], n=[1]), 1)
    direct.sync()
    dated(files.drop("north_sales again.csv", id=[1], n=[2]), 2)
    direct.sync()
    if how == "copied without dates":
        files.inbox.rename(files.root / "old")
        shutil.copytree(files.root / "old", files.inbox, copy_function=shutil.copy)
    if how == "saved again":
        original.write_text(original.read_text() + "\n")
    original.touch()
    direct.sync()
    assert values(files) == [2]


@pytest.mark.parametrize(
    "case", ["it never ran", *(pytest.param(one, marks=pytest.mark.slow) for one in ("new code", "a batch"))]
)
@pytest.mark.parametrize("suffix", ["csv", pytest.param("xlsx", marks=pytest.mark.slow)])
def test_nor_does_one_that_is_saved_again_and_has_no_rows_to_compare(files, direct, case, suffix):
    steps = f", run_as='batch'){STACK}" if case == "a batch" else ").read()"
    chain = f"inbox({RESENDS}{steps}.step(lambda c: c.current.select('n') * FACTOR){WRITE}".replace(
        "csv", suffix
    )
    files.flow(chain, "FACTOR = 10" if case == "new code" else "FACTOR = 1")
    original = dated(files.drop(f"north_sales.{suffix}", n=[1], x=[0.1]), 1)
    if case != "it never ran":
        direct.sync()
    dated(files.drop(f"north_sales again.{suffix}", 2), 2)
    files.flow(chain, "FACTOR = 1")
    direct.sync()
    if suffix == "csv":
        original.write_bytes(original.read_bytes().replace(b"\n", b"\r\n"))
    else:
        openpyxl.load_workbook(original).save(original)
    direct.sync()
    assert values(files) == [2]
    files.drop(original.name, n=[1], x=[0.2])
    direct.sync()
    assert values(files) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["zip", "csv.gz", "xlsx", "xlsx by a layout"])
def test_nor_does_one_that_is_packed_or_locked_again(files, direct, kind):
    def send(name, value, time):
        path, text = files.inbox / f"{name}.{kind.split()[0]}", f"n\n{value}\n"
        if kind == "zip":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr(zipfile.ZipInfo("a.csv", (2000 + time, 1, 1, 0, 0, 0)), text)
        elif kind == "csv.gz":
            path.write_bytes(gzip.compress(text.encode(), mtime=time))
        else:
            lock(files.drop(path.name, value), "s3cret")
        dated(path, time)

    files.write("config/senders.toml", '[[layout]]\nname = "north"\npassword = "s3cret"')
    options = "layouts='senders'" if "layout" in kind else "password='s3cret'"
    files.flow(f"inbox(pattern='{{who}}_sales*', latest_by='who').read({options}){WRITE}")
    send("north_sales", 1, time=1)
    send("north_sales again", 2, time=2)
    direct.sync()
    for value, time, counting in ((1, 3, 2), (5, 4, 5)):
        send("north_sales", value, time)
        direct.sync()
        assert values(files) == [counting]


@pytest.mark.parametrize("names", [("x_sales.csv", "x_sales (2).csv"), ("x_sales v9.csv", "x_sales v10.csv")])
def test_with_equal_dates_the_later_name_is_the_resend(files, direct, names):
    files.flow(f"inbox({RESENDS}){TABLE}")
    for value, name in enumerate(names):
        dated(files.drop(name, value), 1)
    direct.sync()
    assert values(files) == [1]


def test_a_file_dated_in_the_future_does_not_beat_every_later_resend(files, direct):
    files.flow(f"inbox({RESENDS}){TABLE}")
    dated(files.drop("x_sales.csv", 1), 10**9)
    direct.sync()
    files.drop("x_sales again.csv", 2)
    direct.sync()
    assert values(files) == [2]


def test_a_resend_whose_every_row_is_rejected_fails_and_the_original_stays(files, direct):
    files.flow(f"inbox({RESENDS}).read(columns={{'n': pl.Int64}}, max_rejects=5){WRITE}")
    dated(files.drop("x_sales.csv", 1), 1)
    direct.sync()
    dated(files.drop("x_sales again.csv", "tbc", "later"), 2)
    direct.sync()
    assert (values(files), direct.states()) == ([1], {"x_sales.csv": "done", "x_sales again.csv": "failed"})


def test_two_flows_with_one_archive_never_load_each_others_files(files, direct):
    for name, value in (("docs", 1), ("other", 2)):
        watch = f"source='../../{name}_in', archive='../../archive'"
        files.flow(f"inbox({watch}).read().write_table('db.duckdb', {name!r})", name=name)
        files.drop(f"../{name}_in/export.csv", value)
    for name in ("docs", "other") * 2:
        direct.sync(name)
    files.drop("../archive/stray.csv", 3)
    for name in ("docs", "other"):
        direct.sync(name)
        [problem] = recover_and_look(direct.open(name)).problems
        assert all(word in problem for word in ("ws/docs", "ws/other", "stray.csv"))
    assert (values(files), values(files, "other")) == ([1], [2])


def test_a_days_exports_are_replaced_by_the_next_days(files, direct):
    files.flow(f"inbox(){TABLE}")
    for day in range(3):
        for old in files.inbox.iterdir():
            old.unlink()
        for branch in range(20):
            files.drop(f"{day} {branch}.csv", day * 100 + branch)
        direct.sync()
        assert values(files) == [day * 100 + branch for branch in range(20)]
    for old in sorted(files.inbox.iterdir())[5:]:
        old.unlink()
    direct.sync()
    [doubt] = recover_and_look(direct.open()).doubts
    assert (len(values(files)), "Totals may hold old rows" in doubt) == (20, True)


RATES = "PROJECT / 'rates.csv'"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "declared"),
    [
        (f"RATE = helpers.read_file({RATES}).item()\ndef rate(): return RATE", ""),
        (f"RATE = pl.read_csv({RATES}).item()\ndef rate(): return RATE", ""),
        (f"import functools\n@functools.cache\ndef rate(): return helpers.read_file({RATES}).item()", ""),
        (f"def rate(): return pl.read_csv({RATES}).item()", ""),
        (f"def rate(): return pl.scan_csv(str({RATES})).collect().item()", ""),
        (f"def rate(): return int(({RATES}).read_text().split()[1])", ".depends_on('../../rates.csv')"),
    ],
    ids=["at the top", "Polars at the top", "cached", "read_csv", "scan_csv", "declared"],
)
@pytest.mark.parametrize(
    "step",
    [".step(lambda c: c.current * rate())", ".incremental(lambda r: r.with_columns(m=rate()), key='n')"],
)
def test_a_lookup_is_followed_however_it_is_read(files, direct, code, declared, step):
    column = "m" if "incremental" in step else "n"
    files.flow(f"inbox(){declared}.read(){step}{WRITE}", code)
    for number, rate in enumerate((2, 30)):
        dated(files.drop("../rates.csv", rate), number)
        files.drop(f"{number}a.csv", 1)
        files.drop(f"{number}b.csv", 1)
        direct.sync()
        assert files.sql(f"SELECT DISTINCT {column} FROM docs") == [(rate,)]


def test_a_file_is_restored_to_a_table_and_a_mirror_that_have_been_renamed(files, direct):
    files.flow(f"inbox(){TABLE}.write_parquet()")
    first, _ = files.drop("a.csv", 1), files.drop("b.csv", 2)
    direct.sync()
    first.unlink()
    direct.sync()
    files.flow(
        "inbox().mirror(root='../../out/new').step(read).write_table('db.duckdb', 'new').write_parquet()"
    )
    assert direct.restore() == ["restored a.csv"]
    assert (values(files, "new"), files.outputs("new")) == ([1, 2], {"a.parquet": [1], "b.parquet": [2]})


def test_an_original_that_is_restored_beside_its_resend_does_not_count(files, direct):
    files.flow(f"inbox({RESENDS}){TABLE}")
    original, _ = dated(files.drop("x_sales.csv", 1), 1), files.drop("y_sales.csv", 5)
    direct.sync()
    original.unlink()
    direct.sync()
    dated(files.drop("x_sales again.csv", 22), 2)
    direct.sync()
    assert direct.restore() == ["restored x_sales.csv, but x_sales again.csv replaces it"]
    assert (values(files), direct.states()["x_sales.csv"]) == ([5, 22], "superseded")


def test_a_resend_that_a_batch_does_not_collect_replaces_nothing(files, direct):
    files.flow(f"inbox(run_as='batch', {RESENDS}){STACK}{WRITE}")
    dated(files.drop("x_sales.csv", 1), 1)
    dated(files.drop("late/x_sales again.csv", 2), 2)
    direct.sync()
    assert values(files) == [1]


@pytest.mark.parametrize("on_delete", ["keep", None])
def test_the_rows_of_a_file_that_leaves_a_batch_are_not_destroyed(files, direct, on_delete):
    files.flow(f"inbox(run_as='batch', on_delete={on_delete!r}){STACK}{WRITE}")
    first, _ = files.drop("a.csv", 1), files.drop("b.csv", 2)
    direct.sync()
    first.unlink()
    for value in (3, 4, 5):
        files.drop("b.csv", value)
        direct.sync()
    assert values(files) == ([1, 5] if on_delete else [5])
    assert any(1 in result for result in files.stored("n"))
    [said] = direct.forget(orphans=True)
    direct.sync()
    assert (values(files), "in the store" in said) == ([5], True)
    assert on_delete or not any(1 in result for result in files.stored("n"))


MAIL = """
def mail(context):
    context.current.write_csv(attachment := context.mirror.with_suffix(".attachment"))
    note(f"mailed {attachment.name}")
"""


def test_a_sink_that_writes_an_attachment_does_not_mail_again_after_a_code_edit(files, direct):
    files.drop("a.csv", 1)
    for factor in (1, 2):
        files.flow(f"inbox().read().step(lambda c: c.current * {factor}){WRITE}.sink(mail)", MAIL)
        direct.sync()
    assert (files.calls(), values(files)) == (["mailed a.attachment"], [2])
    assert (direct.states(), "a.attachment" in files.outputs()) == ({"a.csv": "outdated"}, True)
    files.drop("a.csv", 5)
    direct.sync()
    assert (files.calls(), direct.states()) == (["mailed a.attachment"], {"a.csv": "done"})


def test_a_manual_run_does_not_mail_for_the_files_in_the_archive(files, direct):
    files.flow(f"inbox(mode='manual', archive='../../archive').read(){WRITE}.sink(mail)", MAIL)
    for value, name in enumerate("ab"):
        files.drop(f"{name}.csv", value)
        files.load().run_once()
        assert files.calls() == [f"mailed {name}.attachment"]


def test_a_sink_that_fails_leaves_the_rows_and_is_tried_again(files, direct):
    code = "def mail(context):\n    assert not (PROJECT / 'down').exists()\n    note('mailed')"
    files.flow(f"inbox().read(){WRITE}.sink(mail)", code)
    files.drop("a.csv", 1)
    (files.root / "down").touch()
    direct.tick()
    assert (values(files), direct.states()) == ([1], {"a.csv": "failed"})
    (files.root / "down").unlink()
    direct.sync()
    assert (files.calls(), direct.states()) == (["mailed"], {"a.csv": "done"})


def test_a_step_that_only_reads_a_database_follows_the_code(files, direct):
    code = """
    def convert(context):
        with duckdb.connect(context.database("rates.duckdb")) as connection:
            return context.current * connection.execute("SELECT rate * {} FROM rates").fetchone()[0]
    """
    (files.workspace / "databases").mkdir()
    files.sql("CREATE TABLE rates AS SELECT 10 AS rate", "rates.duckdb")
    files.drop("a.csv", 1)
    for factor in (1, 2):
        files.flow(f"inbox().read().step(convert){WRITE}", code.format(factor))
        direct.sync()
    assert (values(files), direct.states()) == ([20], {"a.csv": "done"})


def test_the_file_of_a_branch_goes_when_its_rows_do(files, direct):
    code = """
    def split(context):
        for (branch,), rows in context.current.collect().group_by("n"):
            rows.write_parquet(context.mirror.namespaced_file(f"{branch}.parquet"))
    """
    files.flow("inbox().read().write_parquet()")
    files.flow(
        "inbox(mode='upstream', source=None, on_delete='remove').load('docs').step(split)", code, "split"
    )
    for branches in ([1, 2], [2]):
        files.drop("a.csv", *branches)
        direct.sync()
        direct.sync("split")
        assert list(files.outputs("split").values()) in map(
            list, itertools.permutations([n] for n in branches)
        )


def test_no_file_runs_again_for_a_new_interval(files, direct):
    files.drop("a.csv", 1)
    for interval in ("1s", "5m"):
        watch = f"mode='poll', source='../../inbox', interval={interval!r}, settle=0"
        files.flow(f"Flow(group='Docs').watch({watch}){TABLE}")
        direct.sync()
    assert (files.calls(), direct.states()) == (["a.csv"], {"a.csv": "done"})


def test_a_key_is_found_in_any_letter_case(files, direct):
    files.flow("inbox().read().write_table('db.duckdb', 'docs', key='id')")
    dated(files.drop("a.csv", id=[1, 2], n=[1, 2]), 1)
    dated(files.drop("b.csv", ID=[1], n=[3]), 2)
    direct.sync()
    assert values(files) == [2, 3]


def test_what_programs_leave_in_a_folder_is_ignored(files, direct):
    files.flow(f"inbox(){TABLE}")
    files.drop("a.csv", 1)
    for name in (
        "Thumbs.db",
        "desktop.ini",
        "b.csv.filepart",
        "lake/_delta_log/0.json",
        "lake/part-0.parquet",
    ):
        (files.inbox / name).parent.mkdir(parents=True, exist_ok=True)
        (files.inbox / name).write_bytes(b"\0")
    direct.sync()
    assert direct.states() == {"a.csv": "done"}


@pytest.mark.parametrize("edits", [5, pytest.param(500, marks=pytest.mark.slow)])
def test_the_store_holds_two_results_of_a_file_however_often_it_is_edited(files, direct, edits):
    files.flow("inbox().read().write_parquet()")
    for value in range(edits):
        files.drop("a.csv", value)
        direct.tick()
    assert files.stored("n") == [[edits - 2], [edits - 1]]
    assert len(list(files.root.glob("workspaces/.state/store/**/*.*"))) < 30
