"""The facts that files no longer have: reading them as history, and deleting them when their time is up."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from data_engine.ledger import schema
from data_engine.ledger.database import LedgerDatabase
from data_engine.ledger.rows import chunks, facts_of, put_rows, read_files_where, rows_among, write_notes
from data_engine.model.facts import File, Version
from data_engine.model.facts_json import field_names
from data_engine.model.places import WHOLE

HISTORY_SECONDS = "history_seconds"
"""The note of how long retired facts are kept. It follows `keep_history` up, and only `prune` lowers it."""
HISTORY_FROM = "history_from"
"""The note of the time before which the spans are not all there."""

_HISTORY = tuple(table for table in schema.OF_FILES if table is not schema.setbacks)
# The needs come first, since which of them go depends on the versions and successes.
_PURGED = (schema.needs, *(table for table in schema.OF_FILES if table not in (schema.needs, schema.spans)))


class Span(NamedTuple):
    """The time for which a success counted under one name."""

    file: str
    success: str
    key: str
    since: float
    until: float | None


class Story(NamedTuple):
    """All that is kept of one file."""

    file: File
    """With every success and decision, retired or not."""
    versions: list[Version]
    spans: list[Span]


class Expiry(NamedTuple):
    """Which of a flow's retired facts are to go."""

    flow: str
    before: float
    now: float
    files: Collection[str] = ()
    """All the retired facts of these go."""
    facts: Collection[str] = ()
    """The ids of other rows that go if they are retired."""
    spared: Collection[str] = ()
    """No fact of these files goes."""

    def takes(self, table: sa.Table) -> sa.ColumnElement[bool]:
        retired = table.c.retired_at
        is_due = retired <= (self.now if table is schema.setbacks else self.before)
        is_named = _is_among(table.c.file, self.files) | _is_among(table.c.id, self.facts)
        is_due |= (retired <= self.now) & is_named
        is_taken = (table.c.flow == self.flow) & retired.is_not(None) & is_due
        is_taken &= ~_is_among(table.c.file, self.spared)
        # A version and its original stay for as long as something that was made of them does.
        successes, versions = schema.successes, schema.versions
        if table is not versions and table is not schema.needs:
            return is_taken
        is_needed = [successes.c.file == table.c.file, successes.c.digest == versions.c.digest]
        if table is schema.needs:
            is_needed += [versions.c.file == table.c.file, versions.c.original == table.c.name]
        return is_taken & ~sa.exists().where(*is_needed, ~self.takes(successes)).correlate(table)


