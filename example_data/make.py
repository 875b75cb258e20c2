"""Write the example files again: `python example_data/make.py`. All names and figures are made up."""

import random
from collections import Counter
from datetime import date, datetime, timedelta
from pathlib import Path

import xlsxwriter

HERE = Path(__file__).parent
WORKFLOWS = ["Appeals", "Enrollment", "Intake", "Payments"]
MONTHS = {"january": 1, "february": 2, "march": 3}

Rows = list[list[object]]


def save(name: str, **sheets: Rows) -> None:
    path = HERE / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        book.set_properties({"created": datetime(2026, 4, 1)})  # the same bytes each time
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            sheet.set_column(0, 9, 14)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)


def documents(rng: random.Random, month: int) -> dict[str, Rows]:
    steps = ["RECEIVED", "IN REVIEW", "COMPLETED", "COMPLETED"]
    rows: Rows = []
    for number in range(1, 25):
        step, amount = rng.choice(steps), round(rng.uniform(20, 900), 2)
        status = "CLOSED" if step == "COMPLETED" else "OPEN"
        rows.append(
            [
                f"D-{month}{number:03}",
                rng.choice(WORKFLOWS),
                step,
                status,
                amount,
                round(amount * 0.2, 2),
                date(2026, month, number),
            ]
        )
    counts = Counter(str(row[2]) for row in rows)
    return {
        "Docs": [["document", "workflow", "Step TO", "status", "amount", "tax", "received_date"], *rows],
        "Summary": [["step", "documents"], *([step, count] for step, count in sorted(counts.items()))],
    }


def invoices(rng: random.Random, month: int) -> Rows:
    rows: Rows = [["invoice", "status", "amount", "tax", "received_date", "sla_days", "paid_date"]]
    for number in range(1, 16):
        amount, received = round(rng.uniform(40, 1200), 2), date(2026, month, rng.randint(1, 28))
        paid = received + timedelta(days=rng.randint(2, 30)) if number % 3 else None
        rows.append(
            [
                f"INV-{month}{number:03}",
                "CLOSED" if paid else "OPEN",
                amount,
                round(amount * 0.2, 2),
                received,
                rng.choice([5, 10, 20]),
                paid,
            ]
        )
    return rows


def claims(rng: random.Random, first_id: int, count: int, branch: str) -> Rows:
    rows: Rows = [["claim_id", "branch_code", "workflow", "status", "amount", "received_date"]]
    for number in range(first_id, first_id + count):
        received = date(2026, 1, 1) + timedelta(days=rng.randrange(90))
        rows.append(
            [
                number,
                branch,
                rng.choice(WORKFLOWS),
                rng.choice(["OPEN", "CLOSED"]),
                round(rng.uniform(50, 4000), 2),
                received,
            ]
        )
    return rows


def main() -> None:
    rng = random.Random(2026)
    for name, month in MONTHS.items():
        save(f"Input/docs_flat/docs_{name}.xlsx", **documents(rng, month))
    for name in ("january", "february"):
        save(f"Input/invoices/invoices_{name}.xlsx", Invoices=invoices(rng, MONTHS[name]))
    save("Input/claims/north.xlsx", Claims=claims(rng, 10_000, 40, "10310"))
    save("Input/claims/south.xlsx", Claims=claims(rng, 20_000, 30, "20450"))

    # As people make them: a title, codes that start with zeros, and one text id after 1,200 numbers.
    untidy = claims(rng, 30_000, 1_201, "00042")
    untidy[-1][0] = "A31200"
    save("Input/claims/west_untidy.xlsx", Claims=[["West branch: claims, first quarter"], [], *untidy])

    save(
        "Settings/single_watch.xlsx",
        Settings=[["setting", "value"], ["currency", "EUR"], ["region", "North"]],
    )
    (HERE / "Input/words.csv").write_bytes(b"word_id,text\n1,hello\n2,world\n3,folder\n")


if __name__ == "__main__":
    main()
