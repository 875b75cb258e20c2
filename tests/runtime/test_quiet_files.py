"""Leaving out quiet files changes nothing but the work."""

import os
import random
import shutil
from contextlib import suppress

import dagster as dg
import pytest

from data_engine.errors import DataEngineError
from data_engine.ledger import rows
from data_engine.runtime.handwritten.journal import TakenPath
from data_engine.runtime.looking import survey
from data_engine.runtime.quiet import keeping
from data_engine.runtime.syncing import tidying
from data_engine.runtime.tick import recover_and_look
from data_engine_dagster.reporting import partitions
from data_engine_dagster.reporting.whole_outputs import contents_of
from tests.runtime.short_flows import BY_HAND
from tests.support.direct import Direct, crash_at
from tests.support.site import Site

BOTH = "inbox({}).step(read).write_parquet().write_table('db.duckdb', 'docs')"
NEVER = 10**9


@pytest.fixture(autouse=True)
def _small_flows_too(monkeypatch):
    monkeypatch.setattr(keeping, "FEWEST_FILES", 4)


@pytest.fixture
def facts_read(monkeypatch):
    """The keys of the files whose facts have been read from the ledger."""
    keys, read = set(), rows.read_files_where

    def spy(*arguments, **parameters):
        found = read(*arguments, **parameters)
        keys.update(file.key for file in found)
        return found

    monkeypatch.setattr(rows, "read_files_where", spy)
    return keys


def fill(site, count=8):
    for number in range(count):
        os.utime(site.drop(f"{number}.csv", number), (1e9 + number,) * 2)


def at_rest(site, chain, code="", count=8):
    """Gives a driver whose last look has left files out."""
    site.flow(chain, code)
    fill(site, count)
    (direct := Direct(site)).sync()
    direct.tick()
    assert direct.last_look.left_out
    return direct


def test_an_edit_reads_the_facts_of_that_file_and_of_a_witness(files, facts_read):
    files.flow(BOTH.format(""))
    fill(files)
    (direct := Direct(files)).sync()
    facts_read.clear()
    files.drop("5.csv", 50)
    direct.sync()
    assert facts_read == {"0.csv", "5.csv"}
    assert files.sql("SELECT sum(n) FROM docs") == [(73,)] and files.outputs()["5.parquet"] == [50]
    assert direct.last_look.summary().startswith("8 seen, 0 due")


def test_files_that_are_left_out_still_outvote_those_in_view(files):
    files.flow(BOTH.format(""))
    fill(files)
    (direct := Direct(files)).sync()
    for name in "abc":
        files.drop(f"{name}.csv", name)
    direct.sync()
    assert direct.last_look.left_out and direct.last_look.counts == {"done": 8, "failed": 3}
    for name in "defghi":
        files.drop(f"{name}.csv", name)
    direct.sync()
    assert files.sql("SELECT string_agg(n, '' ORDER BY n) FROM docs") == [("abcdefghi",)]
    assert len(files.outputs()) == 9


@pytest.mark.slow
def test_files_that_are_left_out_vote_on_an_edit_that_writes_by_hand(files):
    step = "lambda c: hand(c) if c.source.path.stem == 'hand' else c.current"
    direct = at_rest(files, f"inbox().read().step({step}).write_table('db.duckdb', 'docs')", BY_HAND)
    files.drop("hand.csv", 10)
    for name in "abc":
        files.drop(f"{name}.csv", name)
    direct.sync()
    files.drop("hand.csv", "tbc")
    direct.sync()
    assert (files.out / "docs/hand.txt").read_text() == "10"


@pytest.mark.slow
def test_files_stay_left_out_while_another_flow_writes_by_hand(files):
    direct = at_rest(files, "inbox().read().write_parquet()")
    (theirs := TakenPath(direct.open().journal, files.root / "theirs.txt")).take("")
    direct.tick()
    theirs.undo()
    assert direct.last_look.left_out


@pytest.mark.slow
def test_a_new_file_brings_in_the_files_that_it_bears_on(files):
    direct = at_rest(files, BOTH.format(""))
    shutil.copy(files.inbox / "3.csv", files.inbox / "3 - Copy.csv")
    files.drop("4.xlsx", 40)
    files.drop("same bytes.csv", 5)
    direct.sync()
    assert direct.last_look.duplicates == [["5.csv", "same bytes.csv"]]
    assert direct.last_look.counts == {"done": 9, "held": 1, "failed": 1}
    assert files.outputs()["4.parquet"] == [4]


