"""Files that wait for a person: strangers, copies, and those that were rejected."""

import shutil

import pytest

from data_engine.planning import choose
from data_engine.runtime.tick import recover_and_look
from tests.runtime.short_flows import BY_HAND, OWN_SQL, STACK, WRITE, dated, values
from tests.support.direct import Direct

WATCH = "inbox(pattern='Sales_{branch}_{month:%Y-%m}*.csv', latest_by=('branch', 'month'))"
EXPECT = ".expect_files(every='month', within='3d', each={'branch': ['North', 'South']}, until='2025-02')"


def look(files):
    Direct(files).sync()
    found = recover_and_look(Direct(files).open())
    return found.statuses | found.batch_files


def test_a_misspelt_resend_is_held_and_the_reason_suggests_the_branch(files):
    files.flow(f"{WATCH}{EXPECT}.read(){WRITE}")
    dated(files.drop("Sales_South_2025-02.csv", 1), 1)
    typo = files.drop("Sales_Soth_2025-02_v3.csv", 2)
    status = look(files)[typo.name]
    assert (status.state, values(files)) == ("held", [1])
    assert "If it means South, rename it" in status.reason
    typo.rename(files.inbox / "Sales_South_2025-02_v3.csv")
    assert ({one.state for one in look(files).values()}, values(files)) == ({"done", "superseded"}, [2])


def test_an_approved_stranger_counts_and_may_be_edited(files):
    files.flow(f"{WATCH}{EXPECT}.read(){WRITE}")
    files.drop("Sales_West_2025-02.csv", 1)
    look(files)
    assert Direct(files).decide("approve") == ["approved Sales_West_2025-02.csv"]
    files.drop("Sales_West_2025-02.csv", 2)
    assert (look(files)["Sales_West_2025-02.csv"].state, values(files)) == ("done", [2])


@pytest.mark.parametrize("steps", [".read()", STACK])
def test_a_copy_is_held_whichever_came_first(files, steps):
    files.flow(f"inbox(run_as={'batch' if steps == STACK else 'individual'!r}){steps}{WRITE}")
    files.drop("X - Copy.csv", 1)
    look(files)
    for name in ("X.csv", "X (2).csv", "Y.csv"):
        files.drop(name, 1)
    held = {key for key, one in look(files).items() if one.state == "held"}
    assert (held, values(files)) == ({"X - Copy.csv", "X (2).csv"}, [1, 1])
    files.drop("X - Copy.csv", 5)
    Direct(files).decide("approve", "X (2).csv")
    look(files)
    assert values(files) == [1, 1, 1, 5]


def test_a_file_that_is_dropped_again_into_an_inbox_is_held_and_archived_once_rejected(files):
    files.flow(f"inbox(archive='../../archive').read(){WRITE}")
    for _ in range(2):
        files.drop("export.csv", 1)
        statuses = look(files)
    assert (statuses["export~2.csv"].state, values(files)) == ("held", [1])
    Direct(files).decide("reject")
    assert (look(files)["export~2.csv"].state, values(files), list(files.inbox.iterdir())) == (
        "rejected",
        [1],
        [],
    )


def test_files_that_counted_before_go_on_counting(files, monkeypatch):
    files.flow(f"inbox(pattern='Sales_{{branch}}_{{month:%Y-%m}}*.csv'){EXPECT}.read(){WRITE}")
    shutil.copy(files.drop("Sales_West_2025-02.csv", 1), files.inbox / "Sales_West_2025-02 - Copy.csv")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(choose, "without_held", lambda flow, files, groups: (groups, {}))
        look(files)
    assert ({one.state for one in look(files).values()}, values(files)) == ({"done"}, [1, 1])


def test_a_withdrawn_resend_gives_way_to_its_original_until_it_is_approved(files):
    files.flow(f"{WATCH}.read(){WRITE}")
    dated(files.drop("Sales_South_2025-02.csv", 1), 1)
    resend = files.drop("Sales_South_2025-02_v2.csv", 2)
    look(files)
    Direct(files).decide("reject", resend.name)
    assert (look(files)[resend.name].state, values(files)) == ("rejected", [1])
    files.drop(resend.name, 3)
    assert (look(files)[resend.name].state, values(files)) == ("held", [1])
    Direct(files).decide("approve")
    assert (look(files)[resend.name].state, values(files)) == ("done", [3])


