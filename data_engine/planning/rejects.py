"""Where the ledger says that a file's bad rows are."""

from data_engine.model.facts import File
from data_engine.model.steps import REJECTS


def rejects_of(file: File) -> str:
    """The name in the store of the file's rejects, or of all that made it fail. Empty if it has none."""
    if (setback := file.setback("steps")) and setback.rejects and not file.gone_at:
        return setback.rejects
    return rejects_left_out(file)


def rejects_left_out(file: File) -> str:
    """The name in the store of the bad rows that were left out of the rows that count."""
    results = shown.results if (shown := file.shown) else ()
    return next((one.stored for one in results if one.output == REJECTS and one.rows), "")