@pytest.mark.slow
@pytest.mark.parametrize("output", ["mirror", "table"])
def test_outputs_are_put_right_although_their_files_are_left_out(files, output):
    direct = at_rest(files, BOTH.format(""))
    if output == "mirror":
        (files.out / "docs/3.parquet").unlink()
    else:
        files.sql("DELETE FROM docs WHERE n = 3")
    direct.sync()
    assert files.outputs()["3.parquet"] == [3] and files.sql("SELECT count(*) FROM docs") == [(8,)]


@pytest.mark.slow
def test_a_resend_replaces_a_file_that_is_left_out(files):
    files.flow(BOTH.format("pattern='{who}_{version:d}.csv', latest_by='who'"))
    for number, who in enumerate("abcdef"):
        files.drop(f"{who}_1.csv", number)
    (direct := Direct(files)).sync()
    direct.tick()
    assert "d_1.csv" in direct.last_look.left_out
    files.drop("d_2.csv", 30)
    direct.sync()
    assert files.sql("SELECT n FROM docs WHERE source_file LIKE 'd%'") == [(30,)]


@pytest.mark.slow
def test_a_database_that_is_put_back_with_as_many_rows_is_put_right(files):
    direct = at_rest(files, BOTH.format(""))
    backup = (database := files.workspace / "databases/db.duckdb").read_bytes()
    files.drop("5.csv", 50)
    direct.sync()
    direct.tick()
    assert "5.csv" in direct.last_look.left_out
    database.write_bytes(backup)
    direct.sync()
    assert files.sql("SELECT sum(n) FROM docs") == [(73,)]


@pytest.mark.slow
def test_a_file_that_the_ledger_has_dropped_is_new_when_it_comes_back(files):
    watch = "mode='poll', source='../../inbox', interval='1s', settle=0, on_delete='remove'"
    direct = at_rest(files, f"Flow(group='D').watch({watch}).step(read)")
    files.drop("sub/a.csv", 10)
    direct.sync()
    direct.tick()
    assert "sub/a.csv" in direct.last_look.left_out
    (files.inbox / "sub").rename(files.root / "away")  # This keeps the file's revision.
    direct.tick()
    (files.root / "away").rename(files.inbox / "sub")
    files.calls()
    direct.sync()
    assert files.calls() == ["sub/a.csv"]


@pytest.mark.slow
def test_a_watch_that_changes_with_no_edit_to_the_module_applies_to_all_files(files, monkeypatch):
    monkeypatch.setenv("WANTED", "{number:d}.csv")
    at_rest(files, "inbox(pattern=os.environ['WANTED']).read().write_parquet()", "import os")
    monkeypatch.setenv("WANTED", "new {number:d}.csv")
    (direct := Direct(files)).tick()
    assert len(direct.last_look.listing.ignored) == 8


@pytest.mark.slow
def test_a_config_that_is_edited_during_a_look_makes_all_its_files_due(files, monkeypatch):
    files.write("config/rates.toml", "n = 1")
    step = "lambda c: c.source.path.stem.isdigit() and c.config.get('rates')"
    direct = at_rest(files, f"inbox().step(read).write_parquet().step({step})")
    files.drop("new.csv", 10)
    direct.tick()
    real = survey.survey

    def edit_and_survey(*arguments, **options):
        files.write("config/rates.toml", "n = 22")
        return real(*arguments, **options)

    files.calls()
    with monkeypatch.context() as patch:
        patch.setattr("data_engine.runtime.preparing.prepare.survey", edit_and_survey)
        direct.tick()
    direct.tick()
    assert files.calls() == [f"{number}.csv" for number in range(8)]


@pytest.mark.slow
def test_names_clash_on_a_mirror_that_ignores_case(files, monkeypatch):
    monkeypatch.setattr(survey, "ignores_case", lambda folder: True)
    direct = at_rest(files, "inbox().read().write_parquet()")
    files.drop("new.csv", 10)
    files.drop("New.xlsx", 11)
    direct.sync()
    assert direct.last_look.counts == {"done": 9, "failed": 1} and len(files.outputs()) == 9


@pytest.mark.slow
def test_workbooks_that_are_no_longer_declared_stay_in_the_notices(files):
    files.flow("inbox().read().write_parquet().write_excel(name='report')")
    files.drop("old.csv", 10)
    Direct(files).sync()
    files.flow("inbox().read().write_parquet()")
    fill(files)
    (direct := Direct(files)).sync()
    direct.tick()
    assert direct.last_look.leftovers


@pytest.mark.slow
def test_the_log_is_not_written_anew_more_often_for_files_being_left_out(files, facts_read, monkeypatch):
    direct = at_rest(files, "inbox().read().write_parquet()", count=60)
    files.drop("5.csv", 500)
    monkeypatch.setattr(tidying, "_FEWEST_LOG_ENTRIES", 0)
    monkeypatch.setattr("data_engine.store.log.Log.sequences", lambda log, flow: [0])
    facts_read.clear()
    direct.sync()
    assert facts_read == {"0.csv", "5.csv"}


