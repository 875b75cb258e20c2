"""The board, as the text of its cells and of what they lead to."""

import re
from dataclasses import replace
from html import unescape

import pytest

from data_engine.model.files import FileVersion
from data_engine.runtime.board import page
from data_engine.runtime.commands import closing
from data_engine.runtime.tick import recover_and_look
from tests.support.direct import Direct
from tests.support.shown import check

WATCH = "inbox(pattern='{branch}_{month:%Y-%m}*.csv', latest_by=('branch', 'month'))"
EXPECT = (
    ".expect_files(every='month', within='1d', until='2025-02', each={'branch': ['North', 'South', 'West']})"
)
READ = ".read(columns={'n': pl.Int64}, max_rejects=1).write_table('db.duckdb', 't')"


@pytest.fixture
def direct(files):
    files.write("workspace.toml", 'board = "../../board.html"')
    return Direct(files)


def board(direct):
    direct.sync()
    page.keep_board(opened := direct.open(), recover_and_look(opened))
    return (direct.site.root / "board.html").read_text("utf-8")


def text_of(html):
    return " ".join(unescape(re.sub("<.*?>", " ", html)).split())


def rows_in(html):
    return [
        text_of(row)
        for table in re.findall('(?s)class="grid">(.*?)</table>', html)
        for row in table.split("<tr>")[1:]
    ]


def details_in(html):
    """By title, the details that a cell has a link to."""
    found = re.findall(r'(?s)<aside id="(\w+)".*?<h3>(.*?)</h3>(.*?)</aside>', html)
    return {text_of(title): text_of(body) for anchor, title, body in found if f'href="#{anchor}"' in html}


def test_each_cell_says_what_became_of_a_senders_period_and_leads_to_why(files, direct, deliver):
    files.flow(WATCH + EXPECT + READ)
    for name in ("North_2025-01.csv", "South_2025-01.csv", "North_2025-02.csv"):
        deliver(name, 1, 2, at=0)
    deliver("South_2025-02.csv", "1", "<script>", at=0)
    deliver("West_2025-01.csv", other=[1], at=0)
    direct.sync()
    closing.close(direct.open(), "2025-01")
    deliver("North_2025-02_v2.csv", 1, 5, at=1)
    deliver("South_2025-01.csv", 1, 7, at=1)
    deliver("<b>&amp;_2025-02.csv", 3, at=1)

    html = board(direct)
    assert rows_in(html) == [
        "branch 2025-02 2025-01 closed",
        "<b>&amp; ◆ held none",
        "North ↻ resent ✓ loaded",
        "South ▲ with rejects ◆ held",
        "West ! late ✕ failed",
    ]
    assert "<script" not in html and "<b>" not in html
    details = details_in(html)
    assert len(details) == 7
    assert (
        "the sum of n from 3 to 6. change n branch month removed 2 North" in details["North, 2025-02: resent"]
    )
    assert "added 7 South" in details["South, 2025-01: held"]
    assert "Bad cells row column value reason 3 n <script>" in details["South, 2025-02: with rejects"]
    assert "was due by the end of 2025-03-01" in details["West, 2025-02: late"]

    closing.approve(direct.open(), ["South_2025-01.csv"], by="ops", note="<i>agreed</i>")
    assert re.search("approved by ops.*<i>agreed</i>", details_in(board(direct))["South, 2025-01: resent"])


def test_a_held_file_has_come_and_a_rejected_one_has_not(files, direct):
    files.flow(WATCH + EXPECT + READ)
    files.drop("North_2025-02.csv", 1)
    direct.sync()
    closing.close(direct.open(), "2025-02")
    files.drop("South_2025-02.csv", 2)
    direct.sync()
    assert [one.key for one in recover_and_look(direct.open()).late] == ["West_2025-02*.csv"]
    closing.reject(direct.open(), ["South_2025-02.csv"])
    assert recover_and_look(direct.open()).late[0].reason.endswith("is there, but was rejected")


@pytest.mark.parametrize(
    ("chain", "rows"),
    [
        ("inbox().read(columns={'n': pl.Int64})", ["b_2026.csv ✕ failed", "a_2025.csv ✓ loaded"]),
        (
            "inbox(pattern='{who}_{year:%Y}.csv').read(columns={'n': pl.Int64})",
            ["who 2026 2025", "a none ✓ loaded", "b ✕ failed none"],
        ),
        (
            "inbox(pattern='*_{year:%Y}.csv', run_as='batch').collect('.csv')",
            ["2026 2025", "Any file ✓ loaded ✓ loaded"],
        ),
    ],
)
def test_a_flow_that_expects_nothing_has_a_list_or_the_periods_of_its_pattern(files, direct, chain, rows):
    files.flow(chain)
    files.drop("a_2025.csv", 1)
    files.drop("b_2026.csv", other=[1])
    assert rows_in(board(direct)) == rows


