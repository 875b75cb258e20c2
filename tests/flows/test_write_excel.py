"""`write_excel`: workbooks that follow their rows."""

import io
import itertools
import re
import shutil
from datetime import UTC, datetime
from zipfile import ZipFile

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from openpyxl.pivot import cache, fields, record, table

from data_engine import FlowValidationError
from data_engine.planning import present
from data_engine.runtime.commands import closing
from data_engine.runtime.history.export import export
from data_engine.runtime.tick import recover_and_look
from data_engine.testing import run_flow
from tests.support.direct import Direct, crash_at

BATCH = "inbox(run_as='batch').collect('.csv').map(helpers.read_file).step(lambda c: pl.concat(c.current))"


@pytest.fixture
def direct(files):
    return Direct(files)


def workbooks(files):
    return {path.name: pl.read_excel(path)["n"].to_list() for path in files.out.rglob("[!~]*.xlsx")}


def reason(direct):
    [status] = recover_and_look(direct.open()).statuses.values()
    return status.reason


def test_each_recipient_has_their_rows_and_their_workbook_goes_with_them(files, direct):
    files.flow(f"{BATCH}.write_excel('sales.xlsx', by='branch')")
    files.drop("a.csv", n=[1, 2], branch=["North", "../S:"])
    west = files.drop("b.csv", n=[3], branch=["West"])
    direct.sync()
    assert workbooks(files) == {"sales_North.xlsx": [1], "sales_..%2FS%3A.xlsx": [2], "sales_West.xlsx": [3]}

    untouched = (files.root / "out/docs/sales_North.xlsx").stat().st_mtime_ns
    west.unlink()
    direct.sync()
    assert set(workbooks(files)) == {"sales_North.xlsx", "sales_..%2FS%3A.xlsx"}
    assert (files.root / "out/docs/sales_North.xlsx").stat().st_mtime_ns == untouched

    files.flow(f"{BATCH}.step(lambda c: c.current.clear()).write_excel('sales', by='branch')")
    direct.sync()
    assert (workbooks(files), direct.states()) == ({}, {"": "done"})


def test_a_lost_edited_or_renamed_workbook_is_filled_from_the_store(files, direct):
    files.flow("inbox().read().write_excel()")
    source = files.drop("a.csv", 1)
    direct.sync()
    attempt = direct.open().files()["a.csv"].latest.id
    edited = openpyxl.load_workbook(files.root / "out/docs/a.xlsx")
    edited.active["A2"] = 9
    for damage in (edited.save, lambda path: path.write_bytes(b"PK"), lambda path: path.unlink()):
        damage(files.root / "out/docs/a.xlsx")
        direct.sync()
        assert workbooks(files) == {"a.xlsx": [1]}
    files.flow("inbox().read().write_excel('report')")
    direct.sync()
    assert workbooks(files)["report.xlsx"] == [1]
    assert direct.open().files()["a.csv"].latest.id == attempt

    direct.forget()
    files.drop("b.csv", 2)
    source.unlink()
    direct.sync()
    assert workbooks(files) == {"report.xlsx": [2]}
    assert not (files.root / "out/docs/a").exists()


@pytest.mark.parametrize("lost", [".state/store", ".state"])
def test_a_kept_files_workbooks_outlast_the_store_and_the_ledger(files, direct, lost):
    files.flow("inbox(on_delete='keep').read().write_excel(by='n')")
    gone, _ = files.drop("a.csv", 1, 2), files.drop("b.csv", 3)
    direct.sync()
    gone.unlink()
    direct.sync()
    shutil.rmtree(files.workspace.parent / lost)
    direct = Direct(files)
    direct.sync()
    shutil.rmtree(files.root / "out/docs")
    direct.sync()
    assert workbooks(files) == {"a_1.xlsx": [1], "a_2.xlsx": [2], "b_3.xlsx": [3]}


def test_an_open_workbook_waits_with_its_sink_and_the_others_go_on(files, direct, monkeypatch):
    send = "def send(c):\n    open(c.source.root.parent / 'sent', 'a').write('x')"
    files.flow("inbox().read().write_excel(by='branch').sink(send)", send)
    files.drop("a.csv", n=[1, 2], branch=["North", "South"])
    direct.sync()
    (mark := files.root / "out/docs/~$a_North.xlsx").touch()
    files.drop("a.csv", n=[10, 20], branch=["North", "South"])
    direct.sync()
    assert workbooks(files) == {"a_North.xlsx": [1], "a_South.xlsx": [20]}
    assert "a_North.xlsx is open" in reason(direct)
    assert (files.root / "sent").read_text() == "x"

    mark.unlink()
    monkeypatch.setattr(present, "BACKOFF", (0, 0, 0))
    direct.sync()
    assert (workbooks(files)["a_North.xlsx"], direct.states()) == ([10], {"a.csv": "done"})
    assert (files.root / "sent").read_text() == "xx"


