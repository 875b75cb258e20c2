"""Options that say where a table is, what its columns are called and how its values are spelled."""

from datetime import date

import polars as pl
import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file
from tests.reading.writers import advice_in, grid

HEAD = "account,jan,feb"
BODY = "Travel,110,230 / Rent,470,510 / Legal,260,120 / IT,35,77"
COSTS = [tuple(row) for row in grid(BODY)]
FOOTER = "/ Footnotes: / 1,Counted in spring / Publisher,The statistics team"
FORM = (
    f"Budget form / Reviewer:,Audit / Cost centre:,CC7 / / {HEAD} / {BODY} / / Prior year / {HEAD} / IT,30,71"
)
PAID = [
    ("Central", "Support", 200 + n, date(2026, 7, n), f"R{n}", 500 + n * n * 37.25, "Firm")
    for n in range(1, 21)
]
PAID_HEAD = ("service", "division", "code", "paid", "ref", "net", "firm")


@pytest.mark.parametrize("label", ["Total Opex", "TOTAL operating costs", "Opex total", "Razem", "合計", ""])
@pytest.mark.parametrize("drop_total", [None, True])
def test_a_stale_total_is_refused_with_the_right_sum(saved, label, drop_total):
    with pytest.raises(DataError, match=r'row 6: .* do not add up to it: those of "jan" make 875'):
        read_file(saved(grid(f"{HEAD} / {BODY} / {label},840,900")), drop_total=drop_total)


@pytest.mark.parametrize("figure", [300, 181, 147], ids=["half", "twice any", "the first two"])
def test_a_stale_total_with_no_label_under_one_column_is_refused(saved, figure):
    amounts = [70, 77, 90, 85, 60, 160 if figure == 300 else 80, 45]
    rows = [("item", "n"), *zip("abcdefg", amounts, strict=True), (None, figure)]
    with pytest.raises(DataError, match=f'row 9: .* those of "n" make {sum(amounts)}'):
        read_file(saved(rows))


@pytest.mark.parametrize("net", [611.5, PAID[-1][5]], ids=["any", "like the one above"])
@pytest.mark.parametrize("drop_total", [None, True])
def test_a_payment_whose_division_ends_in_total_is_kept(saved, net, drop_total):
    rows = [*PAID, ("Central", "Office Support Total", 269, date(2026, 6, 8), "R21", net, None)]
    assert read_file(saved([PAID_HEAD, *rows]), drop_total=drop_total).rows() == rows


def test_a_row_with_details_of_its_own_is_dropped_only_as_a_declared_total(saved):
    last = ("Central", "Support Total", None, date(2026, 8, 1), "R21", sum(row[5] for row in PAID), None)
    with pytest.raises(DataError, match=r'totals=\["Support Total"\] gives 20 rows'):
        read_file(saved([PAID_HEAD, *PAID, last]), drop_total=True)


def test_a_last_row_that_is_only_the_exact_sum_is_left_out(saved):
    last = (*[None] * 5, sum(row[5] for row in PAID), None)
    assert read_file(saved([PAID_HEAD, *PAID, last])).rows() == PAID


def test_a_company_called_total_hides_no_subtotal(saved):
    rows = "E,nut,620 / E,Total Energies,402 / E celkem,,1022 / W,pin,641 / W,peg,104 / W celkem,,745"
    assert read_file(saved(grid(f"g,i,n / {rows}")), drop_total=True)["n"].to_list() == [620, 402, 641, 104]


@pytest.mark.parametrize("totals", ["razem", "RAZ*", ["Sum", "Razem"], "last"], ids=str)
def test_a_declared_total_must_be_there_and_add_up(saved, totals):
    assert (
        read_file(saved(grid(f"{HEAD} / {BODY} / Razem,875,937 / / Unaudited")), totals=totals).rows()
        == COSTS
    )
    with pytest.raises(DataError, match="make 937"):
        read_file(saved(grid(f"{HEAD} / {BODY} / Razem,875,930")), totals=totals)
    with pytest.raises(DataError, match="do not add up" if totals == "last" else "there is no total"):
        read_file(saved(grid(f"{HEAD} / {BODY}")), totals=totals)


