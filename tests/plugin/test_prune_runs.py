import shutil
import time
from types import SimpleNamespace

import pytest

from data_engine_dagster.cli import pruning

FLOW = "inbox().step(read).check(lambda c: c.current['n'][0] > 0).write_table('db.duckdb', 't')"


def test_pruning_deletes_only_runs_that_say_nothing_of_the_present(site, monkeypatch):
    def run(name, n):
        site.drop(name, n)
        [result] = site.sync()
        return result.run_id

    def runs():
        return {one.run_id for one in site.instance.get_runs()}

    def present():
        events = site.instance.event_log_storage.get_maximum_record_id()
        return site.colours(), site.states(), sorted(site.sql("SELECT n FROM t")), runs(), events

    site.flow(FLOW)
    run("old.csv", 1)
    spent = {run("edited.csv", 2), run("bad.csv", -1)}
    run("bad.csv", -2)
    run("edited.csv", 3)
    site.calls()
    colours, states, rows, all_runs, _ = present()
    assert site.command("prune", "--older-than", "1d").stdout == "ws/docs: pruned 0 of its runs\n"
    monkeypatch.setattr(pruning, "time", SimpleNamespace(time=lambda: time.time() + 2 * 86400))
    assert "would prune 2 of its runs" in site.command("prune", "--older-than", "1d", "--dry-run").stdout
    assert runs() == all_runs

    assert site.command("prune", "--older-than", "1d").exit_code == 0

    assert not [path for run_id in spent for path in site.home.rglob(f"{run_id}*")]
    assert (pruned := present())[:4] == (colours, states, rows, all_runs - spent)
    site.reload()
    assert (site.sync(), site.calls(), present()) == ([], [], pruned)
    shutil.rmtree(site.root / "workspaces/.state")  # The events that are left can still fill a new ledger.
    site.sync()
    assert (site.calls(), site.states()) == ([], states)


@pytest.mark.parametrize("age", ["soon", "90", "-1d"])
def test_an_age_must_have_a_unit(site, age):
    result = site.command("prune", f"--older-than={age}")
    assert result.exit_code == 2
    assert "--older-than" in result.stderr
