"""What a failure costs, and whose it is."""

import errno
import time
from itertools import pairwise
from pathlib import Path

import dagster as dg
import pytest

from data_engine_dagster import internals
from tests.support import shown
from tests.support.databases import held_by_another_program

NUMBERS = "inbox().step(lambda c: note(c.source.path.name)).read(columns={'n': pl.Int64})"
FLAKY = """
def flaky(context):
    note(context.source.path.name if context.source and context.source.path else "batch")
    (PROJECT / "ok").stat()
"""
ROLLUP = "Flow(group='Docs').watch(mode='upstream').mirror(root='../../out/{0}').load('{1}').write_parquet()"


def test_bad_cells_are_tried_once_in_one_run_and_each_is_red(site, no_backoff):
    site.flow(NUMBERS)
    bad = [f"{number:02}.csv" for number in range(0, 80, 2)]
    for name in bad:
        (site.inbox / name).write_text("n\ntbc\n")
    site.drop("01.csv")
    [run] = site.sync()
    assert site.calls() == sorted([*bad, "01.csv"])
    assert site.colours() == dict.fromkeys(bad, "FAILED") | {"01.csv": "MATERIALIZED"}
    assert len(site.instance.get_runs()) == 1
    assert "40 of 41 files failed" in shown.failure_text(run)
    assert '"tbc" is not' in shown.observations(site, "78.csv")[0].metadata["reason"].value

    site.drop("00.csv")
    site.sync()
    assert (site.calls(), site.colours()["00.csv"]) == (["00.csv"], "MATERIALIZED")


def test_a_failed_check_waits_for_a_change_of_code(site, no_backoff):
    site.flow("inbox().step(read).check(lambda c: False)")
    site.drop("a.csv")
    assert (len(site.sync()), site.calls()) == (1, ["a.csv"])
    site.flow("inbox().step(read).check(lambda c: True)")
    site.sync()
    assert site.colours() == {"a.csv": "MATERIALIZED"}


def test_other_errors_are_retried_in_bulk(site, no_backoff):
    site.flow("inbox().step(flaky)", FLAKY)
    names = [site.drop(f"{number}.csv").name for number in range(3)]
    assert len(site.sync()) == 4
    assert site.calls() == sorted(names * 4)
    assert site.colours() == dict.fromkeys(names, "FAILED")


def test_a_scheduled_batch_that_fails_is_retried_before_its_next_day(site, no_backoff):
    site.flow("inbox(mode='schedule', time='06:00', timezone='UTC', run_as='batch').step(flaky)", FLAKY)
    site.drop("a.csv")
    assert not site.launch(request=site.schedule_tick().run_requests[0]).success
    (site.root / "ok").touch()
    assert [run.success for run in site.sync()] == [True]
    assert site.states() == {None: "done"}


def test_a_full_disk_pauses_the_flow_which_resumes_by_itself(site, no_backoff, monkeypatch):
    site.flow("inbox().read().write_parquet()")
    site.tick()
    names = [site.drop(f"{number}.csv", number).name for number in range(3)]

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr("os.fsync", full)
        disk.setattr(Path, "write_bytes", full)
        [run] = site.sync()
        assert len(shown.failure_text(run).splitlines()) < 25
        assert site.tick().skip_message.startswith("Paused: ")
        assert "No space left" in shown.check(site).description
        assert not shown.check(site).passed
        assert site.states() == dict.fromkeys(names, "pending")
    assert [run.success for run in site.sync()] == [True]
    assert site.colours() == dict.fromkeys(names, "MATERIALIZED")
    assert shown.check(site).passed


@pytest.mark.slow
def test_a_database_that_is_held_open_pauses_the_flow(site, no_backoff, monkeypatch):
    monkeypatch.setenv("DATA_ENGINE_LOCK_TIMEOUT", "0.2")
    site.flow("inbox().read().write_table('db.duckdb', 't')")
    site.tick()
    with held_by_another_program(site.workspace / "databases/db.duckdb"):
        names = [site.drop(f"{number}.csv", number).name for number in range(3)]
        assert len(site.sync()) <= 1
        assert site.tick().skip_message.startswith("Paused: ")
        assert site.states() == dict.fromkeys(names, "pending")
    site.sync()
    assert site.sql("SELECT n FROM t ORDER BY n") == [(0,), (1,), (2,)]


