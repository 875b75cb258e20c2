"""The plan as tables: facts in, and each file's state and action out. No clock, disk or daemon."""

import pytest
from data_engine.model.records import Record
from data_engine.planning.misfits import find_misfits

from data_engine.model.files import FileVersion, FolderStat
from data_engine.model.receipts import Location, Receipt
from data_engine.model.trigger import Trigger
from data_engine.planning import doubts
from data_engine.planning.facts import Facts
from data_engine.planning.launches import divide_into_runs
from data_engine.planning.plan import plan
from data_engine.planning.status import Removal, Status

NOW = 1000


def file(key="a", revision="r1", size=10, modified=5):
    return FileVersion(key, revision, size, modified)


def receipt(key="a", **details):
    return Receipt(
        location=Location("parquet", "out"), name=f"{key}.parquet", flow="ws/f", key=key, **details
    )


def record(key="a", **changes):
    usual = {"outcome": "done", "at": 900, "written_at": 900, "revision": "r1", "digest": f"bytes of {key}"}
    return Record(
        key=key, **usual | {"size": 10, "modified": 5, "version": "v1", "outputs": (receipt(key),)} | changes
    )


def planned(files, records, watch=None, **facts):
    return plan(
        Facts(
            trigger=Trigger(mode="poll", source="inbox", interval="1s", **watch or {}),
            units={one.key: one for one in files},
            records={one.key: one for one in records},
            **{"version": "v1", "now": NOW} | facts,
        )
    )


FAILED = {"outcome": "failed", "reason": "why", "attempts": 1}
SQL = {"unrepeatable": "sql"}


@pytest.mark.parametrize(
    ("stored", "facts", "state", "action", "words"),
    [
        (None, {}, "pending", "run", "new"),
        ({}, {}, "done", None, "up to date"),
        ({"revision": "r0"}, {}, "pending", "run", "changed"),
        ({"revision": "r0"}, {"digests": {"a": "bytes of a"}}, "done", "note", "up to date"),
        ({"revision": "r0"}, {"unsettled": {"a"}}, "settling", None, "still"),
        ({"revision": "r0"}, {"running": {"a"}}, "running", None, "a run"),
        ({"revision": "r0"}, {"blocked": "Paused: full"}, "pending", None, "Paused: full"),
        ({"version": "v0"}, {}, "pending", "run", "code changed"),
        ({"version": "v0"}, {"watch": {"on_code_change": "keep"}}, "outdated", None, "on_code_change"),
        ({"version": "v0", **SQL}, {}, "outdated", None, "own SQL"),
        ({"version": "v0", "unrepeatable": "sink"}, {}, "outdated", None, "sink"),
        ({"version": "v0", **SQL}, {"watch": {"on_code_change": "rerun"}}, "pending", "run", "code"),
        ({"uses": {"config:rates": "1"}}, {"uses": {"config:rates": "2"}}, "pending", "run", "config rates"),
        (
            {"uses": {"lookup:x": "1"}},
            {"uses": {"lookup:x": "2"}, "watch": {"on_code_change": "keep"}},
            "pending",
            "run",
            "x, which",
        ),
        ({}, {"lost": {"a": "a.parquet"}}, "pending", "run", "a.parquet is missing"),
        (SQL, {"lost": {"a": "a.parquet"}}, "outdated", None, "a.parquet is missing"),
        ({"wiped": True}, {}, "pending", "run", "wiped"),
        ({"wiped": True, **SQL}, {}, "outdated", None, "wiped"),
        ({"at": 0}, {}, "pending", "run", "record was lost"),
        ({"outcome": "interrupted", "reason": "died"}, {}, "pending", "resume", "died"),
        ({**FAILED, "failure": "data"}, {}, "failed", None, "why"),
        ({**FAILED, "failure": "data", "version": "v0"}, {}, "pending", "run", "code changed"),
        ({**FAILED, "failure": "error"}, {}, "failed", "retry", "why"),
        ({**FAILED, "failure": "error", "at": NOW - 1}, {}, "failed", None, "why"),
        ({**FAILED, "failure": "error", "attempts": 4}, {}, "failed", None, "why"),
        ({**FAILED, "failure": "busy", "attempts": 40}, {}, "failed", "retry", "why"),
        ({**FAILED, "failure": "crash", "attempts": 4}, {}, "failed", None, "why"),
        ({**FAILED, "failure": "crash", "attempts": 4}, {"now": 9000}, "failed", "retry", "why"),
        ({}, {"misfits": {"a": "holds text"}}, "failed", "note", "holds text"),
        ({"outcome": "removed"}, {}, "pending", "run", "back"),
        ({"outcome": "removed", **SQL}, {}, "pending", "reuse", "restored"),
        ({"kept": "by_policy", "revision": "r0"}, {"digests": {"a": "other"}}, "pending", "note", "archive="),
        ({"kept": "by_policy", "revision": "r0", "rival": "r1"}, {}, "pending", None, "archive="),
        (
            {"kept": "by_policy", "revision": "r0"},
            {"digests": {"a": "bytes of a"}},
            "done",
            "note",
            "up to date",
        ),
    ],
)
def test_a_file_that_is_there(stored, facts, state, action, words):
    status = planned([file()], [] if stored is None else [record(**stored)], **facts)["a"]
    assert (status.state, status.action) == (state, action)
    assert words in status.reason