def save_template(files):
    (files.workspace / "templates").mkdir(exist_ok=True)
    with xlsxwriter.Workbook(files.workspace / "templates/report.xlsx") as book:
        sheet = book.add_worksheet("Report")
        pl.DataFrame({"n": [0, 0], "branch": "x"}).write_excel(book, sheet, table_name="lines", position="A3")
        pl.DataFrame({"branch": "x", "total": [0]}).write_excel(book, sheet, table_name="sums", position="E3")
        sheet.write("A1", "=SUM(lines[n])+SUM(sums[total])")
        sheet.print_area("A1:F5")


SUMS = ".read(save_as='rows').step(lambda c: c.current.group_by('branch').agg(total=pl.sum('n')))"
TWO_TABLES = f"inbox(){SUMS}.write_excel(sheets={{'sums': 'current', 'Lines': 'rows'}}, template='report.xlsx', by='branch')"


def test_a_templates_sheet_may_have_several_tables(files):
    save_template(files)
    files.flow(TWO_TABLES)
    rows = pl.DataFrame({"n": [1, 2, 3, 4], "branch": ["North", "North", "North", "=1+1"]})
    result = run_flow("docs", files={"a.csv": rows}, data_root=files.workspace)
    assert result.outputs["docs"].select("recipient", "rows").rows() == [("=1+1", 2), ("North", 4)]
    north, other = (
        openpyxl.load_workbook(io.BytesIO(result.mirror[f"a_{name}.xlsx"])).active
        for name in ("North", "=1+1")
    )
    assert [cell.value for cell in north[4]] == [1, "North", None, None, "North", 6]
    assert (north.tables["lines"].ref, north.print_area) == ("A3:B6", "'Report'!$A$1:$F$6")
    assert (other["B4"].data_type, other["A5"].value) == ("s", None)


def test_no_chart_or_pivot_table_keeps_the_rows_that_were_in_the_template(files):
    (path := files.workspace / "templates/report.xlsx").parent.mkdir()
    with xlsxwriter.Workbook(path) as book:
        sheet, chart = book.add_worksheet("Report"), book.add_chart({"type": "bar"})
        pl.DataFrame({"n": [71717, 0], "branch": "South"}).write_excel(book, sheet)
        chart.add_series({"name": "=Report!$B$2", "values": "=Report!$A$2:$A$3"})
        sheet.insert_chart("H1", chart)
        sheet.write_row("E1", ["day", "31 July"])
        sheet.write_column("E4", ["South", 71717])
    book = openpyxl.load_workbook(path)
    pivot = table.TableDefinition("sums", 1, dataCaption="Sum", location=table.Location("E3:E5", 1, 1, 0))
    pivot.pageFields = [table.PageField(fld=2, item=0)]
    items = [table.FieldItem(x=0, n="South Ltd"), table.FieldItem(x=1, h=True), table.FieldItem(t="default")]
    pivot.pivotFields = [table.PivotField(), table.PivotField(items=items)]
    names, day = [fields.Text(v="South"), fields.Text(v="North")], datetime(2017, 7, 31)
    groups = cache.FieldGroup(base=1, groupItems=cache.GroupItems(s=[fields.Text(v="South")]))
    days = cache.SharedItems([fields.DateTimeField(v=day)], minDate=day)
    pivot.cache = cache.CacheDefinition(
        cacheSource=cache.CacheSource(
            "worksheet", worksheetSource=cache.WorksheetSource("A1:B3", sheet="Report")
        ),
        cacheFields=[
            cache.CacheField(cache.SharedItems([fields.Number(v=71717)], maxValue=71717), name="n"),
            cache.CacheField(cache.SharedItems(names), name="branch"),
            cache.CacheField(days, name="day"),
            cache.CacheField(fieldGroup=groups, name="area", databaseField=False),
        ],
    )
    pivot.cache.records = record.RecordList(r=[record.Record([fields.Number(v=71717)])])
    book.active.add_pivot(pivot)
    book.save(path)

    files.flow("inbox().read().write_excel(template='report.xlsx', by='branch')")
    rows = pl.DataFrame({"n": range(5), "branch": ["North"] * 2 + ["West"] * 3})
    mirror = run_flow("docs", files={"a.csv": rows}, data_root=files.workspace).mirror
    with ZipFile(io.BytesIO(mirror["a_North.xlsx"])) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert not [name for name, part in parts.items() if re.search(b"71717|South|2017-07|July", part)]
    own = openpyxl.load_workbook(io.BytesIO(mirror["a_North.xlsx"])).active._pivots[0]
    (hidden,) = (item.x for item in own.pivotFields[1].items if item.h)
    assert own.cache.cacheFields[1].sharedItems._fields[hidden].v == "North"
    made = openpyxl.load_workbook(io.BytesIO(mirror["a_West.xlsx"])).active._pivots[0].cache
    assert (made.refreshOnLoad, made.cacheSource.worksheetSource.ref) == (True, "A1:B4")