def test_no_other_row_is_a_total_once_totals_are_declared(saved):
    path = saved(grid("i,n / a,10 / b,25 / Total,35 / All,70"))
    assert read_file(path, totals="All")["n"].to_list() == [10, 25, 35]
    assert read_file(saved(grid("i,n / All,35 / a,10 / b,25")), totals="All").height == 2


@pytest.mark.parametrize("total", ["Total,875,937", "Total,1093.75,1171.25"])
def test_skipped_rows_go_unchecked_whether_or_not_the_total_counts_them(saved, total):
    path = saved(grid(f"{HEAD} / {BODY} / AVG. (all),218.75,234.25 / {total}"))
    assert read_file(path, skip=["avg. (*"]).rows() == COSTS


@pytest.mark.parametrize("until", ["Footnotes*", "footnotes:", "empty_row", ["Notes", "Foot*"]], ids=str)
def test_until_ends_the_table(saved, until):
    assert read_file(saved(grid(f"{HEAD} / / {BODY} / {FOOTER}")), until=until).rows() == COSTS


def test_until_looks_only_at_a_rows_first_cell(saved):
    path = saved(grid("id,n,remark / a,1,Notes attached / b,5,ok / Notes / c,9,x"))
    assert read_file(path, until="Notes*")["id"].to_list() == ["a", "b"]


@pytest.mark.parametrize("options", [{"range": "B3:D7"}, {"range": "$b$3:$d", "until": "empty_row"}], ids=str)
def test_nothing_outside_a_range_is_looked_at(saved, options):
    rows = [["x", *row, None, "#REF!"] for row in grid(f"filter,North / / {HEAD} / {BODY} / {FOOTER}")]
    assert read_file(saved(rows), **options).rows() == COSTS


def test_a_range_of_text_ignores_broken_lines_outside_but_not_a_shifted_row(raw):
    assert read_file(raw('"Costs" 2026\ni,n\na,1,,x\nb\n"never closed'), range="A2:B4").rows() == [
        ("a", 1),
        ("b", None),
    ]
    with pytest.raises(DataError, match="row 3: the row has 3 values"):
        read_file(raw("i,n\na,1\nb,1,200\n"), range="A1:B")


def test_a_range_may_have_no_header(saved):
    assert read_file(saved(grid(FORM)), range="A6:C9", names=["a", "b", "c"]).rows() == COSTS


def test_a_formula_with_no_result_matters_only_inside_the_table(xlsx):
    path = xlsx(grid(f"{HEAD} / {BODY} / / Notes"), lambda _, sheet: sheet.write("B8", "=TODAY()"))
    assert read_file(path, range="A1:C5").rows() == read_file(path, until="Notes").rows() == COSTS


def test_a_label_gives_the_value_to_its_right(saved):
    path, first = saved(grid(FORM)), {"range": "A5:C", "until": "empty_row"}
    frame = read_file(path, **first, labels={"centre": "cost centre", "by": "Review*:"})
    assert frame.rows() == [(*row, "CC7", "Audit") for row in COSTS]
    with pytest.raises(DataError, match='no label "Owner"'):
        read_file(path, **first, labels={"owner": "Owner"})


@pytest.mark.parametrize(
    ("row", "value"), [("Centre,,CC7", "CC7"), ("Centre:,,Owner:,Ann", None), ("Centre", None)]
)
def test_a_label_never_takes_the_next_label_for_its_value(saved, row, value):
    path = saved(grid(f"{row} / / {HEAD} / {BODY}"))
    assert read_file(path, header_row=3, labels={"centre": "Centre"})["centre"][0] == value


def test_tables_and_cells_are_found_by_their_names(book):
    def name_parts(workbook, sheet):
        sheet.add_table(
            "A12:C14",
            {"name": "Prior", "total_row": True, "columns": [{"header": n} for n in HEAD.split(",")]},
        )
        workbook.define_name("CostCentre", "='The form'!$B$3")
        workbook.define_name("Budget", "='The form'!$A$5:$C$9")

    path = book(name_parts, **{"Other": grid("a,b / 1,2"), "The form": grid(f"{FORM} / Mean,30,71")})
    assert read_file(path, range="prior", cells={"centre": "CostCentre"}).rows() == [("IT", 30, 71, "CC7")]
    assert read_file(path, range="Budget").rows() == read_file(path, range="'The form'!A5:C9").rows() == COSTS
    with pytest.raises(DataError, match=r'no table or range called "Next"\. It has .*"Prior"'):
        read_file(path, range="Next")


