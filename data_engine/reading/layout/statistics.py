"""Notice rows that describe the other rows: an average, or a last row that counts them.

`Average` may also be a grade, and `Records` a product, so it takes the figures as well as the label. Such a
row is never left out unasked.
"""

import math
import re
from itertools import starmap

import polars as pl

from data_engine.reading.messages import ReadError, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import RawTable, Row
from data_engine.reading.values.convert import figures_of
from data_engine.reading.values.numbers import may_be_amount
from data_engine.reading.values.text_kinds import AVERAGE_STEMS, is_value

_MOST_CHECKED = 200
_TELLING_ODDS = 10_000
_MEAN = re.compile(rf"\b(?:{AVERAGE_STEMS})\b", re.IGNORECASE)
_EXTREMES = {"min": pl.Series.min, "max": pl.Series.max, "median": pl.Series.median}
_EXTREME = re.compile(r"(min|max|median)(?:imum)?\W*", re.IGNORECASE)
_COUNTED = "(?:record|row|line)s?"
_SURE_COUNT = re.compile(
    rf"\W*(?:{_COUNTED}[ _]?count|(?:number|no\.?|count) of {_COUNTED}|end of (?:file|report|data))[\W\d]*",
    re.IGNORECASE,
)
_COUNT = re.compile(
    rf"[\W\d]*(?:{_COUNTED}|count|items|entries|trailer|footer|trl|t|eof|end|anzahl|aantal|nombre)\b[\W\d]*",
    re.IGNORECASE,
)


def check_statistics(table: RawTable, options: ReadOptions) -> None:
    """Refuse such a row. The totals and notes have been left out."""
    if options.drop_total is False or not len(table):
        return
    last = len(table) - 1
    rows_above = table.rows[last] - 2 if table.part else last
    if _ends_file(table, last) and is_trailer(row := table.row(last), rows_above):
        raise _doubt(table, {last: row[min(row)]}, "a count of the rows", options)
    labelled = {
        int(index) for cells in table.columns.values() for index in cells.matching(f"(?i){AVERAGE_STEMS}")
    }
    start, found = 0, {}
    for index in [*sorted(labelled - {last})[:_MOST_CHECKED], last]:
        if (label := _only_label(table, index)) and _is_statistic(table, start, index, label, options):
            start, found[index] = index + 1, label
    if found:
        raise _doubt(table, found, "an average or the like of other rows", options)


def is_trailer(row: Row, rows_above: int) -> bool:
    """Whether a last row is like `Record count,4`. The count may include the header, and the row itself."""
    label, *rest = row.values() or [""]
    if not all(map(is_value, rest)):
        return False
    counts = {str(rows_above + more) for more in range(3)}
    has_count = any(
        text.replace(",", "").lstrip("0") in counts for text in [*rest, *re.findall(r"\d+", label)]
    )
    return bool(_SURE_COUNT.fullmatch(label) or (rows_above > 1 and has_count and _COUNT.fullmatch(label)))


def _ends_file(table: RawTable, index: int) -> bool:
    return index == len(table) - 1 and (not table.part or table.part.is_last)


def _only_label(table: RawTable, index: int) -> str | None:
    """The one cell that is no figure and does not repeat the row above, if the row has just one."""
    row, above = table.row(index), table.row(index - 1)
    own = [text for at, text in row.items() if text != above.get(at) and not may_be_amount(text)]
    return own[0] if len(own) == 1 and not is_value(own[0]) else None


def _is_statistic(table: RawTable, start: int, index: int, label: str, options: ReadOptions) -> bool:
    """Whether the row's figures are what its label says, of the rows from `start` or from the top."""
    columns, extreme = figures_of(table, options).values(), _EXTREME.fullmatch(label)
    is_last = _ends_file(table, index)
    if is_last and table.part and (extreme or _MEAN.search(label)):
        return True  # The rows that would tell are no longer in memory.
    for first in {0, start}:
        groups = [(one[index], one[first:index]) for one in columns if one[index] is not None]
        groups = [(figure, group) for figure, group in groups if group.count() > 1]
        if extreme:
            hits = [_is_near(figure, _EXTREMES[extreme[1].lower()](group)) for figure, group in groups]
        elif _MEAN.search(label):
            # An average that ends the table may be weighted, or out of date.
            hits = [_is_near(figure, group.mean(), 0.1 if is_last else 0) for figure, group in groups]
        else:
            hits = [is_last and math.prod(starmap(_odds_of_mean, groups)) > _TELLING_ODDS]
        if any(hits) and 2 * sum(hits) >= len(hits):
            return True
    return False


def _odds_of_mean(figure: float, group: pl.Series) -> float:
    """The odds against a figure being its group's mean by chance, or 0 if it is not the mean."""
    if not _is_near(figure, group.mean()):
        return 0
    values = group.cast(pl.Float64)
    return max(float((values - figure).abs().sum()) / values.count() / _last_place(figure), 1)


def _is_near(figure: float, right: object, leeway: float = 0) -> bool:
    if not isinstance(right, int | float):
        return False
    return abs(figure - right) <= max(0.51 * _last_place(figure), leeway * abs(right))


def _last_place(figure: float) -> float:
    """What the figure may have been rounded to: 0.01 for 218.75."""
    return 0.1 ** len(f"{figure:.6f}".rstrip("0").partition(".")[2])


def _doubt(table: RawTable, labels: dict[int, str], what: str, options: ReadOptions) -> ReadError:
    problem = f"{listed(table.row(min(labels)).values())} could be data, or {what}"
    skip = [*options.skip, *dict.fromkeys(labels.values())]
    return table.place_of(min(labels)).error(problem, "", {"skip": skip}, {"drop_total": False})