@pytest.mark.parametrize(
    ("options", "branches", "said"),
    [
        (
            "by='branch'",
            ["North", "South"],
            'for branch \'South\' cannot be made. Sheet "Sheet1", column "n"',
        ),
        ("by='branch'", ["NORTH", "North"], "both 'NORTH' and 'North'"),
        ("by='branch'", ["North", None], 'no "branch" in row 2'),
        ("by='branch'", ["x" * 300, "y"], "too long for a file"),
        ("by='Branch'", ["North", "South"], 'no column "Branch"'),
        ("template='report.xlsx'", ["North", "South"], "name some of: Report, lines, sums"),
        (
            "template='report.xlsx', sheets={'line': 'current'}",
            ["North", "South"],
            'no table or sheet "line"',
        ),
    ],
)
def test_an_error_says_whose_workbook_and_writes_none(files, direct, options, branches, said):
    save_template(files)
    files.flow(f"inbox().read(columns={{'n': pl.Int64}}).write_excel({options})")
    files.drop("a.csv", n=[1, 10**17 + 1], branch=branches)
    direct.sync()
    assert said in reason(direct)
    assert workbooks(files) == {}


@pytest.mark.parametrize("sheets", ["['Sales']", "{'Sales': 'nothing'}", "{'Sales': pl.DataFrame()}"])
def test_wrong_sheets_fail_when_the_flow_loads(files, sheets):
    files.flow(f"inbox().read().write_excel(sheets={sheets})")
    with pytest.raises(FlowValidationError, match="sheets"):
        files.load()


def test_a_remote_mirror_gets_workbooks_too(files, direct, memory):
    files.flow(f"inbox().mirror(root='{memory.address('out').url}').read().write_excel(by='n')")
    for values in ([1, 2], [2]):
        files.drop("a.csv", *values)
        direct.sync()
        paths = memory.fs.find(memory.address("out").url)
        assert [pl.read_excel(memory.fs.cat_file(path))["n"].item() for path in paths] == values


def test_export_gives_the_workbooks_of_an_earlier_time_and_of_earlier_code(files, direct, tmp_path):
    files.flow("inbox().keep_history('1y').read().write_excel('report', by='n')")
    files.drop("a.csv", 1, 2)
    direct.sync()
    then = datetime.now(UTC)
    files.flow("inbox().keep_history('1y').read().write_parquet()")
    files.drop("a.csv", 3)
    direct.sync()
    manifest = export(direct.open(), tmp_path / "then", then)
    exported = {
        one["path"]: pl.read_excel(tmp_path / "then" / one["path"])["n"].item() for one in manifest["outputs"]
    }
    assert exported == {"outputs/a/report_1.xlsx": 1, "outputs/a/report_2.xlsx": 2}


def test_a_closed_periods_workbook_waits_for_approval(files, direct):
    files.flow("inbox(pattern='{month:%Y-%m}.csv').read().write_excel()")
    files.drop("2026-01.csv", 1)
    direct.sync()
    list(closing.close(direct.open(), "2026-01", by="me", note=""))
    files.drop("2026-01.csv", 2)
    direct.sync()
    assert (workbooks(files), direct.states()) == ({"2026-01.xlsx": [1]}, {"2026-01.csv": "held"})
    list(closing.approve(direct.open(), ["2026-01.csv"], by="me", note=""))
    assert workbooks(files) == {"2026-01.xlsx": [2]}


@pytest.mark.slow
def test_a_crash_at_any_point_leaves_no_wrong_workbook(files, direct, no_backoff):
    files.flow("inbox().read().write_table('db.duckdb', 't').write_excel(by='n')")
    files.drop("a.csv", 0, 100)
    direct.sync()
    for step in itertools.count(1):
        files.drop("a.csv", step, 100)
        with crash_at(step) as crashed:
            direct.sync()
        direct.sync()
        assert set(files.outputs()) == {f"a_{step}.xlsx", "a_100.xlsx"}
        if not crashed:
            break
    (files.inbox / "a.csv").rename(files.inbox / "b.csv")
    direct.sync()
    assert workbooks(files) == {f"b_{step}.xlsx": [step], "b_100.xlsx": [100]}
    assert files.load().preview()["n"].to_list() == [step, 100]
