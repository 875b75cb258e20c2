"""Opening what earlier releases stored. Nothing outside this package knows of their formats.

`format_1.py` turns what release 0.1 left into the records of format 2, and `format_2.py` turns those into
facts. `old_rows.py` finds the rows that format 2 kept outside the destinations. All other rows are then read
back from the destinations, as after any lost store. `respelling.py` last brings code versions and digests up
to date. Each step can be repeated, so a kill does no harm.
"""

from data_engine.migrations.old_rows import with_hidden_rows
from data_engine.migrations.respelling import old_digest, respell
from data_engine.migrations.upgrading import (
    check_stamps,
    clear_away,
    is_pending,
    needs_respelling,
    upgrade,
    upgrade_ledger,
)

__all__ = [
    "check_stamps",
    "clear_away",
    "is_pending",
    "needs_respelling",
    "old_digest",
    "respell",
    "upgrade",
    "upgrade_ledger",
    "with_hidden_rows",
]
