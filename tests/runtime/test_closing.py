"""Nothing changes a closed period's rows without a recorded approval."""

import shutil
import time

import dagster as dg
import pytest

from data_engine import DataEngineError
from data_engine.runtime.commands.pruning import prune
from data_engine.runtime.commands.vanished import forget_vanished, vanished_flows
from data_engine.runtime.tick import recover_and_look
from data_engine.workspace.folders import open_workspace
from tests.runtime.short_flows import BY_HAND, WRITE, dated, values
from tests.stored.projects import lose

WATCH = "inbox(pattern='{who}_{month:%Y-%m}*.csv', latest_by=('who', 'month'))"
FLOW = f"{WATCH}.read(){WRITE}"
TENFOLD = ".step(lambda c: c.current.with_columns(pl.col('n') * 10))"
MARCH, APRIL = "north_2026-03.csv", "north_2026-04.csv"


@pytest.fixture
def closed(files, direct):
    def start(flow=FLOW, code=""):
        files.flow(flow, code)
        dated(files.drop(MARCH, id=[1, 2], n=[1, 2]), 1)
        dated(files.drop(APRIL, id=[3], n=[40]), 2)
        direct.sync()
        assert direct.decide("close", "2026-03") == [
            "ws/docs is closed up to 2026-03-31, with the rows of 1 file."
        ]

    return start


def held(direct):
    direct.sync()
    return sorted(key for key, state in direct.states().items() if state == "held")