@pytest.mark.parametrize(
    ("stored", "facts", "state", "action", "fate"),
    [
        ({}, {}, "pending", "remove", "set_aside"),
        ({}, {"watch": {"on_delete": "remove"}}, "pending", "remove", "remove"),
        ({}, {"watch": {"on_delete": "keep"}}, "orphaned", "note", None),
        ({"written_at": 0, **FAILED}, {"watch": {"on_delete": "keep"}}, "pending", "remove", "set_aside"),
        ({"kept": "by_policy"}, {}, "orphaned", None, None),
        ({"kept": "unseen"}, {}, "orphaned", "note", None),
        ({"kept": "by_policy"}, {"watch": {"on_delete": "set_aside"}}, "pending", "remove", "set_aside"),
        ({"kept": "restored"}, {"watch": {"on_delete": "remove"}}, "orphaned", None, None),
        ({"outcome": "removed"}, {}, "removed", None, None),
        ({}, {"unsettled": {"a"}}, "settling", None, None),
        ({}, {"doubts": {"a": "the share is down"}}, "done", None, None),
        ({"doubted": True}, {}, "done", None, None),
        ({"stuck": "in use", "stuck_at": NOW}, {}, "failed", None, "set_aside"),
        ({"stuck": "in use", "stuck_at": 1}, {}, "failed", "remove", "set_aside"),
        (
            {"version": "", "source": "fixtures"},
            {"watch": {"on_delete": "keep"}},
            "pending",
            "remove",
            "remove",
        ),
    ],
)
def test_a_file_that_has_gone(stored, facts, state, action, fate):
    status = planned([], [record(**stored)], **facts)["a"]
    assert (status.state, status.action, status.removals) == (
        state,
        action,
        (Removal("a", fate),) if fate else (),
    )


MOVED = (Removal("a", "move", "b"),)
SAME, OTHER = {"digests": {"b": "bytes of a"}}, {"digests": {"b": "other"}}
KEEP = {"watch": {"on_delete": "keep"}}


@pytest.mark.parametrize(
    ("new", "old", "facts", "actions", "leaving"),
    [
        (file("b"), {}, {}, (None, "run"), ()),
        (file("b"), {}, SAME, (None, "run"), MOVED),
        (file("b"), {}, OTHER, ("remove", "run"), ()),
        (file("b", size=11), {}, {}, ("remove", "run"), ()),
        (file("b", modified=6), {}, SAME, (None, "run"), MOVED),
        (file("b"), {}, SAME | KEEP, (None, "run"), MOVED),
        (file("b", modified=6), {}, SAME | KEEP, ("note", "run"), ()),
        (file("b"), SQL, SAME, (None, "reuse"), MOVED),
        (file("b"), {}, {"unsettled": {"a"}}, (None, None), ()),
        (file("b"), {}, SAME | {"doubts": {"a": "unreadable"}}, (None, "run"), ()),
    ],
)
def test_a_rename_is_known_by_content_and_nothing_is_removed_before_that_is_known(
    new, old, facts, actions, leaving
):
    statuses = planned([new], [record(**old)], **facts)
    assert (statuses["a"].action, statuses["b"].action) == actions
    assert statuses["b"].removals == leaving


@pytest.mark.parametrize(("known", "gone", "removed"), [(19, 19, 19), (20, 10, 10), (20, 11, 0)])
def test_over_half_of_twenty_or_more_files_vanishing_is_doubted(known, gone, removed):
    keys = [str(number) for number in range(known)]
    statuses = planned([file(key) for key in keys[gone:]], [record(key) for key in keys])
    assert [status.action for status in statuses.values()].count("remove") == removed


@pytest.mark.parametrize(
    ("identity", "present", "swapped"), [("1:1", [], set()), ("2:2", [], {"sub/"}), ("2:2", ["sub/b"], set())]
)
def test_a_folder_is_doubted_if_it_is_another_directory_and_lacks_all_its_files(identity, present, swapped):
    assert (
        doubts.swapped_folders(["sub/a"], present, {"sub/": FolderStat(identity, 0)}, {"sub/": "1:1"})
        == swapped
    )


@pytest.mark.parametrize(
    ("types", "misfits"),
    [
        (["Int64", "Float64", "Null"], []),
        (["String", "Int64"], ["0"]),
        (["String", "Int64", "String"], ["1"]),
    ],
)
def test_the_files_whose_column_is_of_the_rarer_kind_do_not_fit(types, misfits):
    receipts = {str(n): receipt(str(n), columns=(("amount", dtype),)) for n, dtype in enumerate(types)}
    assert list(find_misfits(receipts)) == misfits


def test_work_that_depends_on_other_files_is_not_divided():
    work = [Status(f"{number}.csv", "pending", "new", "run") for number in range(450)]
    assert [(len(one.keys), one.sweep) for one in divide_into_runs(work, slots=2, force=False)] == [
        (225, False)
    ] * 2
    work[0] = work[0]._replace(needs_sweep=True)
    assert [(len(one.keys), one.sweep) for one in divide_into_runs(work, slots=2, force=False)] == [
        (450, True)
    ]
