"""After any history of changes, clicks and crashes, the outputs are those of the rules and of a new project.

`HISTORIES=1000 pytest tests/runtime/test_any_history.py -k after_any` tries more than the usual few.
"""

import os
from unittest.mock import patch

import dagster as dg
import pytest

from data_engine.runtime.quiet import keeping
from tests.runtime.closing_history import ClosingHistory
from tests.runtime.history import History
from tests.support.direct import Direct, crash_at
from tests.support.site import Site


class ThroughDagster:
    def __init__(self, site):
        self.site = site

    def states(self, name):
        return {file or "": row["state"] for file, row in self.site.status(name).items()}

    def tick(self, name):
        for request in self.site.tick(name).run_requests:
            self.site.launch(name, request)

    def sync(self, name):
        self.site.sync(name)

    def restore(self, name, *, flow):
        assert self.site.command("restore", flow, name).exit_code == 0

    def forget(self, *, flow, orphans):
        assert self.site.command("forget", flow, *["--orphans"] * orphans).exit_code == 0

    def wipe(self, name):
        self.site.instance.wipe_assets([dg.AssetKey(["ws", name])])

    def delete_oldest_run(self):
        for run in self.site.instance.get_runs()[-1:]:
            self.site.instance.delete_run(run.run_id)


def play(site, driver, seed, moves):
    closes = seed % 4 == 3 and seed % 3 != 2 and isinstance(driver, Direct)
    history = (ClosingHistory if closes else History)(site, driver, seed)
    try:
        with patch.object(keeping, "FEWEST_FILES", 1):  # So that even these few files can be left out.
            history.play(moves)
    finally:
        print(*history.log, sep="\n")


FIRST, MANY = int(os.environ.get("FIRST_HISTORY", "0")), int(os.environ.get("HISTORIES", "0"))


@pytest.mark.parametrize(
    "seed",
    range(FIRST, FIRST + MANY)
    or [
        *range(4),
        *(
            pytest.param(seed, marks=pytest.mark.slow)
            for seed in (*range(4, 40), 111, 123, 127, 164, 281, 325, 720, 759, 919, 951)
        ),
    ],
)
def test_outputs_equal_a_run_from_scratch_after_any_history(files, no_backoff, seed):
    play(files, Direct(files), seed, moves=16)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_so_they_do_through_dagsters_sensors_runs_and_event_log(site, no_backoff, seed):
    play(site, ThroughDagster(site), seed, moves=16)


@pytest.mark.slow
@pytest.mark.parametrize("on_delete", ["set_aside", "remove", "keep"])
def test_a_crash_at_each_step_of_a_run_is_made_good_even_if_the_change_is_undone(
    tmp_path, no_backoff, on_delete
):
    """An edit, a rename and a deletion are cut short at each lasting change in turn, and then taken back."""
    for step in range(100):
        (tmp_path / str(step)).mkdir()
        site = Site(tmp_path / str(step))
        site.flow(
            f"inbox(on_delete={on_delete!r}).read().write_parquet().write_table('db.duckdb', 'docs')",
        )
        for value, name in enumerate(("edited.csv", "renamed.csv", "deleted.csv", "still.csv")):
            site.drop(name, value)
        (driver := Direct(site)).sync()
        before = site.outputs(), site.sql("FROM docs ORDER BY ALL")
        site.drop("edited.csv", 9)
        (site.inbox / "renamed.csv").rename(site.inbox / "new.csv")
        (site.inbox / "deleted.csv").rename(site.root / "deleted.csv")
        with crash_at(step) as crashed:
            driver.tick()
        site.drop("edited.csv", 0)
        (site.inbox / "new.csv").rename(site.inbox / "renamed.csv")
        (site.root / "deleted.csv").rename(site.inbox / "deleted.csv")
        driver.sync()
        assert (site.outputs(), site.sql("FROM docs ORDER BY ALL")) == before, step
        assert set(driver.states().values()) == {"done"}, step
        if not crashed:
            assert step > 10
            return
    raise AssertionError("the run has more steps than were tried")