def test_a_spacer_column_is_no_second_table(xlsx):
    rows = grid(
        ",Schools,,,Pupils / year,small,big,,small,big / 2001,21,3,,410,950 / 2002,23,5,,422,931 / / (1) Revised."
    )
    frame = read_file(xlsx(rows), header_row=(1, 2), drop_extras=True)
    assert frame.rows() == [(2001, 21, 3, 410, 950), (2002, 23, 5, 422, 931)]


@pytest.mark.parametrize("how", ["cells", "runs"])
def test_a_struck_through_row_needs_struck(xlsx, how):
    def strike(workbook, sheet):
        struck = workbook.add_format({"font_strikeout": True})
        sheet.write_row(2, 0, COSTS[1], struck)
        sheet.write(3, 1, 260, struck)
        if how == "runs":
            sheet.write_rich_string(2, 0, struck, "Re", struck, "nt")

    path = xlsx(grid(f"{HEAD} / {BODY} / Total,875,937"), strike)
    with pytest.raises(DataError, match=r'(?s)row 3: .*struck="skip" gives 3 rows'):
        read_file(path)
    assert read_file(path, struck="read").rows() == COSTS
    assert read_file(path, struck="skip").rows() == [COSTS[0], *COSTS[2:]]


def test_hidden_rows_are_read_unless_they_are_skipped(xlsx):
    path = xlsx(grid(f"{HEAD} / {BODY}"), lambda _, sheet: sheet.set_row(1, options={"hidden": True}))
    assert (read_file(path).rows(), read_file(path, hidden="skip").rows()) == (COSTS, COSTS[1:])


def test_aliases_find_the_header_and_give_the_declared_names(saved):
    options = {
        "columns": {"account": pl.String, "jan": pl.Int64},
        "aliases": {"account": ["konto"], "jan": "Januar"},
    }
    frame = read_file(saved(grid(f"Kosten,2026,EUR / Konto,JANUAR,feb / {BODY}")), **options)
    assert (frame.columns, frame.rows()) == (["account", "jan", "feb"], COSTS)
    with pytest.raises(DataError, match='"jan" could be any of "Januar", "jan"'):
        read_file(saved(grid(f"Konto,Januar,jan / {BODY}")), **options)


def test_a_near_miss_is_suggested_as_an_alias(saved):
    with pytest.raises(DataError) as raised:
        read_file(saved(grid(f"acount,jan,feb / {BODY}")), columns={"account": pl.String})
    assert advice_in(raised.value) == [({"aliases": {"account": ["acount"]}}, 4)]


def test_optional_columns_may_be_absent_and_others_dropped_or_refused(saved):
    path, columns = saved(grid(f"{HEAD} / {BODY}")), {"account": pl.String, "due": pl.Date, "jan": pl.Int64}
    frame = read_file(path, columns=columns, optional=["due", "jan"], other_columns="drop")
    assert (dict(frame.schema), frame.row(0, named=True)) == (
        columns,
        {"account": "Travel", "jan": 110, "due": None},
    )
    with pytest.raises(DataError, match='also has "feb"'):
        read_file(path, columns=columns, optional=["due"], other_columns="fail")


@pytest.mark.parametrize(
    "names",
    [(202425, 202526), ("2024/25", "2025/26"), (202601, 202602), ("2026-01-31", "2026-02-28")],
    ids=str,
)
def test_periods_may_name_columns(saved, names):
    frame = read_file(saved([("account", *names), *COSTS]))
    assert (frame.columns[1:], frame.rows()) == (list(map(str, names)), COSTS)


