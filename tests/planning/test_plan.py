"""The plan as tables: facts in, and each file's state and action out. No clock, disk or daemon."""

import itertools
from dataclasses import replace

import pytest

from data_engine.model.facts import Column, Decision, File, Result, Setback, Success, Version
from data_engine.model.files import FileVersion, FolderStat
from data_engine.model.spec import FlowOrigin, FlowSpec
from data_engine.model.steps import WriteTable
from data_engine.model.trigger import Trigger
from data_engine.model.workspace import Workspace
from data_engine.planning import doubts, sightings
from data_engine.planning.choose import Mirror, choose
from data_engine.planning.facts import Facts
from data_engine.planning.launches import Occasion, what_starts
from data_engine.planning.order import as_people_count
from data_engine.planning.plan import plan

NOW = 1000


@pytest.fixture
def facts_of(tmp_path):
    def make(listed, files, watch=None, **facts):
        flow = FlowSpec(
            "Docs",
            "f",
            trigger=Trigger(mode="poll", source="inbox", interval="1s", **watch or {}),
            steps=(WriteTable(name="t", label="Write", database="db.duckdb"),),
            origin=FlowOrigin(Workspace(tmp_path, tmp_path), version="v1"),
        )
        by_key = {one.key: replace(one, source=flow.source_id) for one in files}
        choice, listing = choose(flow, by_key, Mirror()), {one.key: one for one in listed}
        return Facts(flow=flow, listed=listing, files=by_key, choice=choice, **{"now": NOW} | facts)

    return make


def listed(key="a", revision="r1", size=10, modified=5):
    return FileVersion(key, revision, size, modified)


def loaded(key="a", made=None, dtype="Int64", **changes):
    """A file that has loaded. `made` changes its success."""
    version = Version(digest=f"bytes of {key}", size=10, time=5)
    result = Result(output="t", content=key, columns=(Column("amount", dtype),))
    usual = {"at": 900, "key": key, "version": version.id, "digest": version.digest, "code": "v1"}
    success = Success(results=(result,), **usual | (made or {}))
    file = File(key=key, revision="r1", modified=5, version=version, successes=(success,), counted=success.id)
    return replace(file, **changes)


def setback(kind, stage="steps", **changes):
    return {
        "setbacks": (Setback(stage=stage, kind=kind, reason="why", **{"at": 900, "code": "v1"} | changes),)
    }


OLD_CODE, OLD_SQL = {"made": {"code": "v0"}}, {"made": {"code": "v0", "own_sql": True}}
SQL, KEPT = {"made": {"own_sql": True}}, {"gone_at": 950, "on_delete": "keep"}
REMOVED = {"gone_at": 950, "on_delete": "set_aside", "counted": ""}


@pytest.mark.parametrize(
    ("stored", "facts", "state", "action", "words"),
    [
        (None, {}, "pending", "make", "new"),
        ({}, {}, "done", None, "up to date"),
        ({"revision": "r0"}, {}, "pending", "make", "changed"),
        ({"revision": "r0"}, {"unsettled": {"a"}}, "settling", None, "still"),
        ({"revision": "r0"}, {"running": {"a"}}, "running", None, "a run"),
        ({"revision": "r0"}, {"blocked": "Paused: full"}, "pending", None, "Paused: full"),
        (OLD_CODE, {}, "pending", "make", "code changed"),
        (OLD_CODE, {"watch": {"on_code_change": "keep"}}, "outdated", None, "on_code_change"),
        (OLD_SQL, {}, "outdated", None, "own SQL"),
        (OLD_SQL, {"watch": {"on_code_change": "rerun"}}, "pending", "make", "code"),
        ({"made": {"uses": {"config:x": "1"}}}, {"uses": {"config:x": "2"}}, "pending", "make", "config x"),
        (
            {"made": {"uses": {"lookup:x": "1"}}},
            {"uses": {"lookup:x": "2"}, "watch": {"on_code_change": "keep"}},
            "pending",
            "make",
            "x, which",
        ),
        ({}, {"lost": {"a": "a.txt"}}, "pending", "make", "a.txt is missing"),
        (SQL, {"lost": {"a": "a.txt"}}, "outdated", None, "a.txt is missing"),
        (SQL, {"unsynced": {"a": "table t"}}, "pending", "sync", "table t"),
        ({"counted": ""}, {}, "pending", "sync", "still to be written"),
        ({}, {"wiped_at": 950}, "pending", "make", "wiped"),
        (SQL, {"wiped_at": 950}, "outdated", None, "wiped"),
        ({"made": {"is_whole": False}}, {}, "pending", "make", "result was lost"),
        (setback("forced", "launch"), {}, "pending", "make", "why"),
        (setback("due", "launch"), {}, "done", None, "up to date"),
        (setback("data"), {}, "failed", None, "why"),
        (setback("data", code="v0"), {}, "pending", "make", "code changed"),
        (setback("error"), {}, "failed", "make", "why"),
        (setback("error", at=NOW - 1), {}, "failed", None, "why"),
        (setback("error", tries=4), {}, "failed", None, "why"),
        (setback("busy", tries=40), {}, "failed", "make", "why"),
        (setback("crash", tries=4), {}, "failed", None, "why"),
        (setback("crash", tries=4), {"now": 9000}, "failed", "make", "why"),
        (REMOVED, {}, "pending", "make", "new"),
        (KEPT | setback("rival", "read", subject="r1"), {}, "pending", None, "why"),
    ],
)
def test_a_file_that_is_there(facts_of, stored, facts, state, action, words):
    status = plan(facts_of([listed()], [] if stored is None else [loaded(**stored)], **facts))["a"]
    assert (status.state, status.action) == (state, action)
    assert words in status.reason


