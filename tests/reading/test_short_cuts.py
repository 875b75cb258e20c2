"""A quick way through a file gives the same frame, notes and error as the full way."""

import random

import polars as pl
import pytest

from data_engine.reading import ReadError, pipeline, read_source, tidy

COLUMNS = {
    "id": (pl.Int64, lambda rng, n: n + 1),
    "year": (pl.Int64, lambda rng, n: rng.randint(2020, 2026)),
    "units": (pl.Int32, lambda rng, n: rng.randint(-2, 9)),
    "amount": (pl.Float64, lambda rng, n: rng.randint(1, 9999) / 100),
    "price": (pl.Decimal(9, 2), lambda rng, n: f"{rng.randint(1, 999) / 100:.2f}"),
    "day": (pl.Date, lambda rng, n: f"2026-03-{rng.randint(1, 9):02}"),
    "paid": (pl.Boolean, lambda rng, n: rng.choice(["true", "false"])),
    "code": (pl.String, lambda rng, n: f"C{n}"),
    "town": (pl.String, lambda rng, n: rng.choice(["Hull", "York", "Łódź", "St Ives"])),
}
ODD_CELLS = [
    *(
        "",
        " ",
        "\u00a0",
        "-",
        "n/a",
        "#N/A",
        "007",
        "+5",
        "-0",
        "1.234",
        "1,5",
        "1e3",
        "1.50",
        "9" * 17,
        " 4",
    ),
    *("2026-02-30", "03/04/2026", "3 May 2026", "TRUE", "EUR 5", '"a"', '="7"', "a;b", "a\rb", "a\0", "2024"),
    *("Total", "Итого", "Average", "Max", "Record count", "T", "town", "day", "Note:", "sep=;", "\ufeffa"),
]


def random_file(rng):
    """A regular table, often with one thing wrong with it, and options that may or may not suit it."""
    names = rng.sample(list(COLUMNS), rng.randint(2, 7))
    body = [[COLUMNS[name][1](rng, n) for name in names] for n in range(rng.choice([1, 2, 4, 9, 40]))]
    sums = [sum(cells) if type(cells[0]) in (int, float) else cells[-1] for cells in zip(*body, strict=True)]
    rows = [list(names), *body]
    extras = [sums, list(names), [], ["Title"], [len(body)] * len(names), [*body[0], 1]]
    labelled = ["All" if name == "code" else cell for name, cell in zip(names, sums, strict=True)]
    if "code" in names and rng.random() < 0.3:
        rows.append([round(cell, 2) if type(cell) is float else cell for cell in labelled])
    elif rng.random() < 0.4:
        rows.insert(rng.choice([0, 1, len(rows) // 2, len(rows), len(rows)]), rng.choice(extras))
    for _ in range(rng.choice([0, 0, 1, 2])):
        if row := rng.choice([rows[0], rows[1], rng.choice(rows), rows[-1], rows[-1]]):
            row[rng.choice([0, rng.randrange(len(row))])] = rng.choice(ODD_CELLS)
    separator, end = rng.choice(",,,;\t|"), rng.choice(["\n", "\r\n"])
    text = end.join(separator.join(map(str, row)) for row in rows) + rng.choice([end, end, ""])
    columns = {name: rng.choice([COLUMNS[name][0]] * 5 + [pl.String, pl.Int64]) for name in names[1:]}
    exact = {name.upper(): COLUMNS[name][0] for name in names if name not in ("units", "price")}
    choices = [
        {},
        {"columns": exact},
        {"columns": exact, "aliases": {name: [rng.choice([name, "town"])] for name in exact}},
        {"columns": columns},
        {"columns": columns, "max_rejects": "50%", "origin": True},
        {"columns": columns, "range": f"A1:{'ABCDEFGH'[len(names) - rng.choice([1, 1, 2, 0])]}"},
        {"columns": {**columns, "x": pl.Int64}, "optional": rng.choice([["x"], []]), "other_columns": "drop"},
        rng.choice([{"header_row": 1}, {"separator": ","}, {"locale": "de_DE"}, {"totals": "last"}]),
    ]
    return text.encode(rng.choice(["utf-8", "utf-8-sig"])), rng.choice(choices)


def result(path, options):
    try:
        reading = read_source(path, None, options, None)
    except ReadError as error:
        return str(error), error.rejects.rows()
    frames = reading.frame, reading.rejects, reading.origin()
    return [(frame.schema, frame.rows()) for frame in frames], reading.notes, reading.headers


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(300, 900), marks=pytest.mark.slow)])
def test_short_cuts_change_nothing(raw, monkeypatch, seeds):
    monkeypatch.setattr("data_engine.reading.file.add_advice", lambda *_: None)
    taken = 0
    for seed in seeds:
        content, options = random_file(random.Random(seed))
        path = raw(content)
        with monkeypatch.context() as patch:
            tables = []
            patch.setattr(pipeline, "tidy_table", recording(tidy.tidy_table, tables))
            quick = result(path, options)
            taken += tables != [None]
            patch.setattr(tidy, "LARGEST", 0)
            patch.setattr("data_engine.reading.formats.delimited._WORTH_POLARS", 0)
            patch.setattr("data_engine.reading.values.plain._SHORT", 0)
            assert quick == result(path, options), (seed, content, options)
    assert len(seeds) / 10 < taken < len(seeds) * 0.9


def recording(function, results):
    def call(*arguments):
        results.append(function(*arguments))
        return results[-1]

    return call


@pytest.mark.parametrize("dtype", [None, pl.Float64, pl.Decimal(9, 2)])
@pytest.mark.parametrize(
    ("cells", "numbers"),
    [("1,5 -2,25 3", [1.5, -2.25, 3]), ("1,5 1.250", [1.5, 1250]), ("7 2.000", [7, 2000])],
)
def test_a_declared_comma_is_the_only_decimal_mark(raw, cells, numbers, dtype):
    path = raw("item;n\n" + "".join(f"a;{cell}\n" for cell in cells.split()))
    options = {"decimal_comma": True, "columns": dtype and {"n": dtype}}
    assert read_source(path, None, options, None).frame["n"].to_list() == numbers