def test_the_file_is_written_only_when_it_would_differ_and_never_over_another(files, direct):
    files.flow("inbox().read(columns={'n': pl.Int64})")
    files.drop("a.csv", 1)
    path, first = files.root / "board.html", board(direct)
    written = path.stat().st_mtime_ns
    assert (board(direct), path.stat().st_mtime_ns) == (first, written)
    path.unlink()
    assert "a.csv" in board(direct)

    path.write_text("<p>Our home page")
    assert board(direct) == "<p>Our home page"
    assert "is not a board" in recover_and_look(direct.open()).notices[0]
    path.unlink()
    board(direct)
    assert not recover_and_look(direct.open()).notices


@pytest.mark.slow
@pytest.mark.parametrize("senders", [2, 5000])
def test_a_board_of_100_000_files_is_under_5_mb_and_keeps_an_old_failure_in_sight(files, direct, senders):
    files.flow("inbox(pattern='{branch}_{day:%Y-%j}.csv').read(columns={'n': pl.Int64})")
    files.drop("old_1900-001.csv", other=[1])
    direct.sync()
    look = recover_and_look(opened := direct.open())
    days = [f"{year}-{day:03}" for year in range(1901, 2099) for day in range(1, 366)][: 100_000 // senders]
    names = (f"{'&' * 200}{sender}_{day}.csv" for sender in range(senders) for day in days)
    listed = look.facts.listed | {name: FileVersion(name, "1", 1, 0) for name in names}
    page.keep_board(opened, replace(look, facts=replace(look.facts, listed=listed)))
    html = (files.root / "board.html").read_text("utf-8")
    assert len(html.encode()) < 5_000_000
    assert "100,000 waiting" in html and "old, 1900-01-01: failed" in details_in(html)


@pytest.mark.slow
def test_the_command_and_the_check_show_the_grid_and_a_broken_flow_is_not_shown_as_it_was(site):
    site.flow(WATCH + EXPECT + READ)
    site.drop("North_2025-02.csv", 1)
    site.sync()
    assert [one.data for one in check(site, "files_arrived").metadata["grid"].records][:2] == [
        {"branch": "North", "2025-02": "loaded"},
        {"branch": "South", "2025-02": "late"},
    ]
    assert site.command("board").output == "board.html\n"
    assert "South ! late" in rows_in((site.root / "board.html").read_text("utf-8"))

    site.write("workspace.toml", 'board = "kept.html"')
    site.command("board")
    site.flow("no_such_name")
    site.command("run", "--once")
    html = (site.workspace / "kept.html").read_text("utf-8")
    assert "This flow is not working" in html and not rows_in(html)


@pytest.mark.slow
def test_a_replaced_file_is_not_said_to_count_and_its_rows_go_when_it_is_forgotten(files, direct, deliver):
    lists = ".step(lambda c: c.current.with_columns(both=pl.concat_list('n', 'n')))"
    files.flow(f"inbox(pattern='{{who}}_{{v:d}}.csv', latest_by=('who',)).read(){lists}")
    deliver("a_1.csv", 71717, at=0)
    direct.sync()
    deliver("a_2.csv", 2, at=1)
    assert rows_in(html := board(direct)) == ["a_2.csv ✓ loaded", "a_1.csv ↷ replaced"]
    assert "[71717, 71717]" in details_in(html)["a_2.csv: loaded"]
    (files.inbox / "a_1.csv").unlink()
    direct.sync()
    direct.forget("a_1.csv")
    assert "71717" not in board(direct)


@pytest.mark.slow
def test_every_tick_adds_details_however_long_its_look_took_and_no_fault_stops_it(files, direct, monkeypatch):
    monkeypatch.setattr(page, "_SECONDS_OF_A_TICK", 0)
    files.flow("inbox().read()")
    files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    assert [len(details_in(board(direct))) for _ in range(2)] == [1, 2]
    monkeypatch.setattr(page, "part_of", lambda *_: 1 / 0)
    board(direct)
    assert "The board cannot be written" in recover_and_look(direct.open()).notices[0]
