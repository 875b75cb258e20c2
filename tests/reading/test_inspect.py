"""`data-engine inspect` on folders of files as different senders make them."""

import random
import tomllib
from datetime import date

import pytest

from tests.reading.writers import advice_in, grid, lock, write_book, write_csv

NAMES = ["Ann Lee", "Zoë Marsh", "Bob Ray", "Renée Dubois", "Jürgen Roth", "Cy Young", "Inés Peña"]
MONTHS = {"de": ["Januar", "Februar", "März"], "fr": ["janvier", "février", "mars"]}
ENGLISH = ["Policy", "Holder", "Start date", "Premium", "Product"]


def continental(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


# For each sender: its headers, in the order of ENGLISH, and how it differs from a plain CSV file.
SENDERS = {
    "alder": (ENGLISH, {}),
    "birch": (["POLICY", "holder", "StartDate", "premium", "product"], {"book": True, "total": "Total"}),
    "cedar": (
        ["Policy Ref", "Insured", "Inception", "Gross premium", "Line"],
        {"order": [3, 0, 4, 2, 1], "day": "{:%m/%d/%Y}".format},
    ),
    "dorn": (
        ["Police", "Kunde", "Beginn", "Prämie", "Sparte"],
        {"delimiter": ";", "encoding": "cp1252", "amount": continental, "day": "{:%d.%m.%Y}".format},
    ),
    "erable": (
        ["N° police", "Assuré", "Date d'effet", "Prime", "Produit"],
        {
            "delimiter": ";",
            "amount": continental,
            "day": lambda d: f"{d.day} {MONTHS['fr'][d.month - 1]} {d.year}",
        },
    ),
    "fichte": (
        ["Vertrag", "Name", "Datum", "Beitrag", "Produkt"],
        {"book": True, "total": "Razem", "day": lambda d: f"{d.day}. {MONTHS['de'][d.month - 1]} {d.year}"},
    ),
    "gorse": (ENGLISH, {"book": True, "cover": True, "title": True, "order": [1, 0, 2, 4, 3]}),
    "hazel": (
        ["Contract", "Client", "From", "Amount", "Cover"],
        {"delimiter": "\t", "encoding": "utf-16", "amount": "EUR {:.2f}".format},
    ),
    "ivy": (ENGLISH, {"book": True, "password": "ivy's own"}),
    "juniper": (
        ENGLISH,
        {
            "day": "{:%d/%m/%Y}".format,
            "march": (
                ["Policy no", "Holder name", "Starts", "Premium due", "Product"],
                {"book": True, "title": True},
            ),
        },
    ),
    "kiefer": (
        ["Póliza", "Tomador", "Fecha", "Prima", "Ramo"],
        {"delimiter": "|", "day": "{:%Y%m%d}".format, "footer": True},
    ),
    "larch": (
        ["Policy #", "Customer", "Effective", "Premium (GBP)", "Product"],
        {"book": True, "side": True, "title": True},
    ),
}


def policies(rng, sender, month):
    # In February no date shows whether the day or the month comes first.
    days = range(1, 13 if month == 2 else 29)
    return [
        (
            f"{sender[0].upper()}P-{month}{n:03}",
            rng.choice(NAMES),
            date(2026, month, rng.choice(days)),
            rng.randint(5_000, 400_000) / 100,
            rng.choice(["Home", "Motor", "Travel"]),
        )
        for n in range(rng.randint(8, 14))
    ]


def send(folder, name, header, data, how):
    rows = [
        [ref, who, how.get("day", lambda d: d)(day), how.get("amount", float)(amount), product]
        for ref, who, day, amount, product in data
    ]
    if "total" in how:
        rows.append([how["total"], None, None, round(sum(row[3] for row in data), 2), None])
    rows = [[row[at] for at in how.get("order", range(5))] for row in [header, *rows]]
    for row, cells in zip(rows, grid("Band,Rate / low,5 / high,19") if "side" in how else (), strict=False):
        row += [None, *cells]
    rows = (
        [["Monthly bordereau"], []] * ("title" in how)
        + rows
        + [[], ["Fuente: sistema de pólizas central"]] * ("footer" in how)
    )
    if "book" not in how:
        return write_csv(
            folder / f"{name}.csv", rows, how.get("encoding", "utf-8"), delimiter=how.get("delimiter", ",")
        )
    cover = {"About": grid("Sender,Gorse / Contact,Ann")} if "cover" in how else {}
    path = write_book(folder / f"{name}.xlsx", cover | {"Risks": rows})
    return lock(path, how["password"]) if "password" in how else path


def load(site, flow, columns):
    site.load(flow).run_once()
    names = ", ".join(f'"{name}"' for name in columns)
    return sorted(site.sql(f"SELECT {names} FROM {flow}", f"{flow}.duckdb"))


@pytest.fixture
def inbox(site):
    site.inbox.mkdir(exist_ok=True)
    (site.workspace / "flow_modules").mkdir(parents=True, exist_ok=True)
    return site.inbox


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_twelve_senders_become_one_table_with_no_python_written(site, inbox, monkeypatch, seed):
    rng, expected = random.Random(seed), []
    for sender, (header, how) in SENDERS.items():
        for month in (1, 2, 3)[: 1 if "password" in how else 3]:
            own = how["march"] if month == 3 and "march" in how else (header, how)
            send(inbox, f"{sender}_2026-{month:02}", own[0], data := policies(rng, sender, month), own[1])
            expected += data
    result = site.command("inspect", str(inbox), "--write", "risks")
    assert 'pattern="{sender}_{month:%Y-%m}*"' in result.output
    assert '"${IVY_PASSWORD}"  # CHECK' in (site.workspace / "config/risks.toml").read_text("utf-8")
    monkeypatch.setenv("IVY_PASSWORD", "ivy's own")
    assert load(site, "risks", ENGLISH) == sorted(expected)


@pytest.mark.slow
def test_one_publishers_files_need_no_edit_and_later_ones_load_too(site, inbox):
    rng, expected = random.Random(1), []
    headers = [
        ENGLISH,
        ["Policy", "Holder Name", "Start_Date", "Premium (£)", "Product"],
        ["Policy No", "Holder", "Date", "Net Premium", "Product type"],
    ]
    for n in range(13):
        if n == 12:
            assert site.command("inspect", str(inbox), "--write", "spend").exit_code == 0
        how = {
            "day": "{:%d/%m/%Y}".format,
            "encoding": ("utf-8", "cp1252")[n % 2],
            "amount": "£{:,.2f}".format,
        }
        how |= {"total": (None, "Total", "Cyfanswm")[n % 3]} if n % 4 == 1 else {}
        name = rng.choice(["spend {}", "Payments-{}-final", "{}_over500"]).format(f"{2014 + n}")
        send(inbox, name, headers[n // 4 % 3], data := policies(rng, "x", n % 3 + 1), how)
        expected += data
    columns = tomllib.loads((site.workspace / "config/spend.toml").read_text("utf-8"))["columns"]
    assert load(site, "spend", columns) == sorted(expected)


def test_inspect_shows_each_table_of_a_file_and_the_options_that_read_it(site, xlsx):
    path = xlsx(grid("Budget / item,n / a,1 / b,5 / c,9 / / Staff / depot,heads / East,4"))
    output = site.command("inspect", str(path)).output
    assert 'March.xlsx: 3 rows of "item", "n"' in output
    assert 'Options: range="A2:B", until="Staff"' in output
    assert advice_in(output.replace("    It has another table: ", "")) == [({"range": "A8:B"}, 1)]


def test_a_date_that_no_file_settles_is_marked(site, inbox):
    write_csv(inbox / "a.csv", [["id", "day"], ["a", "03/04/2026"]])
    site.command("inspect", str(inbox), "--write", "days")
    assert '"%d/%m/%Y"  # CHECK' in (site.workspace / "config/days.toml").read_text("utf-8")


def test_the_senders_text_stays_text_in_what_is_written(site):
    (folder := site.root / 'it\'s "here" {x}').mkdir()
    (site.workspace / "flow_modules").mkdir(parents=True, exist_ok=True)
    header = ['a" = 1 #', "b\\n'''[[layout]]", "${HOME}"]
    write_csv(folder / "x {1}.csv", [header, ["p", 1, "q"]])
    (folder / "bad\nname = 1.csv").write_bytes(b"")
    assert site.command("inspect", str(folder), "--write", "odd").exit_code == 0
    assert site.load("odd").preview(file="x {1}.csv").columns == header


@pytest.mark.parametrize("name", ["taken", "../x", "no such"])
def test_write_overwrites_nothing_and_takes_only_a_name(site, inbox, name):
    write_csv(inbox / "a.csv", [["id", "n"], ["a", 1]])
    config = site.write("config/taken.toml", "mine = 1")
    assert site.command("inspect", str(inbox), "--write", name).exit_code == 2
    assert (config.read_text(), list((site.workspace / "flow_modules").glob("*.py"))) == ("mine = 1", [])


def test_columns_with_no_name_or_value_in_common_are_matched_by_their_size(site, inbox):
    rng, headers = (
        random.Random(1),
        {"a": ["Start", "End", "Gross", "Fee"], "b": ["Lohn", "Bis", "Summe", "Von"]},
    )
    for sender, order in (("a", [0, 1, 2, 3]), ("b", [3, 1, 2, 0])):
        rows = [
            [date(2026, 1, n), date(2027, 1, n), rng.uniform(500, 900), rng.uniform(5, 9)]
            for n in range(1, 9)
        ]
        write_book(
            inbox / f"{sender}.xlsx",
            {"Docs": [headers[sender], *([row[at] for at in order] for row in rows)]},
        )
    output = site.command("inspect", str(inbox)).output
    assert 'aliases={"Start": ["Von"], "End": ["Bis"], "Gross": ["Summe"], "Fee": ["Lohn"]}' in output


def test_one_senders_locked_files_share_a_layout(site, inbox):
    for month in (1, 2):
        for sender, how in (("alder", {}), ("ivy", {"book": True, "password": "ivy's own"})):
            send(inbox, f"{sender}_2026-0{month}", ENGLISH, policies(random.Random(0), sender, month), how)
    site.command("inspect", str(inbox), "--write", "risks")
    layouts = tomllib.loads((site.workspace / "config/risks.toml").read_text("utf-8"))["layout"]
    assert sum("password" in one for one in layouts) == 1