@pytest.mark.slow
def test_an_odd_first_file_turns_red_when_others_come_and_green_when_it_is_mended(site):
    site.flow("inbox().read().write_table('db.duckdb', 't')")
    site.drop("a.csv", "tbc")
    site.sync()
    site.drop("b.csv", 2)
    site.drop("c.csv", 3)
    site.sync()
    assert site.colours() == {"a.csv": "FAILED", "b.csv": "MATERIALIZED", "c.csv": "MATERIALIZED"}
    site.drop("a.csv", 1)
    site.sync()
    assert site.sql("SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,)]
    assert set(site.colours().values()) == {"MATERIALIZED"}


@pytest.mark.slow
def test_a_file_that_wanted_the_path_of_another_loads_once_that_has_gone(site):
    site.flow("inbox().read().write_parquet()")
    site.drop("a.csv", 1)
    site.drop("z.csv", 9)
    site.sync()
    site.drop("a.xlsx", 2)
    site.sync()
    assert site.colours()["a.xlsx"] == "FAILED"
    (site.inbox / "a.csv").unlink()
    site.sync()
    assert (site.outputs()["a.parquet"], site.colours()["a.xlsx"]) == ([2], "MATERIALIZED")


@pytest.mark.slow
def test_a_file_that_does_not_fit_the_others_is_red_and_every_flow_below_warns(site):
    site.flow("inbox().read().write_parquet()")
    site.flow(ROLLUP.format("rollup", "docs"), name="rollup")
    site.flow(ROLLUP.format("report", "rollup"), name="report")
    for name, value in (("a.csv", 1), ("b.csv", 2), ("c.csv", "tbc")):
        site.drop(name, value)
    site.sync("docs", "rollup", "report")
    assert site.outputs("report") == {"report.parquet": [1, 2]}
    assert site.colours() == {"a.csv": "MATERIALIZED", "b.csv": "MATERIALIZED", "c.csv": "FAILED"}
    assert 'column "n" holds text' in shown.observations(site, "c.csv")[0].metadata["reason"].value
    for flow in ("rollup", "report"):
        warning = shown.check(site, "no_failed_files_upstream", flow)
        assert (warning.passed, "ws/docs: c.csv" in warning.description) == (False, True)

    site.drop("c.csv", 3)
    site.sync("docs", "rollup", "report")
    assert site.colours()["c.csv"] == "MATERIALIZED"
    assert shown.check(site, "no_failed_files_upstream", "report").passed


def test_a_sink_with_an_effect_elsewhere_is_not_repeated_for_a_code_edit(site):
    chain = "inbox().read().sink(lambda c: note(c.source.path.name))"
    site.flow(chain)
    site.drop("a.csv")
    site.sync()
    site.flow(chain, "EDITED = True")
    site.sync()
    assert (site.calls(), site.states()) == (["a.csv"], {"a.csv": "done"})


def test_a_schedule_that_launches_several_runs_gives_each_a_run_key(site):
    site.flow("inbox(mode='schedule', interval='15m', max_parallel=2).read()")
    for number in range(450):
        (site.inbox / f"{number}.csv").touch()
    keys = [request.run_key for request in site.schedule_tick().run_requests]
    assert len(set(keys)) == 2
    assert all(keys)


@pytest.mark.parametrize(("silent_for", "is_dead"), [(170, False), (190, True)])
def test_a_run_has_as_long_to_start_as_dagster_gives_it(site, monkeypatch, silent_for, is_dead):
    """The launcher's package is missing too, as it may be in a code server."""
    site.flow("inbox().read()")
    site.drop("a.csv")
    [request] = site.tick().run_requests
    job, starting = site.definitions.resolve_job_def("ws__docs"), dg.DagsterRunStatus.STARTING
    run = site.instance.create_run_for_job(
        job, run_config=request.run_config, tags=request.tags, status=starting
    )
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + silent_for)
    monkeypatch.setattr(
        dg.DagsterInstance, "run_launcher", property(lambda _: __import__("no_such_launcher"))
    )
    assert bool(site.tick().run_requests) == is_dead
    assert site.instance.get_run_by_id(run.run_id).is_failure == is_dead


