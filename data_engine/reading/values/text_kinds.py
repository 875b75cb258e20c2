"""What one cell's text looks like: a value, an error, or the label of a total."""

import re

from data_engine.reading.values import dates, numbers

ERROR_CELL = (
    r"#(?:N/A|NAME\?|GETTING_DATA|"
    r"(?:DIV/0|DATA|NULL|NUM|REF|VALUE|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|EXTERNAL|TIMEOUT|ERROR)!)"
)
# Arithmetic decides whether a row is a total. These words only add certainty: a labelled row that adds up is
# dropped without asking, and one that does not add up is reported.
_RARER_TOTALS = (
    "totaux|razem|ogółem|celkem|összesen|yhteensä|samtals|toplam|ukupno|skupaj|jumlah|tổng cộng|"
    "итого|всего|усього|σύνολο|المجموع|الإجمالي"
)
_UNSPACED_TOTALS = "合計|合计|総計|總計|总计|小計|小计|합계|총계|소계"
TOTAL_STEMS = f"total|totaal|sum|somme|gesamt|{_RARER_TOTALS}|{_UNSPACED_TOTALS}"
AVERAGE_STEMS = "average|avg|mean|durchschnitt|mittelwert|moyenne|promedio|gemiddelde|średnia|среднее"

_TOTAL = (
    r"(?:grand |sub[- ]?|sous-|zwischen|end|eind|ins|del|genel |ara )?"
    rf"(?:total(?:[seit]|es)?|totaal|sum|summ?a|somme|summe|gesamt\w*|{_RARER_TOTALS}|{_UNSPACED_TOTALS})"
)
_ONLY_TOTAL = re.compile(rf"\W*{_TOTAL}\W*$|\W*(?:sub[- ]?|grand )total\b", re.IGNORECASE)
# After another word, "sum" is plain English, as in "lump sum".
_HAS_TOTAL = re.compile(rf"(?:\b(?!(?<=\w[ -])sum\b){_TOTAL}|{_UNSPACED_TOTALS})\b", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"n[/.]?a\.?|nan|null|none|nil|tb[acd]|unknown|\\N|[-\u2013\u2014?.]", re.IGNORECASE
)
_FIGURES = re.compile(rf"[-+($€£]*\d[-+\d\s.,:/'%)TZ]*|{ERROR_CELL}")
_ERROR = re.compile(ERROR_CELL)
_ENDS_IN_TOTAL = re.compile(rf"{_HAS_TOTAL.pattern}\W*$", re.IGNORECASE)
_LINK = re.compile(r"[^\s@]+@[^\s@]+\.\w+|(?:https?://|www\.)\S+")
_PERIOD = re.compile(r"(?:19|20)(\d\d)(?:[-/]?(?:20)?(\d\d))?")


def is_value(text: str) -> bool:
    """Whether the text is a number, a date, a time or an error, and not words."""
    return bool(_FIGURES.fullmatch(text)) or numbers.may_be_number(text) or dates.is_date_in_words(text)


def is_label(text: str) -> bool:
    """Whether the text could name a column. Periods, like `2024`, `2024/25` or `202403`, often do."""
    if period := _PERIOD.fullmatch(text):
        return not period[2] or int(period[2]) in (*range(1, 13), (int(period[1]) + 1) % 100)
    return not is_value(text)


def is_placeholder(text: str) -> bool:
    """Whether the text stands for a missing value, as `n/a` does."""
    return bool(_PLACEHOLDER.fullmatch(text))


def form_of(text: str) -> str | None:
    """What the text shares with others of its sort, as `C9` does with `D14`. Ordinary words have no form."""
    if _LINK.fullmatch(text):
        return "link"
    if text.lower() in ("yes", "no", "true", "false"):
        return "yes or no"
    if re.match(r"[0-9]+[A-Za-z]? [^\W\d]", text):
        return "a number and words"
    return re.sub("[A-Z]", "A", re.sub("[0-9]+", "0", text)) if re.search("[0-9]", text) else None


def is_error(text: str) -> bool:
    return bool(_ERROR.fullmatch(text))


def mentions_total(text: str) -> bool:
    """Whether the text has a word for a total, as `North total` and the company `Total Energies` do."""
    return bool(_HAS_TOTAL.search(text))


def is_rarer_total(text: str) -> bool:
    """Whether the text has a word such as `Razem`, which raises a doubt but is never taken as proof."""
    return bool(re.search(f"{_RARER_TOTALS}|{_UNSPACED_TOTALS}", text, re.IGNORECASE))


def ends_in_total(text: str) -> bool:
    """Whether the text is like `March total`, which is seldom a company's name."""
    return bool(_ENDS_IN_TOTAL.search(text))


def says_total(text: str) -> bool:
    """Whether the text can only mean a total, as `Total:` and `Subtotal North` do."""
    return bool(_ONLY_TOTAL.match(text))