@pytest.mark.parametrize("has_loaded", [False, True])
def test_a_file_that_fails_can_be_rejected_and_its_correction_is_held(files, has_loaded):
    files.flow(f"inbox().read(columns={{'n': pl.Int64}}){WRITE}")
    files.drop("other.csv", 9)
    for value in [1] * has_loaded + ["tbc"]:
        files.drop("a.csv", value)
        look(files)
    Direct(files).decide("reject", "a.csv")
    assert (look(files)["a.csv"].state, values(files)) == ("rejected", [9])
    files.drop("a.csv", "still tbc")
    assert look(files)["a.csv"].state == "failed"
    files.drop("a.csv", 2)
    assert (look(files)["a.csv"].state, values(files)) == ("held", [9])


@pytest.mark.parametrize("steps", [".read()", STACK], ids=["by file", "batch"])
@pytest.mark.parametrize("is_seen_first", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_copy_stays_held_however_often_its_original_is_edited(files, steps, is_seen_first):
    files.flow(f"inbox(run_as={'batch' if steps == STACK else 'individual'!r}){steps}{WRITE}")
    original = files.drop("X.csv", 1)
    look(files)
    shutil.copy2(original, files.inbox / "X - Copy.csv")
    if is_seen_first:
        look(files)
    for value in (2, 3):
        files.drop("X.csv", value)
        assert (look(files)["X - Copy.csv"].state, values(files)) == ("held", [value])
    files.drop("other.csv", 9)
    original.unlink()
    look(files)
    assert values(files) == [1, 9]


HAND_WRITTEN = {
    "a file": (BY_HAND, "hand", lambda files: [int(one.read_text()) for one in files.out.rglob("*.txt")]),
    "own SQL": (OWN_SQL % "", "put", values),
}


@pytest.fixture(params=["a file", pytest.param("own SQL", marks=pytest.mark.slow)])
def by_hand(request, files):
    """Call it with `watch`. It gives a function for the values that the steps have written."""
    code, step, written = HAND_WRITTEN[request.param]

    def flow(watch):
        files.flow(f"{watch}.read().step({step})", code)
        return lambda: sorted(written(files))

    return flow


@pytest.mark.parametrize("first", ["X.csv", "X - Copy.csv", None], ids=["original", "copy", "together"])
def test_steps_that_write_by_hand_do_not_run_twice_for_a_file_and_its_copy(files, by_hand, first):
    written = by_hand("inbox()")
    if first:
        files.drop(first, 1)
        look(files)
    for name in ("X.csv", "X - Copy.csv"):
        files.drop(name, 1)
    held = "X.csv" if first == "X - Copy.csv" else "X - Copy.csv"
    assert (look(files)[held].state, written()) == ("held", [1])
    Direct(files).decide("approve")
    assert (look(files)[held].state, written()) == ("done", [1, 1])


@pytest.mark.slow
def test_such_a_copy_is_not_forced_and_waits_until_it_is_edited(files):
    files.flow("inbox().read().step(hand)", BY_HAND)
    for name in ("X.csv", "X (2).csv"):
        files.drop(name, 1)
    assert len(files.load().run_once()) == 1
    for value in (2, 3, 4):
        files.drop("X.csv", value)
        assert look(files)["X (2).csv"].state == "held"
    files.drop("X (2).csv", 5)
    look(files)
    assert sorted(one.read_text() for one in files.out.rglob("*.txt")) == ["4", "5"]


@pytest.mark.slow
def test_nor_do_they_run_on_a_misspelt_resend_or_a_file_that_is_dropped_again(site, by_hand):
    watch = "inbox(pattern='Sales_{branch}_{month:%Y-%m}*.csv', archive='../../archive')"
    written = by_hand(f"{watch}{EXPECT}")
    site.drop("Sales_Soth_2025-02.csv", 2)
    for _ in range(2):
        site.drop("Sales_South_2025-02.csv", 1)
        site.sync()
    held = {key for key, state in site.states().items() if state == "held"}
    assert (held, written()) == ({"Sales_Soth_2025-02.csv", "Sales_South_2025-02~2.csv"}, [1])
    assert site.command("reject", "docs").exit_code == 0
    site.sync()
    assert (list(site.inbox.iterdir()), written()) == ([], [1])
    assert site.command("board").exit_code == site.command("history", "docs").exit_code == 0


@pytest.mark.slow
def test_a_resend_with_the_same_bytes_replaces_its_hand_written_original(files):
    files.flow(f"{WATCH}.read().step(hand)", BY_HAND)
    dated(files.drop("Sales_South_2025-02.csv", 1), 1)
    look(files)
    files.drop("Sales_South_2025-02 (2).csv", 1)
    assert {one.state for one in look(files).values()} == {"done", "superseded"}