RESTORED = {"gone_at": 950, "on_delete": "set_aside", "decisions": (Decision(kind="restore", at=960),)}


@pytest.mark.parametrize(
    ("stored", "facts", "state", "action"),
    [
        ({}, {}, "pending", "remove"),
        ({}, {"watch": {"on_delete": "keep"}}, "orphaned", "note"),
        ({"successes": (), "counted": ""}, {"watch": {"on_delete": "keep"}}, "pending", "remove"),
        (KEPT, {}, "orphaned", None),
        (KEPT, {"watch": {"on_delete": "set_aside"}}, "pending", "remove"),
        (RESTORED, {"watch": {"on_delete": "remove"}}, "orphaned", None),
        (REMOVED, {}, "removed", None),
        (REMOVED, {"unsynced": {"a": "table t"}}, "pending", "remove"),
        ({}, {"unsettled": {"a"}}, "settling", None),
        ({}, {"doubts": {"a": "the share is down"}}, "done", None),
        (REMOVED | setback("busy", "sync", at=NOW), {}, "failed", None),
        (REMOVED | setback("busy", "sync", at=1), {}, "failed", "remove"),
    ],
)
def test_a_file_that_has_gone(facts_of, stored, facts, state, action):
    status = plan(facts_of([], [loaded(**stored)], **facts))["a"]
    assert (status.state, status.action) == (state, action)


KEEP = {"watch": {"on_delete": "keep"}}


@pytest.mark.parametrize(
    ("new", "facts", "actions", "is_renamed"),
    [
        (listed("b"), {}, (None, "make"), True),
        (listed("b", size=11), {}, ("remove", "make"), False),
        (listed("b", modified=6), {}, (None, "make"), True),
        (listed("b"), KEEP, (None, "make"), True),
        (listed("b", modified=6), KEEP, ("note", "make"), False),
        (listed("b"), {"unsettled": {"a"}}, (None, None), False),
        (listed("b"), {"doubts": {"a": "unreadable"}}, (None, "make"), False),
    ],
)
def test_a_rename_is_known_by_content_and_nothing_is_removed_before_that_is_known(
    facts_of, new, facts, actions, is_renamed
):
    statuses = plan(known := facts_of([new], [loaded()], **facts))
    assert (statuses["a"].action, statuses["b"].action) == actions
    moves = [(old.key, new.key) for old, new in sightings.renames(known, {"b": "bytes of a"})]
    assert (moves, sightings.renames(known, {"b": "other"})) == ([("a", "b")] * is_renamed, [])


@pytest.mark.parametrize(("before", "left", "is_doubted"), [(19, 0, False), (20, 10, False), (20, 9, True)])
def test_fewer_than_half_of_twenty_or_more_files_being_left_is_doubted(before, left, is_doubted):
    assert doubts.is_mass_loss(left, before) == is_doubted


@pytest.mark.parametrize(
    ("identity", "present", "swapped"), [("1:1", [], set()), ("2:2", [], {"sub/"}), ("2:2", ["sub/b"], set())]
)
def test_a_folder_is_doubted_if_it_is_another_directory_and_lacks_all_its_files(identity, present, swapped):
    folders, known = {"sub/": FolderStat(identity, 0)}, ["sub/a", "sub/b"]
    assert doubts.swapped_folders(["sub/a"], known, present, folders, {"sub/": "1:1"}) == swapped


@pytest.mark.parametrize(
    ("types", "unfit"),
    [
        (["Int64", "Float64", "Null"], []),
        (["String", "Int64"], ["0"]),
        (["String", "Int64", "String"], ["1"]),
    ],
)
def test_the_files_whose_column_is_of_the_rarer_kind_do_not_fit_in_any_order(facts_of, types, unfit):
    for files in itertools.permutations(loaded(str(n), dtype=dtype) for n, dtype in enumerate(types)):
        assert list(facts_of([], files).choice.unfit) == unfit


def test_a_kept_result_cannot_be_outvoted(facts_of):
    files = [loaded("kept", dtype="String", **KEPT), loaded("a"), loaded("b")]
    assert sorted(facts_of([], files).choice.unfit) == ["a", "b"]


def test_names_are_compared_as_people_count():
    names = ["X.csv", "X (2).csv", "X (10).csv", "X v9.csv", "x V10.csv"]
    assert sorted(set(names), key=as_people_count) == names


def test_work_that_depends_on_other_files_is_not_divided(facts_of):
    def runs(files):
        facts = facts_of([listed(f"{number}.csv") for number in range(450)], files, {"max_parallel": 2})
        return [(len(one.keys), one.sweep) for one in what_starts(plan(facts), facts, Occasion("tick"))]

    assert runs([]) == [(225, False)] * 2
    assert runs([loaded("perhaps renamed.csv")]) == [(450, True)]
