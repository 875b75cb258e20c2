"""Running a batch with `latest_by` again with an earlier file, when the latest file of a group fails."""

from dataclasses import replace

from data_engine.errors import DataError
from data_engine.model.records import Record
from data_engine.planning.present import has_retries_left
from data_engine.runtime import failures
from data_engine.runtime.looking.listing import fallback_dependencies
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.fetching import defers_downloads, fetch_the_rest, fetch_unit


def with_earlier_file(failed: Attempt, cause: BaseException, failure: Record) -> Attempt | None:
    """A new attempt in which the file at fault is replaced by the one before it, if there is one.

    `failure` is the record that the failed attempt would leave.
    """
    run, listing = failed.run, failed.run.listing
    if (bad := _file_at_fault(failed, cause)) is None:
        return None
    # A batch that succeeds is not retried, so an error that may pass must use up its retries first.
    if has_retries_left(failure) and not (failed.previous and bad in failed.previous.failed_members):
        return None
    groups = ([latest, *earlier] for latest, earlier in listing.earlier.items())
    if (
        earlier := next((group[group.index(bad) + 1] for group in groups if bad in group[:-1]), None)
    ) is None:
        return None
    files = {key: file for key, file in listing.files.items() if key != bad}
    run = replace(run, listing=replace(listing, files=files | {earlier: listing.superseded[earlier]}))
    try:
        fetched = fetch_unit(run, failed.fetched.unit, failed.base_record, failed.downloads)
        fetched.paths |= {key: path for key, path in failed.fetched.paths.items() if key != bad}
        if not defers_downloads(run.flow):
            fetch_the_rest(run, fetched, failed.downloads)
    except OSError:
        return None
    # The record keeps the revision and digest of the latest files, so that mending one runs the batch again.
    fetched.digest = failed.fetched.digest
    passed_over = {**failed.base_record.failed_members, bad: failure.reason}
    base_record = replace(failed.base_record, members=fetched.members, failed_members=passed_over)
    attempt = Attempt(run, fetched, base_record, failed.removals, failed.downloads)
    attempt.dependency_values = failed.dependency_values | fallback_dependencies(listing, passed_over)
    attempt.report.warnings = [
        f"An earlier file counts in the place of one that failed. {why}" for why in passed_over.values()
    ]
    return attempt


def _file_at_fault(attempt: Attempt, cause: BaseException) -> str | None:
    """The file on which `map` or `read_file` raised, unless trying another could hide a fault or do harm."""
    if failures.is_about_system(cause) or attempt.has_external_effect or attempt.databases.changed_by_steps():
        return None
    path = attempt.failed_items.get(id(cause)) or (
        attempt.being_read if isinstance(cause, DataError) else None
    )
    return next((key for key, fetched in attempt.fetched.paths.items() if fetched == path), None)