CHANGES = {
    "an edit": (lambda files: files.drop(MARCH, id=[1, 2], n=[1, 3]), MARCH, [1, 3, 40]),
    "a resend": (
        lambda files: files.drop("north_2026-03_v2.csv", id=[1], n=[5]),
        "north_2026-03_v2.csv",
        [5, 40],
    ),
    "a new file": (
        lambda files: files.drop("south_2026-02.csv", id=[9], n=[9]),
        "south_2026-02.csv",
        [1, 2, 9, 40],
    ),
    "a deletion": (lambda files: (files.inbox / MARCH).unlink(), MARCH, [40]),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_is_held_then_rejected_then_approved(files, direct, closed, kind):
    change, name, after = CHANGES[kind]
    closed()
    change(files)
    assert (held(direct), values(files)) == ([name], [1, 2, 40])
    assert direct.decide("reject", note="wrong month") == [f"rejected {name}"]
    assert (held(direct), direct.states()[name], values(files)) == ([], "rejected", [1, 2, 40])
    assert direct.decide("approve") == []
    direct.decide("approve", name, by="controller")
    assert (held(direct), values(files)) == ([], after)
    said = " | ".join(files.load().history(name)["decisions"].explode().drop_nulls())
    assert "(wrong month)" in said and "approved by controller" in said


def test_the_reason_and_diff_say_what_would_change(files, direct, closed):
    closed()
    files.drop(MARCH, id=[1, 2], n=[1, 3])
    direct.sync()
    assert "1 row added, 1 removed; the sum of n from 3 to 4" in direct.reasons()[MARCH]
    assert files.load().diff(MARCH, key="id")[:, :4].rows() == [("changed", 2, 2, 3)]


def test_an_approval_is_for_one_change_only(files, direct, closed):
    closed()
    for n in (3, 2, 3):
        before = values(files)
        files.drop(MARCH, id=[1, 2], n=[1, n])
        assert (held(direct), values(files)) == ([MARCH], before)
        direct.decide("approve")
        assert values(files) == [1, n, 40]


def test_a_deleted_resend_is_held_under_its_own_name(files, direct, closed):
    closed()
    resend = files.drop("north_2026-03_v2.csv", id=[1], n=[5])
    direct.sync()
    direct.decide("approve")
    resend.unlink()
    assert (held(direct), direct.states()[MARCH], values(files)) == ([resend.name], "superseded", [5, 40])
    direct.decide("approve")
    assert values(files) == [1, 2, 40]


def test_what_leaves_closed_rows_as_they_were_goes_ahead(files, direct, closed):
    closed()
    files.drop(MARCH, id=[2, 1], n=[2, 1])
    files.drop(APRIL, id=[3], n=[41])
    files.flow(f"{WATCH}.read().step(lambda c: c.current.with_columns(twice=pl.col('n') * 2)){WRITE}")
    assert (held(direct), values(files, column="twice")) == ([], [2, 4, 82])


@pytest.mark.parametrize("how", ["code", "lookup"])
def test_other_results_of_new_code_or_lookups_are_held(files, direct, closed, how):
    rates = files.write("config/rates.toml", "rate = 1")
    step = ".step(lambda c: c.current.with_columns(pl.col('n') * c.config.get('rates')['rate'] * {}))"
    closed(f"{WATCH}.read(){step.format(1)}{WRITE}")
    rates.write_text("rate = 10") if how == "lookup" else files.flow(
        f"{WATCH}.read(){step.format(10)}{WRITE}"
    )
    assert (held(direct), values(files)) == ([MARCH], [1, 2, 400])
    direct.decide("reopen", "2026-03")
    assert (held(direct), values(files)) == ([], [10, 20, 400])


@pytest.mark.parametrize("rule", ["key='id'", "replace_by='id'"])
def test_an_open_file_that_would_hide_closed_rows_is_held(files, direct, closed, rule):
    closed(f"{WATCH}.read().write_table('db.duckdb', 'docs', {rule})")
    files.drop("north_2026-05.csv", id=[2], n=[50])
    files.drop("north_2026-06.csv", id=[3], n=[60])
    assert (held(direct), values(files)) == (["north_2026-05.csv"], [1, 2, 60])
    assert files.load().diff("north_2026-05.csv", key="id")[:, :4].rows() == [("changed", 2, 2, 50)]
    direct.decide("approve")
    (files.inbox / "north_2026-05.csv").unlink()
    assert (held(direct), values(files)) == (["north_2026-05.csv"], [1, 50, 60])


@pytest.mark.slow
def test_an_open_extract_that_only_repeats_closed_rows_is_held_as_they_would_become_its_own(
    files, direct, closed
):
    closed(f"{WATCH}.read().write_table('db.duckdb', 'docs', replace_by='id')")
    files.drop("north_2026-05.csv", id=[2], n=[2])
    assert (held(direct), values(files)) == (["north_2026-05.csv"], [1, 2, 40])


def test_no_command_or_loss_changes_closed_rows(files, direct, closed):
    closed(FLOW.replace("latest_by", "on_delete='remove', latest_by"))
    (files.inbox / MARCH).unlink()
    direct.sync()
    assert "its rows stay" in direct.forget(MARCH, history=True)[0]
    list(prune(direct.open(), time.time() + 1))
    direct.wipe("docs")
    lose(direct, "outputs")
    assert (held(direct), values(files)) == ([MARCH], [1, 2, 40])
    direct.decide("approve")
    assert (values(files), files.stored("n")) == ([40], [[40]])


def test_a_restore_and_a_rename_into_a_closed_period_are_held(files, direct, closed):
    files.flow(FLOW)
    files.drop("south_2026-03.csv", id=[9], n=[9])
    direct.sync()
    (files.inbox / "south_2026-03.csv").rename(files.root / "away.csv")
    closed()
    assert direct.restore() == ["restored south_2026-03.csv, but it is held until it is approved"]
    (files.inbox / APRIL).rename(files.inbox / "east_2026-03.csv")
    assert (held(direct), values(files)) == (["east_2026-03.csv", "south_2026-03.csv"], [1, 2])


@pytest.mark.parametrize("lost", [["ledger"], ["state"], ["state", "history"]], ids=" and ".join)
def test_a_lost_ledger_leaves_the_period_closed(files, direct, closed, lost):
    closed()
    lose(direct, *(one for one in lost if one != "state"))
    if "state" in lost:
        shutil.rmtree(files.root / "workspaces/.state")
    files.drop(MARCH, id=[1, 2], n=[1, 3])
    assert (held(direct), values(files)) == ([MARCH], [1, 2, 40])


def test_dagsters_events_alone_keep_the_period_closed(files, direct, closed):
    closed()
    direct.sync()
    lose(direct, "outputs")
    shutil.rmtree(files.root / "workspaces/.state")
    files.drop("south_2026-02.csv", id=[9], n=[9])
    assert "south_2026-02.csv" in held(direct) and 9 not in values(files)


def test_a_held_withdrawal_can_be_refused(files, direct, closed):
    closed()
    assert "its rows stay until" in direct.decide("reject", MARCH)[0]
    assert direct.decide("reject") == [f"rejected {MARCH}'s withdrawal, so it goes on counting"]
    assert (held(direct), direct.states()[MARCH], values(files)) == ([], "done", [1, 2, 40])


@pytest.mark.slow
def test_a_stored_step_that_is_run_alone_cannot_change_closed_rows(site):
    step = ".step(lambda c: c.current.select(pl.col('n') * int(os.environ['RATE'])), save_as='scaled', asset=True)"
    site.flow(f"{WATCH}.read(){step}{WRITE}")
    site.drop(MARCH, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RATE", "1")
        site.sync()
        site.command("close", "docs", "2026-03")
        patch.setenv("RATE", "2")
        alone = site.launch(asset_selection=[dg.AssetKey(["ws", "docs", "scaled"])], partition_key=MARCH)
    assert (alone.success, site.load().output("scaled").collect().item()) == (False, 1)


def test_an_edit_of_the_pattern_or_the_key_cannot_get_past(files, direct, closed):
    closed()
    files.flow(FLOW.replace("{who}_", "{who}-"))
    files.drop("north-2026-04.csv", id=[3], n=[41])
    assert (held(direct), values(files)) == ([MARCH], [1, 2, 41])
    files.flow(FLOW.replace("'docs'", "'docs', key='id'"))
    assert not direct.tick()
    assert "data-engine reopen" in recover_and_look(direct.open()).paused
    direct.decide("reopen", "2026")
    assert (held(direct), values(files)) == ([], [1, 2, 40])


@pytest.mark.parametrize(
    ("flow", "period", "why"),
    [
        (FLOW, "March", "must be a date"),
        (FLOW, "2026-03-15", "only a part"),
        (f"inbox().read(){WRITE}", "2026-03", "has no periods"),
        (f"{WATCH}.read().step(hand)", "2026-03", "Only declared outputs"),
    ],
)
def test_what_cannot_be_closed_says_why(files, direct, flow, period, why):
    files.flow(flow, BY_HAND)
    files.drop(MARCH)
    direct.sync()
    with pytest.raises(DataEngineError, match=why):
        direct.decide("close", period)


@pytest.mark.slow
def test_closing_again_keeps_what_an_earlier_pattern_closed(files, direct, closed):
    closed()
    files.flow(FLOW.replace("{who}_", "{who}-"))
    direct.sync()
    direct.decide("close", "2026-04")
    assert (held(direct), values(files)) == ([MARCH], [1, 2])


@pytest.mark.slow
def test_an_approval_is_not_used_again_after_the_next_closing(files, direct, closed):
    closed()
    for _ in range(2):
        files.drop(MARCH, id=[1], n=[9])
        assert held(direct) == [MARCH]
        direct.decide("approve")
        direct.decide("reopen", "2026-03")
        files.drop(MARCH, id=[1, 2], n=[1, 2])
        direct.sync()
        direct.decide("close", "2026-03")


@pytest.mark.slow
def test_a_rejected_edit_stays_rejected_through_reopening_and_new_code(files, direct, closed):
    closed()
    files.drop(MARCH, id=[1], n=[9])
    direct.sync()
    direct.decide("reject")
    direct.decide("reopen", "2026-03")
    files.flow(f"{WATCH}.read(){TENFOLD}{WRITE}")
    assert (held(direct), direct.states()[MARCH], values(files)) == ([], "rejected", [1, 2, 400])


@pytest.mark.slow
@pytest.mark.parametrize(("step", "is_held"), [(TENFOLD, True), (".step(lambda c: c.current)", False)])
def test_a_table_that_is_renamed_with_an_edit_is_compared(files, direct, closed, step, is_held):
    closed()
    files.flow(f"{WATCH}.read(){step}.write_table('db.duckdb', 'sales')")
    assert (held(direct), values(files, "sales")) == (([MARCH], [400]) if is_held else ([], [1, 2, 40]))


@pytest.mark.slow
def test_a_write_cannot_be_moved_to_another_outputs_rows(files, direct, closed):
    closed()
    files.flow(f"{FLOW}{TENFOLD}.write_table('db.duckdb', 'sales')")
    assert (held(direct), values(files, "sales")) == ([], [10, 20, 400])
    files.flow(f"{WATCH}.read(){TENFOLD}{WRITE}")
    assert not direct.tick()
    assert "rows of another step" in recover_and_look(direct.open()).paused
    direct.decide("reopen", "2026-03")
    assert values(files) == [10, 20, 400]


@pytest.mark.slow
def test_a_stored_step_is_closed_too(files, direct, closed):
    raw = ".step(lambda c: c.current.with_columns(pl.col('n') * {}), save_as='raw', asset=True)"
    ids = f".step(lambda c: c.current.select('id')){WRITE}"
    closed(f"{WATCH}.read(){raw.format(1)}{ids}")
    files.flow(f"{WATCH}.read(){raw.format(10)}{ids}")
    assert (held(direct), sorted(files.load().output("raw").collect()["n"])) == ([MARCH], [1, 2, 400])


@pytest.mark.slow
def test_the_same_workbooks_are_no_change_after_the_store_is_lost(files, direct, closed):
    closed(f"{WATCH}.read().write_excel(by='id')")
    lose(direct, "store")
    assert held(direct) == []
    files.drop(MARCH, id=[1, 2], n=[1, 3])
    lose(direct, "store")
    assert held(direct) == [MARCH]


@pytest.mark.slow
def test_a_flow_with_no_closed_rows_left_can_be_edited_and_forgotten(files, direct, closed):
    closed()
    direct.decide("reopen", "2026-03")
    module = files.flow(FLOW.replace("'docs'", "'docs', key='id'"))
    direct.decide("reopen", "2026-03")
    direct.decide("close", "2026-03")
    code = module.read_text()
    module.unlink()
    with pytest.raises(DataEngineError, match="is closed"):
        list(forget_vanished(*vanished_flows(open_workspace(files.workspace))))
    module.write_text(code)
    direct.decide("reopen", "2026-03")
    module.unlink()
    list(forget_vanished(*vanished_flows(open_workspace(files.workspace))))
    assert values(files) == []


@pytest.mark.slow
def test_the_history_of_a_closed_file_is_not_forgotten_without_approval(files, direct, closed):
    closed(f"{WATCH}.keep_history('7y').read(){WRITE}")
    for n in (5, 6):
        files.drop(MARCH, id=[1], n=[n])
        direct.sync()
        direct.decide("approve")
    (files.inbox / MARCH).unlink()
    direct.sync()
    direct.forget(MARCH, history=True)
    assert files.stored("n") == [[1, 2], [5], [6], [40]]
    direct.decide("approve")
    direct.forget(MARCH, history=True)
    assert files.stored("n") == [[40]]
