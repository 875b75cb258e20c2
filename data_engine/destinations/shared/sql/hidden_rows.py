"""Applying `key=` in SQL.

Of the rows that share a key, the winner is in the user's table, which is called `shown` here. The others
are in a `hidden` table, from which one comes back if the winner's file is removed.
"""

import re
from collections.abc import Sequence
from typing import Any

from data_engine.destinations.shared.keys import TableKey
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW
from data_engine.storage.names import short_hash
from data_engine.storage.sql_table import BOOKKEEPING, SqlTable, quote


def hidden_table(shown: SqlTable[Any], table_id: str) -> SqlTable[Any]:
    readable = re.sub(r"[^a-z0-9]+", "_", table_id)[:40]
    return shown.sibling(BOOKKEEPING, f"hidden_{readable}_{short_hash(table_id)[:8]}")


def show_all(shown: SqlTable[Any], hidden: SqlTable[Any]) -> None:
    _move(hidden, shown, "true")


def keys_in(table: SqlTable[Any], key: TableKey, condition: str) -> str:
    """Put the keys of these rows in a temporary table, as the columns k0, k1 and so on, and give its name."""
    names = ", ".join(f"{name} AS k{place}" for place, name in enumerate(_key_names(table, key)))
    return table.session.temp_table(f"SELECT {names} FROM {table.sql} WHERE {condition}")  # type: ignore[no-any-return]


def show_winners(
    shown: SqlTable[Any], hidden: SqlTable[Any], key: TableKey, ranks: str, touched: Sequence[str] | None
) -> None:
    """For each of the `touched` keys, or for every key, show the winning file's row and hide the others.

    `touched` are tables from `keys_in`, and `ranks` is from `ReceiptTable.ranks`. A row from before the table
    had this key may have a null in the key. Such a row is always shown.
    """
    names, db = _key_names(shown, key), shown.session
    _move(hidden, shown, " OR ".join(f"{name} IS NULL" for name in names))
    order = [found for name in key.order_by if (found := shown.find(name))]
    keys = ", ".join(f"k{place}" for place in range(len(names)))
    same_key = " AND ".join(f"t.{name} = other.k{place}" for place, name in enumerate(names))
    wanted = " AND ".join(f"t.{name} IS NOT NULL" for name in names)
    if touched is not None:
        listed = " UNION ALL ".join(f"SELECT * FROM {relation}" for relation in touched)
        wanted = f"EXISTS (SELECT 1 FROM ({listed}) AS other WHERE {same_key})"
    picked = ", ".join(
        [f"t.{name} AS k{place}" for place, name in enumerate(names)]
        + [f"t.{quote(name)}{_collation(shown, name)} AS o{place}" for place, name in enumerate(order)]
        + [f"t.{SOURCE_FLOW} AS flow", f"t.{SOURCE_FILE} AS file"]
    )
    candidates = " UNION ALL ".join(
        f"SELECT {picked}, {is_shown} AS is_shown FROM {table.sql} AS t WHERE {wanted}"
        for table, is_shown in ((shown, "true"), (hidden, "false"))
    )
    best_first = "".join(f"o{place} DESC NULLS LAST, " for place in range(len(order))) + "place DESC"
    misplaced = db.temp_table(
        f"SELECT {keys}, flow, file, is_shown FROM ("
        f"SELECT *, first_value(place) OVER (PARTITION BY {keys} ORDER BY {best_first}) = place AS wins "
        f"FROM ({candidates}) AS candidates JOIN {ranks} USING (flow, file)) AS judged WHERE wins <> is_shown"
    )
    same_row = f"{same_key} AND t.{SOURCE_FLOW} = other.flow AND t.{SOURCE_FILE} = other.file"
    # The losers move first, so that a unique index which a person has put on the key is never violated.
    for source, target, is_shown in ((shown, hidden, "true"), (hidden, shown, "false")):
        chosen = f"SELECT 1 FROM {misplaced} AS other WHERE other.is_shown = {is_shown}"
        if db.run(f"{chosen} LIMIT 1"):
            _move(source, target, f"EXISTS ({chosen} AND {same_row})")


def files_with_bad_keys(shown: SqlTable[Any], key: TableKey, condition: str) -> list[str]:
    """The files whose key is missing, null or repeated, among the rows that meet the condition."""
    names = [quote(found) if (found := shown.find(name)) else None for name in key.columns]
    query = f"SELECT DISTINCT {SOURCE_FILE} FROM {shown.sql} WHERE {condition}"
    if all(names):
        nulls = "".join(f" OR {name} IS NULL" for name in names)
        query += (
            f" GROUP BY {SOURCE_FLOW}, {SOURCE_FILE}, {', '.join(map(str, names))} HAVING count(*) > 1{nulls}"
        )
    return [file for (file,) in shown.session.run(query)]


def _move(source: SqlTable[Any], target: SqlTable[Any], condition: str) -> None:
    given = ", ".join(quote(name) for name in source.columns)
    taking = ", ".join(quote(target.find(name) or name) for name in source.columns)
    rows = f"FROM {source.sql} AS t WHERE {condition}"
    if source.session.count_changed(f"INSERT INTO {target.sql} ({taking}) SELECT {given} {rows}"):
        source.session.run(f"DELETE {rows}")


def _key_names(table: SqlTable[Any], key: TableKey) -> list[str]:
    return [quote(table.find(name) or name) for name in key.columns]


def _collation(table: SqlTable[Any], column: str) -> str:
    """Text is ordered by its bytes, so that the winner does not depend on the server's locale."""
    is_text = re.fullmatch(r"text|varchar|character varying(\(\d+\))?", table.columns[column].lower())
    return ' COLLATE "C"' if is_text else ""
