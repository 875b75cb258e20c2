"""`replace_by`: overlapping extracts whose rows have no id."""

import random
from datetime import date

import pytest

from data_engine import Flow, FlowValidationError
from tests.support.direct import Direct

FLOW = "inbox(pattern='extract_{number:d}.csv').read().write_table('db.duckdb', 'docs', replace_by=('account', 'booked'))"


def extract(files, number, *lines):
    accounts, days, amounts = zip(*lines, strict=True)
    booked = [day and date(2026, 3, day) for day in days]
    return files.drop(f"extract_{number}.csv", account=accounts, booked=booked, n=amounts)


def amounts(files):
    in_table = [n for (n,) in files.sql("SELECT n FROM docs ORDER BY n")]
    assert sorted(files.load().output().collect()["n"]) == in_table
    return in_table


def test_a_line_that_the_bank_withdrew_goes_and_comes_back_with_the_extract(files):
    files.flow(FLOW)
    extract(files, 1, ("a", 1, 1), ("a", 2, 2), ("a", 3, 3), ("a", 3, 3), ("b", 3, 4))
    (sync := Direct(files).sync)()
    later = extract(files, 2, ("a", 2, 2), ("a", 4, 5))
    sync()
    assert amounts(files) == [1, 2, 4, 5]
    later.unlink()
    sync()
    assert amounts(files) == [1, 2, 3, 3, 4]


def test_any_order_of_extracts_gives_what_the_rule_says(files):
    files.flow(FLOW)
    chance, there, sync = random.Random(1), {}, Direct(files).sync
    for turn in range(14):
        number = chance.randrange(5)
        if number in there and len(there) > 1 and chance.random() < 0.4:
            (files.inbox / f"extract_{number}.csv").unlink()
            del there[number]
        else:
            there[number] = [(chance.choice("ab"), chance.randint(1, 9), turn * 10 + n) for n in range(4)]
            extract(files, number, *there[number])
        rows = []
        for _, lines in sorted(there.items()):
            days = {name: [day for account, day, _ in lines if account == name] for name in "ab"}
            rows = [
                one
                for one in rows
                if not min(days[one[0]], default=99) <= one[1] <= max(days[one[0]], default=0)
            ]
            rows += lines
        sync()
        assert amounts(files) == sorted(one[2] for one in rows)


def test_a_file_that_does_not_say_what_it_replaces_fails(files):
    files.flow(FLOW)
    extract(files, 1, ("a", 1, 1), ("a", None, 2))
    files.drop("extract_2.csv", account=["a"], booked=["soon"], n=[1])
    files.drop("extract_3.csv", account=["a"], n=[1])
    Direct(files).sync()
    reasons = Direct(files).reasons()
    for number, why in enumerate(["is null in 1 row", "neither dates nor numbers", "has only"], 1):
        assert why in reasons[f"extract_{number}.csv"]


def test_key_and_replace_by_exclude_each_other():
    with pytest.raises(FlowValidationError, match="not both"):
        Flow(group="g").write_table("db.duckdb", "t", key="id", replace_by="booked")