@pytest.mark.server
def test_a_postgres_table_is_put_right_although_its_files_are_left_out(files, postgres_server):
    from tests.support.postgres import run_sql

    url = postgres_server.url(postgres_server.new_database())
    files.flow(f"inbox().read().write_table({url!r}, 'docs')")
    fill(files)
    (direct := Direct(files)).sync()
    files.drop("5.csv", 50)
    direct.sync()
    assert len(direct.last_look.left_out) == 6
    run_sql(url, "DELETE FROM docs WHERE n = 3")
    direct.sync()
    assert run_sql(url, "SELECT count(*), sum(n) FROM docs") == [(8, 73)]


@pytest.mark.slow
def test_dagster_shows_the_files_that_are_left_out(site, facts_read, monkeypatch):
    site.flow(BOTH.format(""))
    fill(site)
    [first] = site.sync()
    facts_read.clear()
    site.drop("5.csv", 50, 51)
    site.sync()
    assert facts_read == {"0.csv", "5.csv"}
    assert {name: site.metadata("docs", "docs")[name] for name in ("files", "dagster/row_count")} == {
        "files": 8,
        "dagster/row_count": 9,
    }
    site.instance.delete_run(first.run_id)
    site.reload()
    site.sync()
    assert site.colours() == {f"{number}.csv": "MATERIALIZED" for number in range(8)}

    monkeypatch.setattr(partitions, "MOST_PARTITIONS", 3)
    site.drop("new.csv", 9)
    site.sync()
    assert len(site.partitions()) == 3 and {"5.csv", "new.csv"} < set(site.partitions())
    site.calls()
    site.instance.wipe_assets([dg.AssetKey(["ws", "docs"])])
    site.sync()
    assert len(site.calls()) == 9


class Twin:
    """A project in which things happen by the roll of its own dice. Two with one seed get the same."""

    def __init__(self, root, seed, fewest):
        root.mkdir()
        self.site, self.random, self.fewest, self.clock = Site(root), random.Random(seed), fewest, 0
        self.direct, self.backup = Direct(self.site), None
        watch = self.random.choice(["", "on_delete='keep'", "on_delete='remove'", "max_parallel=2"])
        watch = watch if seed % 4 else "pattern='{who}_{version:d}.csv', latest_by='who'"
        self.chain = BOTH.format(watch) + ".step(lambda context: context.config.get('rates'))"
        self.site.flow(self.chain)
        self.edit_the_config()
        for name in "abcdefghijkl":
            self.write(f"{'sub/' * (name > 'i')}{name}_1.csv")

    def write(self, name, **columns):
        self.clock += 1
        os.utime(self.site.drop(name, self.clock, **columns), (1e9 + self.clock,) * 2)

    def any_file(self):
        return self.random.choice(sorted(self.site.inbox.rglob("*.csv")))

    def any_name(self):
        return f"{self.random.choice('abcmnop')}_{self.random.choice('123')}.csv"

    def add_or_edit(self):
        self.write(self.any_name())

    def add_text(self):
        for name in self.random.sample("qrstuvwxyzQRSTU", self.random.choice([1, 2, 14])):
            self.write(f"{name}_1.csv", n=[f"word {self.clock}"])

    def add_a_column(self):
        self.write(self.any_name(), n=[self.clock], **{self.random.choice(["Net sum", "NetSum"]): [1]})

    def add_a_bad_file(self):
        (self.site.inbox / self.any_name()).write_text('n\n"1')

    def add_a_rival(self):
        shutil.copy2(old := self.any_file(), old.with_suffix(".tsv"))

    def copy(self):
        old = self.any_file()
        new = self.random.choice([old.with_stem(f"{old.stem} - Copy"), old.with_name(self.any_name())])
        if new != old:
            shutil.copy2(old, new)

    def rename(self):
        self.any_file().rename(self.site.inbox / self.any_name())

    def delete(self):
        self.any_file().unlink()

    def delete_the_oldest(self):
        min(self.site.inbox.rglob("*.csv"), key=lambda path: (path.stat().st_mtime, path)).unlink()

    def swap_a_folder(self):
        if (folder := self.site.inbox / "sub").exists():
            folder.rename(self.site.root / f"away {self.random.random()}")
            folder.mkdir()

    def delete_an_output(self):
        self.random.choice(sorted(self.site.out.rglob("*.parquet"))).unlink()

    def delete_rows(self):
        self.site.sql(f"DELETE FROM docs WHERE source_file = '{self.any_file().name}'")

    def back_up_or_put_back_the_database(self):
        database = self.site.workspace / "databases" / "db.duckdb"
        if self.backup:
            database.write_bytes(self.backup)
        self.backup = database.read_bytes()

    def lose_the_ledger(self):
        for path in self.site.root.glob("workspaces/.state/ledger.sqlite*"):
            path.unlink()

    def damage_the_roster(self):
        for path in self.site.root.glob("workspaces/.state/rosters/*"):
            path.write_text("")

    def restore(self):
        for key in [key for key, state in sorted(self.direct.states().items()) if state == "removed"][:1]:
            with suppress(DataEngineError):
                self.direct.restore(key)

    def forget(self):
        with suppress(DataEngineError):
            self.direct.forget(orphans=True)

    def edit_the_config(self):
        self.site.write("config/rates.toml", f"n = {self.random.random()}")

    def edit_the_code(self):
        self.site.flow(self.chain, f"EDITION = {self.random.random()}")

    def move(self):
        """Gives what happened, and all that can be seen once the flow has come to rest."""
        common = [self.add_or_edit, self.add_text, self.add_a_column, self.add_a_bad_file, self.add_a_rival]
        common += [self.copy, self.rename, self.delete, self.delete_the_oldest]
        rare = [self.swap_a_folder, self.delete_an_output, self.delete_rows, self.lose_the_ledger]
        rare += [self.back_up_or_put_back_the_database, self.damage_the_roster, self.restore, self.forget]
        rare += [self.edit_the_config, self.edit_the_code]
        moves = self.random.choices([*common * 3, *rare], k=self.random.choice([1, 1, 3]))
        for move in moves:
            move()
        return [move.__name__ for move in moves], self.come_to_rest()

    def come_to_rest(self):
        told = len(self.direct.history.events)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(keeping, "FEWEST_FILES", self.fewest)
            self.direct.sync()
        look, whole = self.direct.last_look, recover_and_look(self.direct.open())
        assert look.statuses.items() <= whole.statuses.items()
        assert (look.summary(), look.notices) == (whole.summary(), whole.notices)
        assert contents_of(look) == contents_of(whole)
        return {
            "states": {key: one.state for key, one in whole.statuses.items()},
            "ran": self.site.calls(),
            "told": sorted({data["key"] for *_, data in self.direct.history.events[told:]}),
            "mirror": self.site.outputs(),
            "table": self.site.sql("SELECT source_file, n FROM docs ORDER BY ALL"),
        }


