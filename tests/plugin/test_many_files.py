"""Flows with so many files or runs that a tick or a run must not spend time on each."""

import shutil
import time
from collections import Counter
from datetime import date
from unittest.mock import Mock

import dagster as dg
import pytest

from data_engine.ledger.ledger import Ledger, open_ledger
from data_engine.ledger.rows import read_files
from data_engine.planning import present
from data_engine.runtime import tick
from data_engine.runtime.looking import idle
from data_engine.runtime.running import fetching
from data_engine_dagster.cli.run_process import RunProcesses
from data_engine_dagster.cli.waker import Waker
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import partitions
from tests.deliveries.test_alerts import webhook  # noqa: F401
from tests.plugin.test_follow_the_folder import FAIL_ON_NEGATIVE, ROWS, TABLE

pytestmark = pytest.mark.slow


@pytest.fixture
def looks(monkeypatch):
    """The whole looks that ticks have made."""
    made, look_at = [], tick.look_at
    monkeypatch.setattr(
        tick, "look_at", lambda *given, **options: made.append(1) or look_at(*given, **options)
    )
    monkeypatch.setattr(idle, "FEWEST_FILES", 2)
    return made


def test_an_idle_tick_makes_no_whole_look_and_any_change_ends_that(site, looks):
    site.write("config/rates.toml", "n = 1")
    chain = TABLE.format("") + ".step(lambda c: c.config.get('rates'))"
    site.flow(chain)
    site.drop("a.csv", 1)
    site.drop("sub/b.csv", 2)
    both = ["a.csv", "sub/b.csv"]
    for change, ran in [
        (lambda: None, both),
        (lambda: site.drop("sub/b.csv", 3), ["sub/b.csv"]),
        (lambda: (site.out / "docs/a.parquet").write_bytes(b""), []),
        (lambda: site.sql("DELETE FROM docs WHERE n = 1"), []),
        (lambda: site.write("config/rates.toml", "n = 2"), both),
        (lambda: site.flow(chain, "EDITED = True"), both),
        (lambda: site.instance.wipe_assets([dg.AssetKey(["ws", "docs"])]), both),
    ]:
        change()
        site.sync()
        assert site.calls() == ran
        assert (site.outputs()["a.parquet"], len(site.sql(ROWS))) == ([1], 2)
        site.tick()
        site.tick()
        looks.clear()
        site.reload()
        assert site.tick().skip_message.startswith("2 seen, 0 due")
        assert not looks
    shutil.rmtree(site.inbox / "sub")
    site.sync()
    assert site.sql(ROWS) == [("a.csv", 1)]


def come_to_rest(site, looks):
    site.sync()
    site.tick()
    site.tick()
    looks.clear()
    site.tick()
    assert not looks


def test_an_idle_flow_alerts_at_once_that_a_file_has_become_late(site, looks, monkeypatch, webhook):  # noqa: F811
    monkeypatch.setattr(idle, "SHORTEST_TRUST", 100 * 86400)
    site.flow("inbox(pattern='{who}_{day:%Y-%m-%d}.csv').expect_files(every='day', within='1h').read()")
    for who in "ab":
        site.drop(f"{who}_{date.today()}.csv")
    come_to_rest(site, looks)
    assert webhook.messages() == []
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 3 * 86400)
    assert " late" in site.tick().skip_message
    [alert] = webhook.messages()
    assert " is late" in alert


def test_an_inbox_with_many_kept_outputs_and_few_files_comes_to_rest(site, looks):
    site.flow(TABLE.format("on_delete='keep'"))
    files = [site.drop("a.csv", 1), site.drop("b.csv", 2)]
    site.sync()
    files[0].unlink()
    come_to_rest(site, looks)
    site.drop("c.csv", 3)
    site.sync()
    assert site.sql(ROWS) == [("a.csv", 1), ("b.csv", 2), ("c.csv", 3)]


def test_links_and_hidden_folders_hide_no_change_from_an_idle_tick(site, looks):
    code = """
        def keep(context):
            (path := context.mirror.file(f".copies/{context.source.path.name}")).write_text("copy")
            return path
    """
    site.flow("inbox().step(read).write_parquet().step(keep)", code)
    site.drop("a/a.csv", 1)
    site.drop("b/b.csv", 2)
    (site.inbox / "circle").symlink_to("circle")
    for change, ran in [
        (lambda: site.drop("c.csv", 3), "c.csv"),
        (lambda: (site.inbox / "a/to_b").symlink_to("../b"), "a/to_b/b.csv"),
        (lambda: (site.inbox / "a/to_b").rename(site.inbox / "a/renamed"), "a/renamed/b.csv"),
        (lambda: next(site.out.rglob("c.csv")).unlink(), "c.csv"),
    ]:
        come_to_rest(site, looks)
        site.calls()
        change()
        site.sync()
        assert site.calls() == [ran]


def test_a_file_that_could_not_be_opened_is_retried_without_waiting_for_a_whole_look(
    site, looks, monkeypatch
):
    site.flow("inbox().read().sink(lambda context: note('sent')).write_parquet()")
    site.drop("a.csv", 1)
    site.drop("b.csv", 2)
    site.sync()
    site.drop("b.csv", 3)
    with monkeypatch.context() as locked:
        locked.setattr(fetching, "digest_of", Mock(side_effect=PermissionError(13, "Permission denied")))
        site.sync()
    assert site.states()["b.csv"] == "failed"
    for _ in range(3):
        site.tick()
    monkeypatch.setattr(present, "BACKOFF", (0, 0, 0))
    site.sync()
    assert site.outputs()["b.parquet"] == [3]