class Past:
    def __init__(self, database: LedgerDatabase) -> None:
        self._database = database

    # Reading

    def stories(self, flow: str, key: str | None = None) -> list[Story]:
        """Of the files that have had this name, or of all."""
        with self._database.reading() as connection:
            if key is None:
                return _stories(connection, lambda table: table.c.flow == flow)
            named = (
                sa.select(table.c.file).where(table.c.flow == flow, table.c.key == key)
                for table in (schema.files, schema.spans)
            )
            ids = {one for query in named for one in connection.scalars(query)}
            return _stories(connection, lambda table: table.c.file.in_(ids))

    def keys(self, flow: str, holding: Collection[str]) -> list[str]:
        """The present names of files that hold each of these ASCII texts, in any letter case."""
        files = schema.files
        name = sa.type_coerce(files.c.key, sa.Text)
        query = sa.select(files.c.key).where(
            files.c.flow == flow, *(name.icontains(one, autoescape=True) for one in holding)
        )
        with self._database.reading() as connection:
            return sorted(set(connection.scalars(query)))

    def counting_at(self, flow: str, time: float) -> tuple[list[Span], dict[str, File]]:
        """The spans that hold this time, and by id their files, with those successes and versions alone."""
        spans, successes = schema.spans, schema.successes
        is_open = spans.c.retired_at.is_(None) | (spans.c.retired_at > time)
        holds_time = (spans.c.flow == flow) & (spans.c.since <= time) & is_open
        counted = sa.select(spans.c.success).where(holds_time)

        def is_wanted(table: sa.Table) -> sa.ColumnElement[bool]:
            if table is successes or table is schema.results:
                return table.c.get("success", table.c.id).in_(counted)
            return table.c.file.in_(sa.select(spans.c.file).where(holds_time))

        with self._database.reading() as connection:
            files = read_files_where(connection, is_wanted)
            return _spans(connection, holds_time), {file.id: file for file in files}

    def changes(self, flow: str) -> list[float]:
        """The times at which what counts has changed, the first first."""
        spans = schema.spans
        ends = (sa.select(one).where(spans.c.flow == flow) for one in (spans.c.since, spans.c.retired_at))
        with self._database.reading() as connection:
            return sorted(filter(None, connection.scalars(sa.union(*ends))))

    def originals(self, flow: str) -> dict[str, str]:
        """By a version's digest, the name of its bytes in the store."""
        versions = schema.versions
        query = sa.select(versions.c.digest, versions.c.original)
        with self._database.reading() as connection:
            rows = connection.execute(query.where(versions.c.flow == flow, versions.c.original != ""))
            return {row.digest: row.original for row in rows}

    # Deleting

    def made_with(self, flow: str, files: Collection[str], others: Collection[str]) -> list[str]:
        """The ids of a batch's facts that have rows of these files. `others` are the names that stay."""
        if not (files and (batches := self.stories(flow, WHOLE))):
            return []
        forgotten = (one for one in self.stories(flow) if one.file.id in files)
        digests, found = {version.digest for one in forgotten for version in one.versions}, list[str]()
        for batch, *_ in batches:
            staying = tuple(
                one
                for one in batch.successes
                if not any(digest in digests and name not in others for name, digest in one.members.items())
            )
            going = facts_of(batch).keys() - facts_of(replace(batch, successes=staying)).keys()
            found += [fact_id for _, fact_id in going]
        return found

    def released(self, expiry: Expiry) -> list[str]:
        """The names in the store that the expiring facts hold."""
        query = sa.select(schema.needs.c.name).where(expiry.takes(schema.needs))
        with self._database.reading() as connection:
            return sorted(set(connection.scalars(query)))

    def needed_among(self, names: Collection[str], expiry: Expiry) -> set[str]:
        query = sa.select(schema.needs.c.name).where(~expiry.takes(schema.needs))
        with self._database.reading() as connection:
            return {row.name for row in rows_among(connection, query, schema.needs.c.name, names)}

    def purge(self, expiry: Expiry) -> None:
        """A span goes with its success, and from then on no earlier time can be shown."""
        spans, successes, notes = schema.spans, schema.successes, schema.notes
        going = successes.select().where(expiry.takes(successes))
        is_void = sa.and_(
            spans.c.success.in_(going.with_only_columns(successes.c.id)),
            spans.c.file.in_(going.with_only_columns(successes.c.file)),
        )
        noted = sa.select(notes.c.value).where(notes.c.flow == expiry.flow, notes.c.name == HISTORY_FROM)
        with self._database.writing(durable=False) as connection:
            if last := connection.scalar(sa.select(sa.func.max(spans.c.retired_at)).where(is_void)):
                earlier = json.loads(connection.scalar(noted) or "0")
                write_notes(connection, expiry.flow, {HISTORY_FROM: max(last, earlier)})
                connection.execute(spans.delete().where(is_void))
            for table in _PURGED:
                connection.execute(table.delete().where(expiry.takes(table)))

    # The store's copy

    def rows(self, flow: str, after: float) -> dict[str, list[dict[str, Any]]]:
        """By table, the rows that were retired after this time, and the spans that began after it."""
        found = {}
        with self._database.reading() as connection:
            for table in _HISTORY:
                is_new: sa.ColumnElement[bool] = table.c.retired_at > after
                is_new |= table.c.since > after if table is schema.spans else sa.false()
                rows = connection.execute(table.select().where(table.c.flow == flow, is_new))
                found[table.name] = [dict(row) for row in rows.mappings()]
        return found

    def put_back(self, flow: str, copied: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> None:
        """Add rows from `rows`, given by table and id, once the ledger has the present facts."""
        with self._database.writing() as connection:
            for table in (one for one in _HISTORY if copied.get(one.name)):
                is_present = table.c.flow == flow, table.c.retired_at.is_(None)
                present = connection.execute(table.select().where(*is_present)).all()
                rows = [{**one, "flow": flow} for one in copied[table.name].values()]
                if table is schema.spans:
                    rows = _spans_to_put_back(connection, present, rows)
                else:
                    live = {one.id for one in present}
                    rows = [one for one in rows if one["id"] not in live]
                put_rows(connection, table.c.id, rows)


def _spans_to_put_back(
    connection: sa.Connection, present: Sequence[sa.Row[Any]], copied: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Catching up has just begun a span for each success that counts. Delete those that the copy has."""
    unended = {(one["success"], one["key"]): one for one in copied if not one["retired_at"]}
    doubled = [one.id for one in present if unended.pop((one.success, one.key), None)]
    for some in chunks(doubled):
        connection.execute(schema.spans.delete().where(schema.spans.c.id.in_(some)))
    # Those that are left in `unended` are of successes that no longer count.
    return [one for one in copied if unended.get((one["success"], one["key"])) is not one]


def _is_among(column: sa.Column[str], ids: Collection[str]) -> sa.ColumnElement[bool]:
    """The ids are written into the SQL, since there may be more than a statement can have parameters."""
    listed: sa.BindParameter[list[str]] = sa.bindparam(None, list(ids), expanding=True, literal_execute=True)
    return column.in_(listed) if ids else sa.false()


def _stories(connection: sa.Connection, is_wanted: Any) -> list[Story]:
    stories = {file.id: Story(file, [], []) for file in read_files_where(connection, is_wanted)}
    table, names = schema.versions, field_names(Version)
    query = sa.select(table.c.file, *(table.c[name] for name in names)).where(is_wanted(table))
    for file, *values in connection.execute(query.order_by(table.c.seen_at)):
        if file in stories:
            stories[file].versions.append(Version(**dict(zip(names, values, strict=True))))
    for span in _spans(connection, is_wanted(schema.spans)):
        if span.file in stories:
            stories[span.file].spans.append(span)
    # The row of a file that has been dropped still says what counted last.
    return [
        one if any(not span.until for span in one.spans) else one._replace(file=replace(one.file, counted=""))
        for one in stories.values()
    ]


def _spans(connection: sa.Connection, is_wanted: sa.ColumnElement[bool]) -> list[Span]:
    spans = schema.spans.c
    query = sa.select(spans.file, spans.success, spans.key, spans.since, spans.retired_at)
    return [Span(*row) for row in connection.execute(query.where(is_wanted).order_by(spans.since))]
