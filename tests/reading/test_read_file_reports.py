"""Random tables in random report layouts: the result is the table, or an error whose advice gives it."""

import random
from dataclasses import dataclass, field
from datetime import date, timedelta

import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file
from tests.reading.writers import advice_in, write_book, write_csv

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
SIDE = [["rate", "per cent"], ["low", 5], [], ["high", 19]]
FOOTERS = [
    [[], ["Footnotes:"], [1, "Counted in spring"], ["Publisher", "The statistics team"]],
    [["Prepared by:", "Ann"]],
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
    area: tuple = ()
    """The first and last row, and the width."""
    range: str = ""
    header_row: tuple | None = None
    has_totals: bool = False
    others: list = field(default_factory=list)
    """The rows of the other tables on the sheet."""


def total(label, summed, rows):
    figures = [round(sum(row[at] or 0 for row in rows), 2) for at in range(-len(summed), 0)]
    return [label, *[None] * (len(rows[0]) - len(summed) - 1), *figures]


def make_report(rng, *, can_merge):
    summed = [rng.choice(["units", "value"]), *rng.sample(["count", "fee"], rng.randint(0, 2))]
    others = rng.sample(["day", "state", "remark"], rng.randint(0, 3))
    has_groups, kinds = rng.random() < 0.5, others + summed
    names = [*["group"] * has_groups, "item", *kinds]
    report = Report(names, rows=list(rng.choice([[], [], *TITLES])))
    rows, top, left = report.rows, len(report.rows), len(names) - len(summed)
    if rng.random() < 0.3 and len(summed) > 1:
        report.header_row = (top + 1, top + 2)
        report.merges.append((top, left, top, len(names) - 1, "Sales"))
        rows += [[*names[:left], "Sales"], [*[None] * left, *summed]]
        report.names = [*names[:left], *(f"Sales {name}" for name in summed)]
    else:
        rows.append(names)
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
    width = len(names)
    if not report.header_row and left > 1 and rng.random() < 0.2:
        rows[top:] = [[*row[:left], None, *row[left:]] for row in rows[top:]]
        width += 1
    report.has_totals = has_total or has_subtotals
    report.area = (top + 1, len(rows), width)
    if len(rows) - top > 4 and rng.random() < 0.25:
        for index, cells in enumerate(SIDE, top + rng.choice([0, 0, 1])):
            rows[index] = [*rows[index], *[None] * (width + 1 - len(rows[index])), *cells]
        report.others.append([("low", 5), ("high", 19)])
    rows += (footer := rng.choice([[]] * 4 + FOOTERS))
    if footer and footer[-1][0] == "West":
        report.others.append(list(map(tuple, footer[-2:])))
    return report


def save(report, rng, folder, suffix):
    margin, (top, bottom, width) = rng.choice([0, 0, 1]), report.area
    report.range = f"{chr(65 + margin)}{top}:{chr(64 + margin + width)}{bottom}"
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

    return write_book(folder / "report.xlsx", ({"Cover": cover} if cover else {}) | {"Stock": rows}, merge)


def check(seed, folder):
    rng = random.Random(seed)
    suffix = rng.choice(["xlsx", "csv"])
    report = make_report(rng, can_merge=suffix == "xlsx")
    path, data = save(report, rng, folder, suffix), list(map(tuple, report.data))
    exact = {"sheet": "Stock", "range": report.range, "header_row": report.header_row}
    frame = read_file(path, **exact, drop_total=report.has_totals)
    assert (frame.columns, frame.rows()) == (report.names, data), f"seed {seed}, with range"
    try:
        frame = read_file(path)
    except DataError as error:
        message = f"seed {seed}: {error}"
    else:
        assert (frame.columns, frame.rows()) == (report.names, data), f"seed {seed}"
        return None
    tables = []
    for options, height in advice_in(message):
        tables.append(rows := read_file(path, **options).rows())
        assert len(rows) == height, message
        # A doubtful row or sheet is offered as data too, since only the reader of the message can know.
        is_offered_as_data = False in options.values() or options.get("sheet") == "Cover"
        is_one_side = "more of the table, or a second table" in message and tables[0] == data
        assert rows in (data, *report.others) or is_offered_as_data or is_one_side, f"{options} in {message}"
    assert data in tables or "Say where the table is with range=" in message, message
    return data in tables


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 1000), marks=pytest.mark.slow)], ids=str)
def test_a_report_gives_its_table_or_advice_that_does(seeds, tmp_path):
    unadvised = [seed for seed in seeds if check(seed, tmp_path) is False]
    assert len(unadvised) <= len(seeds) / 20