@pytest.mark.parametrize("ends", [(0, 1, 1, 0), (1, 1, 1, 0), (0, 0, 0, 2)], ids=str)
def test_some_rows_may_end_in_a_separator(raw, ends):
    lines = [line + "," * count for line, count in zip(BODY.split(" / "), ends, strict=True)]
    assert read_file(raw("\n".join([HEAD, *lines]))).rows() == COSTS


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides_the_encoding(raw, encoding):
    path = raw("\ufeffname\tn\nZoë\t1\n".encode(encoding))
    assert read_file(path).rows() == read_file(path, encoding="cp1252").rows() == [("Zoë", 1)]


def test_a_first_line_may_state_the_separator(raw):
    assert read_file(raw("sep=~\na~b, c\nx~1\n")).to_dicts() == [{"a": "x", "b, c": 1}]


def test_codes_kept_as_text_by_a_formula_stay_text(raw):
    path = raw('="code";part;n\n="0042";"=""17""";1\n="0107";="18";2\n')
    assert read_file(path).to_dict(as_series=False) == {
        "code": ["0042", "0107"],
        "part": ["17", "18"],
        "n": [1, 2],
    }
    assert read_file(path, columns={"part": pl.Int64})["part"].to_list() == [17, 18]


@pytest.mark.parametrize(
    "amounts",
    [
        ("EUR 100.50", "-", "EUR -7.25"),
        ("100,50 CHF", "\u2013", "-7,25 CHF"),
        ("$ 100.50", " $ - ", "$ (7.25)"),
        (100.5, "-", -7.25),
    ],
    ids=str,
)
def test_a_declared_number_takes_the_spellings_of_accounts(saved, amounts):
    path = saved([("ref", "amount"), *zip("abc", amounts, strict=True)])
    assert read_file(path, columns={"amount": pl.Float64})["amount"].to_list() == [100.5, 0, -7.25]


def test_two_currencies_are_not_one_column_of_numbers(saved):
    with pytest.raises(DataError, match='"USD 7" is not in the same unit'):
        read_file(saved(grid("ref,amount / a,EUR 5 / b,USD 7")), columns={"amount": pl.Float64})


@pytest.mark.parametrize("date_format", [None, "%d/%m/%y", "%d/%m/%Y"])
def test_two_digit_years_are_1950_to_2049(saved, date_format):
    path = saved([("ref", "ends"), *(("a", f"25/03/{year}") for year in (31, 49, 50, 68, 99))])
    assert read_file(path, date_format=date_format)["ends"].dt.year().to_list() == [
        2031,
        2049,
        1950,
        1968,
        1999,
    ]


@pytest.mark.parametrize(
    ("locale", "day", "amount"),
    [
        ("de_DE", "3. März 2026", "1.234"),
        ("de_DE", "03.03.26", "1234,0"),
        ("fr_FR", "3 mars 2026", "1\u202f234"),
        ("es_ES", "3 de marzo de 2026", "1.234"),
        ("nl-NL", "03-mrt-26", "1.234"),
        ("en_US", "03/03/26", "1,234"),
        ("sv_SE", "26-03-03", "1 234"),
    ],
)
def test_a_locale_gives_the_months_and_the_marks(raw, locale, day, amount):
    assert read_file(raw(f"day;n\n{day};{amount}\n"), locale=locale).row(0) == (date(2026, 3, 3), 1234)


def test_a_locale_gives_the_order_of_dates(raw):
    path = raw("id,day\na,03/04/2026\n")
    assert [read_file(path, locale=locale)["day"][0].month for locale in ("en_GB", "en_US")] == [4, 3]


def test_max_rejects_may_be_a_share_of_the_rows(raw):
    path = raw("id,n\n" + "a,1\n" * 98 + "b,x\n" * 2)
    assert read_file(path, columns={"n": int}, max_rejects="2%").height == 98
    with pytest.raises(DataError, match=r"2 bad rows in 100, and max_rejects is 1\.9%"):
        read_file(path, columns={"n": int}, max_rejects="1.9%")


@pytest.mark.parametrize("options", [{}, {"drop_total": True}, {"totals": "Total"}], ids=str)
def test_a_total_that_is_wrong_in_one_column_is_not_taken_for_an_average(saved, options):
    with pytest.raises(DataError, match='those of "feb" make 937'):
        read_file(saved(grid(f"{HEAD} / {BODY} / Total,875,400")), **options)
    assert read_file(saved(grid(f"{HEAD} / {BODY} / Total,875,234")), **options).rows() == COSTS