MANY = int(os.environ.get("HISTORIES", "0"))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(MANY or 4))
def test_a_project_that_leaves_out_quiet_files_ends_as_one_that_does_not(tmp_path, no_backoff, seed):
    ours, theirs = Twin(tmp_path / "ours", seed, fewest=4), Twin(tmp_path / "theirs", seed, fewest=NEVER)
    for _ in range(2):  # The first makes the roster.
        assert ours.come_to_rest() == theirs.come_to_rest()
    assert ours.direct.last_look.left_out and not theirs.direct.last_look.left_out
    for _ in range(12):
        moves, seen = ours.move()
        print(moves, len(ours.direct.last_look.left_out))
        assert (moves, seen) == theirs.move()


@pytest.mark.slow
def test_a_crash_at_each_step_is_made_good_with_files_left_out(tmp_path, no_backoff):
    for step in range(100):
        (tmp_path / str(step)).mkdir()
        (site := Site(tmp_path / str(step))).flow(BOTH.format(""))
        fill(site)
        (direct := Direct(site)).sync()
        site.drop("5.csv", 50)
        (site.inbox / "6.csv").rename(site.inbox / "new.csv")
        with crash_at(step) as crashed:
            direct.tick()
        direct.sync()
        wanted = {"0": 0, "1": 1, "2": 2, "3": 3, "4": 4, "5": 50, "7": 7, "new": 6}
        assert site.outputs() == {f"{name}.parquet": [n] for name, n in wanted.items()}, step
        assert dict(site.sql("SELECT source_file[:-5], n FROM docs")) == wanted, step
        if not crashed:
            assert step > 5
            return
    raise AssertionError("the run has more steps than were tried")


@pytest.mark.slow
def test_files_are_left_out_again_once_an_output_has_been_put_back(files):
    files.flow(BOTH.format(""))
    fill(files)
    (direct := Direct(files)).sync()
    (files.out / "docs" / "3.parquet").unlink()
    direct.sync()
    direct.sync()
    assert files.outputs()["3.parquet"] == [3] and direct.last_look.left_out
