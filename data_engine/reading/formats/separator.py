"""Choose the character that separates the values of a text file."""

import csv
import re
from contextlib import suppress
from itertools import groupby

from data_engine.reading.messages import PlaceInFile
from data_engine.reading.options import ReadOptions
from data_engine.reading.values.text_kinds import is_label

ONE_COLUMN = "\x1f"
"""The separator of a file with one column: a control character that no value holds."""

SEPARATORS = "\t;|,"


def find_separator(lines: list[str], options: ReadOptions, place: PlaceInFile) -> str:
    """The separator that gives the longest block of even rows.

    The sniffers of DuckDB and the standard library take decimal commas for separators, or give up at a title.
    """
    text = "".join(lines)
    present = [separator for separator in SEPARATORS if separator in text]
    if len(present) == 1 and len(options.names) != 1 and _evenness(lines[:1], present[0]):
        return present[0]
    scores = {separator: _evenness(lines, separator) for separator in present}
    if not any(scores.values()) or len(options.names) == 1:
        return ONE_COLUMN
    separator, *rivals = (one for one, score in scores.items() if score == max(scores.values()))
    # Nobody types a tab into a value, and a comma inside a number or a sentence separates nothing.
    if "," in rivals and not re.search(r"(?<![0-9]),(?! )|,(?![0-9 ])", text):
        rivals.remove(",")
    if rivals and separator != "\t":
        problem = f'the rows split evenly at both "{separator}" and "{rivals[0]}"'
        raise place.error(problem, "", {"separator": separator}, {"separator": rivals[0]})
    if not options.names and _may_be_phrases(lines, separator):
        if not options.header_row and not options.required:
            raise place.at(1).error(
                f'this could be a title, or the header of one column whose values hold "{separator} "',
                "",
                {"header_row": 1},
                {"header_row": 2},
            )
        if options.header_row or options.are_all_in([lines[0].strip('"\r\n')]):
            return ONE_COLUMN
    return separator


def _may_be_phrases(lines: list[str], separator: str) -> bool:
    """Whether the file could be one column of phrases, such as `name` above `Smith, John`."""
    if len(lines) < 2 or separator in lines[0] or not lines[0].strip() or not lines[1].strip():
        return False
    body = "".join(lines[1:])
    cells = [cell.strip() for line in lines[1:] for cell in line.split(separator)]
    return body.count(separator) == body.count(f"{separator} ") > 0 and all(map(is_label, cells))


def _evenness(lines: list[str], separator: str) -> int:
    """Score a separator by the longest run of rows that it splits, and of rows that it splits alike."""
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The rows so far still count, and the real read reports what is wrong.
        rows.extend(csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True))
    start = next((index for index, row in enumerate(rows) if len(row) > 1), None)
    if start is None:
        return 0
    split = [row for row in rows if len(row) > 1]
    widths = [len(row) for row in rows[start:] if row]
    # A one-column file splits too: at its decimal commas, or where a few values hold the separator.
    if start and rows[start - 1]:
        labelled = any(is_label(cell) for row in split for cell in row)
        if not labelled or len(split) < max(2, len(widths) / 2):
            return 0
    even = max(len(list(block)) for width, block in groupby(widths) if width > 1)
    unbroken = max(len(list(block)) for is_split, block in groupby(w > 1 for w in widths) if is_split)
    return even + unbroken
