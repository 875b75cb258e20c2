"""Random tables in random report layouts: the result is the table, or an error whose option then gives it."""

import random
import re
from dataclasses import dataclass, field
from datetime import date, timedelta

import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file
from tests.reading.writers import write_book, write_csv

WORDS = ["bolt", "nut", "pin", "Total Energies", "hex key", "Müller, A.", "washer", "Summit", "peg", "clip"]
KINDS = {
    "count": lambda rng: rng.randint(1, 9),
    "units": lambda rng: rng.randint(1, 900),
    "value": lambda rng: rng.randint(-5_000, 90_000) / 100,
    "day": lambda rng: date(2026, 1, 1) + timedelta(rng.randrange(300)),
    "state": lambda rng: rng.choice(["open", "shut", "on hold"]),
    "remark": lambda rng: rng.choice([None, None, "late", "see the letter"]),
    "fee": lambda rng: rng.choice([None, rng.randint(1, 50)]),
}
TITLES = [
    [["Stock report"]],
    [["Stock report for March"], []],
    [["Stock"], ["Branch:", "North"], ["Printed:", date(2026, 4, 1)], []],
    [[], [], ["Branch", "North"], []],
]
FOOTERS = [
    [[], ["Counted on Monday by the night shift"]],
    [["* Figures are provisional"]],
    [[], ["Notes"], ["Prices include tax where it is due."]],
    [[], ["Printed:", date(2026, 4, 1)]],
    [[], ["depot", "staff"], ["East", 4], ["West", 7]],
    [[], [], ["Staffing"], ["depot", "manager", "staff"], ["East", "Ann", 4], ["West", "Bob", 7]],
]
LABELS = [
    ("{} Total", "Grand Total"),
    ("Subtotal {}", "Total"),
    ("{} celkem", "Celkem"),
    ("Razem {}", "Ogółem"),
]


@dataclass
class Report:
    names: list
    data: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    merges: list = field(default_factory=list)
    answers: dict = field(default_factory=dict)
    """What the person who has the file open would pass, if an error named the option."""


def total(label, summed, rows):
    figures = [round(sum(row[at] or 0 for row in rows), 2) for at in range(-len(summed), 0)]
    return [label, *[None] * (len(rows[0]) - len(summed) - 1), *figures]


def make_report(rng, *, can_merge):
    summed = [rng.choice(["units", "value"]), *rng.sample(["count", "fee"], rng.randint(0, 2))]
    others = rng.sample(["day", "state", "remark"], rng.randint(0, 3))
    has_groups, kinds = rng.random() < 0.5, others + summed
    names = [*["group"] * has_groups, "item", *kinds]
    report = Report(names, rows=list(rng.choice([[], [], *TITLES])))
    rows, header = report.rows, rng.choice(["one row"] * 4 + ["two rows", "units", "none"])
    report.answers["header_row"] = len(rows) + 1
    if header == "none":
        rows.clear()
        report.answers = {"names": names}
    elif header == "two rows" and len(summed) > 1:
        left = len(names) - len(summed)
        report.answers["header_row"] = (len(rows) + 1, len(rows) + 2)
        report.merges.append((len(rows), left, len(rows), len(names) - 1, "Sales"))
        rows += [[*names[:left], "Sales"], [*[None] * left, *summed]]
        report.names = [*names[:left], *(f"Sales {name}" for name in summed)]
    else:
        rows.append(names)
        if header == "units":
            rows.append([*[None] * (len(names) - len(summed)), *rng.choices(["pcs", "EUR"], k=len(summed))])
            report.answers["drop_extras"] = True
    subtotal, grand = rng.choice(LABELS)
    has_subtotals, has_total = has_groups and rng.random() < 0.6, rng.random() < 0.5
    is_merged, is_spaced = has_groups and can_merge and rng.random() < 0.4, rng.random() < 0.2
    for group in ["East", "West", "North", "South"][: rng.randint(2, 4) if has_groups else 1]:
        size = rng.randint(2, 5) if has_groups else rng.randint(3, 12)
        block = [
            [*[group] * has_groups, rng.choice(WORDS), *(KINDS[k](rng) for k in kinds)] for _ in range(size)
        ]
        report.data += block
        if is_merged:
            report.merges.append((len(rows), 0, len(rows) + size - 1, 0, group))
        rows += [[None, *row[1:]] if is_merged else row for row in block]
        if has_subtotals:
            rows.append(total(subtotal.format(group), summed, block))
        rows += [[]] * is_spaced
    if has_total:
        rows.append(total(grand, summed, report.data))
    report.answers["drop_total"] = has_total or has_subtotals
    if footer := rng.choice([[]] * 4 + FOOTERS):
        rows += footer
        report.answers["drop_extras"] = True
    report.answers.setdefault("drop_extras", False)
    return report


def save(report, rng, folder, suffix):
    margin = rng.choice([0, 0, 1]) if "names" not in report.answers else 0
    rows = [[None] * margin + list(row) for row in report.rows]
    if suffix == "csv":
        width = max(map(len, rows))
        rows = [row + [None] * (width - len(row)) for row in rows]
        return write_csv(folder / "report.csv", rows, delimiter=rng.choice(",;\t"))

    def merge(_, sheet):
        for top, left, bottom, right, text in report.merges:
            sheet.merge_range(top, left + margin, bottom, right + margin, text)

    cover = rng.choice(
        [None, None, [["Exported on Monday"]], [["Stock"], [], ["Branch", "North"], ["Year", 2026]]]
    )
    report.answers["sheet"] = "Stock"
    return write_book(folder / "report.xlsx", ({"Cover": cover} if cover else {}) | {"Stock": rows}, merge)


def follow_the_advice(path, answers):
    options = {}
    while True:
        try:
            return read_file(path, **options)
        except DataError as error:
            named = [name for name in re.findall(r"\b(\w+)=", str(error)) if name in answers.keys() - options]
            assert named, f"With {options}: {error}"
            options |= {name: answers[name] for name in named}


def check(seed, folder):
    rng = random.Random(seed)
    suffix = rng.choice(["xlsx", "csv"])
    report = make_report(rng, can_merge=suffix == "xlsx")
    frame = follow_the_advice(save(report, rng, folder, suffix), report.answers)
    assert (frame.columns, frame.rows()) == (report.names, list(map(tuple, report.data))), f"seed {seed}"


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 660), marks=pytest.mark.slow)], ids=str)
def test_a_report_gives_its_table_or_names_the_option_that_does(seeds, tmp_path):
    for seed in seeds:
        check(seed, tmp_path)
