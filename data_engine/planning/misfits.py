"""Files whose columns cannot be stacked with those of the other files of their flow."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from data_engine.model.receipts import Receipt

_FAMILIES = {
    "text": "String|Categorical|Enum",
    "numbers": "U?Int|Float|Decimal",
    "dates": "Date",
    "true or false": "Boolean",
    "times": "Time",
    "durations": "Duration",
}


def find_misfits(receipts: Mapping[str, Receipt]) -> dict[str, str]:
    """By key, why a file is left out of `load`. The result does not depend on the order of arrival.

    A column belongs to the family of types that most files give it. In a tie the files with text are the
    misfits, because one stray word is enough to turn a column into text.
    """
    shapes = Counter((receipt.version, receipt.columns) for receipt in receipts.values())
    votes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (version, columns), files in shapes.items():
        for name, dtype in columns:
            if family := _family(dtype):
                votes[version, name.lower()][family] += files
    usual = {
        column: max(count, key=lambda family: (count[family], family != "text", family))
        for column, count in votes.items()
        if len(count) > 1
    }
    misfits = {}
    for key, receipt in receipts.items() if usual else ():
        for name, dtype in receipt.columns:
            wanted, own = usual.get((receipt.version, name.lower())), _family(dtype)
            if wanted and own and own != wanted:
                misfits[key] = (
                    f'{key}: column "{name}" holds {own} here but {wanted} in the other files, so the '
                    "flows that load it leave this file out. Correct its cells, or declare the column in "
                    "read(columns=...)."
                )
    return misfits


def _family(dtype: str) -> str | None:
    return next((family for family, start in _FAMILIES.items() if re.match(start, dtype)), None)