def test_a_tick_does_not_open_the_logs_of_earlier_runs(site, monkeypatch):
    site.flow(TABLE.format(""))
    site.drop("a.csv", 1)
    [earlier] = site.sync()
    log = site.instance.event_log_storage
    monkeypatch.setattr(log, "run_connection", opened := Mock(wraps=log.run_connection))
    site.drop("b.csv", 2)
    assert site.tick().run_requests
    assert earlier.run_id not in str(opened.call_args_list)


def test_a_look_fetches_only_the_facts_that_another_process_has_changed(site, monkeypatch):
    site.flow("inbox().read().write_table('db.duckdb', 'docs')")
    site.drop("a.csv", 1)
    site.sync()
    (other := Ledger(open_ledger(site.workspace.parent / ".state").database)).files("ws/docs")
    site.drop("b.csv", 2)
    site.sync()
    fetched = []

    def spy(*arguments):
        fetched.extend(found := read_files(*arguments))
        return found

    monkeypatch.setattr("data_engine.ledger.ledger.read_files", spy)
    assert sorted(other.files("ws/docs")) == ["a.csv", "b.csv"]
    assert [file.key for file in fetched] == ["b.csv"]


def test_past_the_limit_a_run_may_be_keyed_by_a_file_that_has_lost_its_partition(site, monkeypatch):
    monkeypatch.setattr(partitions, "MOST_PARTITIONS", 2)
    site.flow("inbox().read().write_parquet()")
    site.flow("inbox(mode='schedule', interval='1h', source='../../out/docs').step(read)", name="hourly")
    for number in range(3):
        site.drop(f"{number}.csv", number)
    site.sync()
    for _ in range(2):
        [request] = site.schedule_tick("hourly").run_requests
        assert site.launch("hourly", request).success
        assert site.calls() == ["0.parquet", "1.parquet", "2.parquet"]
        site.tick("hourly")
        assert site.partitions("hourly") == ["1.parquet", "2.parquet"]


def test_past_the_limit_files_go_on_loading_and_the_failed_and_latest_have_partitions(
    site, monkeypatch, no_backoff
):
    monkeypatch.setattr(partitions, "MOST_PARTITIONS", 3)
    site.flow("inbox().step(read).check(validate).write_parquet()", FAIL_ON_NEGATIVE)
    site.drop("bad.csv", -1)
    for number in range(5):
        site.drop(f"{number}.csv", number)
        site.sync()
    assert len(site.outputs()) == 5
    assert site.colours() == {"3.csv": "MATERIALIZED", "4.csv": "MATERIALIZED", "bad.csv": "FAILED"}
    site.drop("0.csv", 9)
    site.sync()
    assert site.outputs()["0.parquet"] == [9]
    assert site.colours() == {"0.csv": "MATERIALIZED", "4.csv": "MATERIALIZED", "bad.csv": "FAILED"}


def test_run_once_shares_a_backlog_between_processes(site):
    code = "def where(context):\n    note(os.getpid())\n    return context.current"
    site.flow("inbox(max_parallel=2).read().step(where).write_table('db.duckdb', 'docs')", code)
    for number in range(250):
        site.drop(f"{number}.csv", number)
    assert "ran 250; 250 done" in site.cli("run", "--once").stdout
    assert sorted(Counter(site.calls()).values()) == [125, 125]
    assert site.sql("SELECT count(*), count(DISTINCT n) FROM docs") == [(250, 250)]
    assert [run.is_success for run in site.instance.get_runs()] == [True, True]
    assert Counter(site.colours().values()) == {"MATERIALIZED": 250}


def test_past_the_limit_the_command_runs_files_that_have_no_partition(site, monkeypatch):
    monkeypatch.setattr(partitions, "MOST_PARTITIONS", 2)
    site.flow("inbox().read().write_parquet()")
    site.flow("inbox(source='../../out/docs').step(read).write_parquet()", name="copy")
    for number in range(3):
        site.drop(f"{number}.csv", number)
    site.sync("docs", "copy")
    site.calls()
    assert site.command("run", "--once", "--force", "copy").exit_code == 0
    assert site.calls() == ["0.parquet", "1.parquet", "2.parquet"]

    site.sync("copy")
    [oldest] = {"0.parquet", "1.parquet", "2.parquet"} - {*site.partitions("copy")}
    (site.inbox / oldest).with_suffix(".csv").unlink()
    site.sync()
    project = Project([site.workspace])
    with RunProcesses(1) as processes:
        Waker(project, site.instance, *processes.all)._look_and_run(project.flows["ws/copy"])
    assert all(run.is_success for run in site.instance.get_runs())
    assert oldest not in site.outputs("copy")


def test_two_runs_that_retype_one_table_do_not_put_back_each_others_old_rows(site):
    chain = "inbox(max_parallel=2).step(read).step(lambda c: c.current{}).write_table('db.duckdb', 'docs')"
    site.flow(chain.format(""))
    for number in range(1, 251):
        site.drop(f"{number}.csv", number)
    assert site.cli("run", "--once").returncode == 0
    site.calls()
    site.flow(chain.format(".select((-pl.col('n')).cast(pl.String))"))
    assert site.cli("run", "--once").returncode == 0
    assert Counter(Counter(site.calls()).values()) == {1: 250}
    assert site.sql("SELECT count(*), count_if(n LIKE '-%') FROM docs") == [(250, 250)]
