"""A sink runs once for each version of a file, and what it uses is followed."""

import pytest

from tests.runtime.short_flows import (
    BY_HAND,
    OWN_SQL,
    RESENDS,
    STACK,
    WRITE,
    dated,
    values,
)


def test_a_failed_sink_is_tried_again_when_its_config_is_mended(files, direct):
    files.flow(f"inbox().read(){WRITE}.sink(mail)", "def mail(c): note(c.config.require('mail')['to'])")
    files.write("config/mail.toml", "too = 'x'")
    files.drop("a.csv", 1)
    direct.sync()
    files.write("config/mail.toml", "to = 'boss'")
    direct.sync()
    assert files.calls() == ["boss"]


@pytest.mark.parametrize("opt", ["on_code_change='rerun'", "run_as='batch'"])
def test_a_config_that_only_a_repeatable_sink_reads_is_followed(files, direct, opt):
    files.flow(
        f"inbox({opt}){(STACK if 'batch' in opt else '.read()')}{WRITE}.sink(rep)",
        "def rep(c): c.mirror.root_file('r.txt').write_text(c.config.require('m')['t'])",
    )
    files.write("config/m.toml", "t = 'old'")
    files.drop("a.csv", 1)
    direct.sync()
    files.write("config/m.toml", "t = 'new'")
    direct.sync()
    assert (files.out / "docs/r.txt").read_text() == "new"


def test_a_sink_whose_file_was_undone_runs_again_although_a_later_one_is_done(files, direct):
    code = """
    def attach(c): c.mirror.with_suffix('.txt').write_text('x')
    def mail(c): note('mail')
    def flaky(c):
        if not (PROJECT/'once').exists():
            (PROJECT/'once').touch(); raise RuntimeError('x')
        return c.current
    """
    files.flow(f"inbox().read().sink(attach).sink(mail).step(flaky){WRITE}", code)
    files.drop("a.csv", 1)
    direct.sync()
    assert "a.txt" in files.outputs()


def test_a_sink_is_still_owed_after_a_bad_edit_is_taken_back(files, direct):
    code = """
    def mail(c):
        assert (PROJECT/'up').exists()
        note('mail')
    """
    files.flow(f"inbox().read(columns={{'n': pl.Int64}}){WRITE}.sink(mail)", code)
    files.drop("a.csv", 1)
    direct.sync()
    files.drop("a.csv", "tbc")
    direct.sync()
    (files.root / "up").touch()
    files.drop("a.csv", 1)
    direct.sync()
    assert files.calls() == ["mail"]


@pytest.mark.parametrize("what", ["hand", "declared"])
def test_a_sink_that_only_reads_a_file_leaves_nothing_outdated(files, direct, what):
    chain = f".step(hand){WRITE}" if what == "hand" else ".write_parquet()"
    suffix = ".txt" if what == "hand" else ".parquet"
    code = BY_HAND + f"def mail(c): note(len(c.mirror.with_suffix('{suffix}').read_bytes())>0)\n"
    files.flow(f"inbox().read(){chain}.sink(mail)", code)
    files.drop("a.csv", 1)
    direct.sync()
    files.flow(f"inbox().read(){chain}.sink(mail)", code + "X = 1\n")
    direct.sync()
    assert (files.calls(), direct.states()) == (["True"], {"a.csv": "done"})


def test_a_sink_that_only_reads_a_file_is_not_repeated_when_a_later_step_fails(files, direct):
    code = (
        BY_HAND
        + "def mail(c): note(c.mirror.with_suffix('.txt').read_text())\ndef boom(c): raise RuntimeError('x')\n"
    )
    files.flow(f"inbox().read().step(hand).sink(mail).step(boom){WRITE}", code)
    files.drop("a.csv", 1)
    direct.sync()
    assert files.calls() == ["1"]


def test_a_sink_is_not_repeated_for_bytes_that_never_stopped_counting(files, direct):
    files.flow(f"inbox().read(){WRITE}.sink(lambda c: note(c.source.path.name))")
    files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    direct.sync()
    files.calls()
    files.drop("a.csv", "tbc")
    direct.sync()
    files.drop("a.csv", 1)
    direct.sync()
    assert files.calls() == []


def test_a_file_that_a_sink_has_read_follows_a_rename(files, direct):
    files.flow(
        f"inbox().read().step(hand){WRITE}.sink(lambda c: c.mirror.with_suffix('.txt').read_text())", BY_HAND
    )
    a = files.drop("a.csv", 1)
    direct.sync()
    a.rename(files.inbox / "b.csv")
    direct.sync()
    assert files.outputs() == {"b.txt": None}


def test_a_resend_counts_although_its_sink_has_failed(files, direct):
    files.flow(f"inbox({RESENDS}).read(){WRITE}.sink(s)", "def s(c): assert c.current['n'][0] == 1")
    dated(files.drop("a_sales.csv", 1), 1)
    direct.sync()
    dated(files.drop("a_sales 2.csv", 2), 2)
    direct.sync()
    assert (values(files), direct.states()) == ([2], {"a_sales.csv": "superseded", "a_sales 2.csv": "failed"})


def test_rows_that_a_sink_deletes_come_back_without_the_sink(files, direct):
    files.flow(
        f"inbox().read(){WRITE}.sink(s)",
        "def s(c):\n    with duckdb.connect(c.database('db.duckdb')) as con: con.execute('DELETE FROM docs')\n    note('s')",
    )
    files.drop("a.csv", 1)
    direct.sync()
    assert (values(files), files.calls()) == ([1], ["s"])


def test_on_code_change_keep_does_not_repeat_own_sql_for_a_lookup(files, direct):
    files.flow(
        "inbox(on_code_change='keep').read().step(lambda c: c.current * pl.read_csv(PROJECT/'r.csv').item()).step(put)",
        OWN_SQL % "",
    )
    dated(files.drop("../r.csv", 1), 1)
    files.drop("a.csv", 1)
    direct.sync()
    dated(files.drop("../r.csv", 2), 2)
    direct.sync()
    assert values(files) == [1]


def test_an_edit_that_is_taken_back_runs_again_over_what_its_own_sql_left(files, direct):
    files.flow(
        "inbox().read().step(put).check(lambda c: c.current['n'][0] > 0)",
        OWN_SQL % "con.execute('DELETE FROM docs')",
    )
    files.drop("a.csv", 1)
    direct.sync()
    files.drop("a.csv", -5)
    direct.sync()
    files.drop("a.csv", 1)
    direct.sync()
    assert values(files) == [1]


@pytest.mark.slow
def test_a_kill_among_quick_sinks_repeats_only_the_one_that_was_running(site):
    code = """
    from data_engine.runtime.running import late_sinks
    late_sinks.LONGEST_UNSAVED = 60

    def send(c):
        note(c.source.path.name)
        if c.source.path.name == "3.csv" and not (PROJECT / "died").exists():
            (PROJECT / "died").touch()
            os._exit(1)
    """
    site.flow(f"inbox().read(){WRITE}.sink(send)", code)
    for n in range(6):
        site.drop(f"{n}.csv", n)
    assert site.cli("run", "--once").returncode == 0
    assert site.calls() == [f"{n}.csv" for n in (0, 1, 2, 3, 3, 4, 5)]