@pytest.mark.parametrize(
    ("variable", "machine", "zone"),
    [
        ("Asia/Tokyo", "Etc/UTC", "Asia/Tokyo"),
        ("", "Europe/Berlin", "Europe/Berlin"),
        ("JST-9", "Etc/UTC", None),
        ("", None, None),
    ],
)
def test_a_schedule_with_no_zone_gets_the_right_one_or_does_not_load(
    files, monkeypatch, variable, machine, zone
):
    monkeypatch.setenv("TZ", variable)
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: machine)
    files.flow("inbox(mode='schedule', time='06:00').read()")
    assert [one.execution_timezone for one in files.definitions.schedules] == ([zone] if zone else [])
    spec = files.definitions.resolve_assets_def(["ws", "docs"]).get_asset_spec()
    assert ("needs a time zone" in spec.description) == (zone is None)


def test_an_instance_that_is_not_sqlite_must_name_a_ledger(site, monkeypatch):
    site.flow("inbox().read()")
    site.drop("a.csv")
    monkeypatch.setattr(internals, "is_on_one_machine", lambda instance: False)
    assert "Set DATA_ENGINE_LEDGER" in site.command("status").stderr
    assert "Set DATA_ENGINE_LEDGER" in shown.failure_text(site.launch())
    monkeypatch.setenv("DATA_ENGINE_LEDGER", f"sqlite:///{site.root}/named.sqlite")
    assert site.launch().success


def test_a_retry_that_is_terminated_stays_stopped_until_the_flow_is_launched(site, no_backoff):
    site.flow("inbox(mode='manual').step(flaky)", FLAKY)
    site.drop("a.csv")
    site.launch()
    [retry] = site.tick().run_requests
    job = site.definitions.resolve_job_def("ws__docs")
    run = site.instance.create_run_for_job(job, run_config=retry.run_config, tags=retry.tags)
    site.instance.report_run_canceled(run)
    tick = site.tick()
    assert not tick.run_requests
    assert "terminated, so 1 file waits for the flow's next run" in tick.skip_message
    site.launch()
    assert site.tick().run_requests


@pytest.mark.slow
def test_a_flow_far_below_one_that_failed_as_a_whole_warns(site):
    site.flow("inbox(source='../../inbox/a.csv').read(columns={'n': pl.Int64}).write_parquet()")
    flows = ["docs", "rollup", "report", "digest"]
    for above, name in pairwise(flows):
        site.flow(ROLLUP.format(name, above), name=name)
    site.drop("a.csv", 1)
    site.sync(*flows)
    site.drop("a.csv", "tbc")
    site.sync(*flows)
    for flow in flows[1:]:
        warning = shown.check(site, flow=flow)
        assert (warning.passed, warning.severity.value) == (False, "WARN")
        assert "waits for ws/docs, which failed" in warning.description
    site.drop("a.csv", 1)
    site.sync(*flows)
    assert all(shown.check(site, flow=flow).passed for flow in flows)


@pytest.mark.parametrize("start", ["inbox()", "inbox(run_as='batch')"])
def test_a_collected_folder_that_vanishes_pauses_the_flow_and_empties_no_output(site, no_backoff, start):
    site.flow(
        f"{start}.collect('csv', root='../../share').step(total).write_parquet()",
        "def total(c):\n    return pl.DataFrame({'n': [sum(helpers.read_file(f).item() for f in c.current)]})",
    )
    site.drop("a.csv")
    share = site.drop("../share/x.csv", 5).parent
    site.sync()

    share.rename(site.root / "away")
    for _ in range(2):
        assert "had files before" in shown.failure_text(site.launch())
    assert list(site.outputs().values()) == [[5]]

    share.mkdir()
    (share / "EMPTY").touch()
    site.sync()
    assert list(site.outputs().values()) == [[0]]