@pytest.mark.parametrize("rows", ["Total Opex,600,650 / Sales,900,950 / Fees,20,30", "/ Razem,700,730"])
def test_a_total_that_is_far_out_is_refused_and_skip_is_suggested(saved, rows):
    with pytest.raises(DataError, match=r"(?s)make 875.*skip=\[.(Total Opex|Razem).\] gives"):
        read_file(saved(grid(f"{HEAD} / {BODY} / {rows}")))


def test_a_first_row_that_is_the_sum_of_the_rest_is_not_kept_unasked(saved):
    path = saved(grid(f"{HEAD} / All accounts,875,937 / {BODY}"))
    with pytest.raises(DataError, match=r"row 2: .* could be data, or the total"):
        read_file(path)
    assert read_file(path, drop_total=True).rows() == COSTS


@pytest.mark.parametrize(
    "titles", [("2025", "2026"), ("Q1", "Q2"), ("North / Costs", "South / Costs")], ids=str
)
def test_section_titles_may_be_years_or_codes_and_may_recur(saved, titles):
    with pytest.raises(DataError, match="section title") as raised:
        read_file(path := saved(grid(f"{HEAD} / {titles[0]} / {BODY} / {titles[1]} / {BODY}")))
    assert COSTS * 2 in [read_file(path, **one).rows() for one, _ in advice_in(raised.value)]


def test_a_date_may_be_the_title_of_a_second_table(saved):
    with pytest.raises(DataError, match="title of a second table"):
        read_file(saved(grid(f"31.03.2026 / {HEAD} / {BODY} / / 30.04.2026 / {HEAD} / {BODY}")))


@pytest.mark.parametrize("footer", ["2026-03-01", "4"])
def test_a_lone_date_or_count_below_a_column_of_words_is_a_note(saved, footer):
    with pytest.raises(DataError, match="a note below the table"):
        read_file(path := saved(grid(f"{HEAD} / {BODY} / / {footer}")))
    assert read_file(path, drop_extras=True).rows() == COSTS


def test_drop_extras_does_not_take_a_last_row_with_a_bad_cell_for_a_note(saved):
    with pytest.raises(DataError, match=r"row 6: .* could be data"):
        read_file(saved(grid(f"{HEAD} / {BODY} / Fees,,pending")), drop_extras=True)


def test_a_label_whose_value_could_be_the_next_label_is_refused(saved):
    options = {"header_row": 3, "labels": {"centre": "Centre"}}
    with pytest.raises(DataError, match='"CC7" could be the value of "Centre", or another label'):
        read_file(saved(grid(f"Centre,,CC7,(required) / / {HEAD} / {BODY}")), **options)
    assert (
        read_file(saved(grid(f"Centre,,CC7,Owner:,Ann / / {HEAD} / {BODY}")), **options)["centre"][0] == "CC7"
    )


def test_a_text_file_has_no_cell_on_another_sheet(raw):
    with pytest.raises(DataError, match='no sheet "Cover"'):
        read_file(raw("id,n\na,1\n"), cells={"centre": "Cover!B1"})


@pytest.mark.parametrize("name", ["skip", "until", "totals", "range"])
def test_records_refuse_an_option_that_would_choose_their_rows(raw, name):
    with pytest.raises(DataError, match=f"{name} does not apply"):
        read_file(raw('{"id": "A1:B2"}\n', "a.jsonl"), **{name: "A1:B2"})


def test_bad_cells_are_not_blamed_on_the_tables_place(raw):
    with pytest.raises(DataError) as raised:
        read_file(raw("id,n\na,5 CR\nb,7 DR\n"), columns={"n": float})
    assert "range=" not in str(raised.value)


def test_an_excel_table_with_no_header_row_needs_names(xlsx):
    path = xlsx(grid(BODY), lambda _, sheet: sheet.add_table("A1:C4", {"name": "Costs", "header_row": False}))
    with pytest.raises(DataError, match=r"(?s)has no header row.*names=.* gives 4 rows"):
        read_file(path, range="Costs")
    assert read_file(path, range="Costs", names=HEAD.split(",")).rows() == COSTS
