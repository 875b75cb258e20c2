"""Numbers as people write them."""

import re

import polars as pl

WHOLE_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})$"
# These are codes. As numbers they would lose leading zeros, a plus sign, or digits beyond the fifteenth.
CODE = r"^-?0[0-9]|^\+[0-9]{7,}$|^[-+]?[0-9]{16}|^[0-9]+[eE][0-9]+$"

_SHAPE = re.compile(r"[-+\u2212($€£¥\s]*[.,]?\d[-+\d.,'\u2019\seE%)$€£¥]*")
_CURRENCY = "[$€£¥]"
_CODE = (
    "(?:AED|AUD|BGN|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PLN"
    "|RON|RUB|SAR|SEK|SGD|THB|TRY|UAH|USD|ZAR|(?:R|US|A|C)\\$|kr\\.?|zł|Kč|Ft|Fr\\.|₹)"
)
_DASH = "[-\u2013\u2014]"
_UNIT = re.compile(f"{_CODE}|{_CURRENCY}")
_AMOUNT = re.compile(rf"[-+\u2212(\s]*[.,]?\d(?:[\d.,'\u2019\s]|[eE][-+]?\d)*[-%)\s]*|{_DASH}{{1,2}}")


def may_be_number(text: str) -> bool:
    return bool(_SHAPE.fullmatch(text))


def may_be_amount(text: str) -> bool:
    """Like `may_be_number`, with the spellings of accounts."""
    return bool(_AMOUNT.fullmatch(_UNIT.sub("", text).strip()))


def from_accounts(text: pl.Series) -> pl.Series:
    """Respell `EUR 5` as `$5`, and a dash as 0. Only a column that is known to hold numbers is read so."""
    signs = text.str.replace(_CODE, "$$")
    return signs.str.replace(rf"^\s*{_CURRENCY}?\s*{_DASH}{{1,2}}\s*{_CURRENCY}?\s*$", "0")


def other_units(text: pl.Series) -> pl.Series:
    """A mask of the cells whose unit, a currency or a percent sign, differs from the first cell's."""
    if not (special := text.str.contains(f"{_CODE}|{_CURRENCY}|%").fill_null(False)).any():
        return special
    units = text.str.extract(f"({_CODE}|{_CURRENCY}|%)")
    if (units == "%").any():
        units = units.fill_null("").set(text.is_null(), None)
    return (units != units.first(ignore_nulls=True)).fill_null(False)


def are_grouped_codes(text: pl.Series, *, continental: bool) -> bool:
    """Whether all cells are codes like `10.100.200.250` or `555 123 456`.

    In a `continental` file, one with semicolons or decimal commas, `1.234.567` is an amount.
    """
    lead = "{3}" if continental else "{1,3}"
    code = rf"^(?:[0-9]{lead}(?:[. ][0-9]{{3}}){{2,}}|[0-9]+(?:\.[012][0-9]{{2}}){{3}})$"
    return text.str.contains(code).all()


def two_spellings(standard: pl.Series) -> tuple[str, str] | None:
    """Two texts that are one fraction, like the accounts `4000.1` and `4000.10`, if there are any."""
    padded = standard.filter(standard.str.contains(r"\.[0-9]*[1-9]0+$")).unique(maintain_order=True)
    if padded.is_empty():
        return None
    short = padded.str.strip_chars_end("0")
    clashes = short.is_in(standard.drop_nulls().implode()).arg_true()
    return (short[clashes[0]], padded[clashes[0]]) if len(clashes) else None


def standardized(text: pl.Series, *, decimal_comma: bool) -> pl.Series:
    """Each value as `-1234.5`, or null where it is not a number under that convention."""
    mark, group = (",", r"\.") if decimal_comma else (r"\.", ",")
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})+|(?:[\s'\u2019][0-9]{{3}})+)"
    lakhs = "" if decimal_comma else "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    number = (
        rf"^[-+]?(?:(?:[0-9]+|{grouped}{lakhs})(?:{mark}[0-9]+)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?$"
    )
    if text.str.contains(r"[^-0-9.,]|-$").any():
        text = (
            text.str.replace("\u2212", "-")
            .str.replace(rf"^([-+(]?)\s*{_CURRENCY}\s*|\s*{_CURRENCY}(\)?)$", "${1}${2}")
            .str.replace(r"^\((.+)\)$|^(.*[.,][0-9]+)-$", "-${1}${2}")
            .str.replace(r"\s*%$", "e-2")
        )
    standard = text.str.replace_all(rf"{group}|[\s'\u2019]", "")
    if decimal_comma:
        standard = standard.str.replace(",", ".", literal=True)
    return standard.set(~text.str.contains(number).fill_null(False), None)


def to_text(numbers: pl.Series) -> pl.Series:
    """Floats with every digit they hold, and no `.0`."""
    return numbers.cast(pl.String).str.strip_suffix(".0")


def narrowed(numbers: pl.Series) -> pl.Series:
    """The floats as integers if they are all whole. Excel stores every number as a float."""
    whole = numbers.cast(pl.Int64, strict=False)
    fits = whole.null_count() == numbers.null_count() and not (whole.cast(pl.Float64) != numbers).sum()
    return whole if fits else numbers
