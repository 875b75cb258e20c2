"""Write the example files again: `python example_data/make.py`. All names and figures are made up."""

import random
import shutil
from collections import Counter
from datetime import date, datetime, timedelta
from pathlib import Path

import xlsxwriter

HERE = Path(__file__).parent
WORKFLOWS = ["Appeals", "Enrollment", "Intake", "Payments"]
MONTHS = {"january": 1, "february": 2, "march": 3}
PRODUCTS = {
    "0101": ("Furniture", 89.5),
    "0102": ("Furniture", 240.0),
    "0205": ("Lighting", 24.0),
    "0206": ("Lighting", 61.25),
    "0310": ("Stationery", 1.25),
    "0311": ("Stationery", 7.5),
}
EXTRACTS = {
    "2026-03-02": ["T001,-120.00,booked", "T002,2400.00,pending"],
    "2026-03-09": ["T002,2385.50,booked", "T003,-64.90,pending"],
}
NEW_PROJECTS = HERE.parent / "data_engine_dagster/starter/month_end/data"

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


def sales_report(branch: str, month: date, units: dict[str, int | str], note: str = "") -> None:
    """As a branch lays it out: a title, a cell of its own, a header of two rows and a total."""
    path = HERE / f"Input/sales/Sales_{branch}_{month:%Y-%m}{note}.xlsx"
    path.parent.mkdir(parents=True, exist_ok=True)
    amounts = {code: count * PRODUCTS[code][1] for code, count in units.items() if isinstance(count, int)}
    with xlsxwriter.Workbook(path) as book:
        book.set_properties({"created": datetime(2025, 3, 1)})
        sheet, bold = book.add_worksheet("Sales"), book.add_format({"bold": True})
        sheet.set_column(0, 2, 14)
        sheet.write("A1", f"{branch} branch: sales for {month:%B %Y}", bold)
        sheet.write_row("A2", ["Currency", "EUR"])
        sheet.merge_range("A5:A6", "Product", bold)
        sheet.merge_range("B5:C5", "Sales", book.add_format({"bold": True, "align": "center"}))
        sheet.write_row("B6", ["Units", "Amount"], bold)
        for row, (code, count) in enumerate(units.items(), 6):
            sheet.write_row(row, 0, [code, count, amounts.get(code)])
        sheet.write_row(6 + len(units), 0, ["Total", None, sum(amounts.values())], bold)


def month_end(rng: random.Random) -> None:
    """In February, North corrects a figure, South has one still to come, and West sends nothing."""

    def units() -> dict[str, int | str]:
        return {code: rng.randint(5, 60) for code in PRODUCTS}

    january, february, north = date(2025, 1, 1), date(2025, 2, 1), units()
    for branch in ("North", "South", "West"):
        sales_report(branch, january, units())
    sales_report("North", february, north | {"0102": 140})
    sales_report("North", february, north | {"0102": 14}, "_resend")
    sales_report("South", february, units() | {"0206": "tbc"})
    lookup = "product,category\n" + "".join(
        f"{code},{category}\n" for code, (category, _) in PRODUCTS.items()
    )
    (HERE / "Settings/products.csv").write_bytes(lookup.encode())

    shutil.copytree(HERE / "Input/sales", NEW_PROJECTS / "sales", dirs_exist_ok=True)
    shutil.copy(HERE / "Settings/products.csv", NEW_PROJECTS)


def budget_form() -> None:
    (HERE / "Input/budgets").mkdir(exist_ok=True)
    with xlsxwriter.Workbook(HERE / "Input/budgets/CC7.xlsx") as book:
        book.set_properties({"created": datetime(2026, 4, 1)})
        sheet, header = book.add_worksheet("Form"), ["Account", "Amount"]
        sheet.set_column(0, 1, 14)
        for number, row in enumerate([["Budget form"], ["Cost centre:", "CC7"], ["Approved by", "Ann Lee"]]):
            sheet.write_row(number, 0, row)
        book.define_name("Approver", "=Form!$B$3")
        budget = [["Travel", 1100], ["Rent", 4700], ["Legal", 2600]]
        sheet.add_table(
            "A5:B8", {"name": "Budget", "data": budget, "columns": [{"header": n} for n in header]}
        )
        prior: Rows = [["Prior year"], [*header], ["Travel", 950], ["Rent", 4500], ["Total", 5450], []]
        for number, cells in enumerate([*prior, ["Notes:", "Rent rose in May"]], 10):
            sheet.write_row(number, 0, cells)


def main() -> None:
    month_end(random.Random(2025))
    budget_form()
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
    (HERE / "Input/bank").mkdir(exist_ok=True)
    for day, lines in EXTRACTS.items():
        text = "\n".join(["reference,amount,status", *lines, ""])
        (HERE / f"Input/bank/extract_{day}.csv").write_bytes(text.encode())
    (HERE / "Input/words.csv").write_bytes(b"word_id,text\n1,hello\n2,world\n3,folder\n")


if __name__ == "__main__":
    main()
