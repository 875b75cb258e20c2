"""Which files have problems, which are late, and who is to hear of each. This is worked out from a look."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from data_engine.model.facts import Column, File
from data_engine.model.files import base_name
from data_engine.model.mail import MailRevision, is_among, sender_of
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import REJECTS
from data_engine.planning.order import group_of
from data_engine.planning.present import has_retries_left
from data_engine.runtime.feedback import letters
from data_engine.runtime.looking.arrivals import lateness_of
from data_engine.runtime.looking.look import Look
from data_engine.storage.names import short_hash

_MOST_LATE = 1000
_OVER = ("superseded", "rejected")


class BadFile(NamedTuple):
    file: File
    rejects: str
    """The name of the file's rejects in the store."""
    has_failed: bool
    misfit: Column | None = None
    """In place of rejects, a column of text, with the kind that other files give it."""

    @property
    def id(self) -> str:
        return short_hash(self.file.version.id, self.rejects, str(self.misfit or self.has_failed))

    @property
    def outcome(self) -> str:
        return (
            "Nothing in this file was loaded." if self.has_failed else "The rows with problems were left out."
        )


def bad_files(look: Look) -> Iterator[BadFile]:
    """The listed files that have failed for their data, or have rejects, and that nothing has replaced."""
    facts = look.facts
    for file in (facts.files[key] for key in sorted(facts.listed.keys() & facts.files.keys())):
        failure, latest = file.setback("steps"), file.latest
        if look.statuses[file.key].state in _OVER or _is_named_as_a_lookup(file):
            continue
        if failure:
            if failure.rejects:
                yield BadFile(file, failure.rejects, True)
        elif file.key in facts.choice.misfits:
            yield BadFile(file, "", True, facts.choice.misfits[file.key])
        elif latest and latest.version == file.version.id and REJECTS not in look.flow.outputs:
            rejects = (one for one in latest.results if one.output == REJECTS and one.rows and one.stored)
            yield from (BadFile(file, one.stored, False) for one in islice(rejects, 1))


def _is_named_as_a_lookup(file: File) -> bool:
    """Whether it has a lookup's base name. Its rejects and that lookup's could then not be told apart."""
    attempt = file.setback("steps") or file.latest
    used = (name.partition(":") for name in (attempt.uses if attempt else ()))
    return any(kind == "lookup" and base_name(path) == base_name(file.key) for kind, _, path in used)


def judged_versions(look: Look) -> set[str]:
    """The ids of the versions that have loaded, been passed over, or failed with no retry left."""
    return {
        file.version.id
        for key, file in look.facts.files.items()
        if key in look.statuses
        and look.statuses[key].state in (*_OVER, "failed", "done", "archived", "outdated", "held")
        if not (file.setback("read") or ((one := file.setback("steps")) and has_retries_left(one)))
    }


def recipients_of(flow: FlowSpec, file: File) -> list[str]:
    """Its contacts, or else its sender. A file that is not its sender's to deliver goes only back to them."""
    assert flow.feedback_to
    fields = flow.fields_of(file.key) or {}
    contacts = flow.feedback_to.addresses_for(fields)
    if not flow.places.is_mailbox:
        return contacts
    sender = sender_of(file.key)
    if contacts and not flow.feedback_to.why_not_from(sender, fields):
        others = [one for one in contacts if one != sender]
        return others if MailRevision.parse(file.revision).is_automatic else contacts
    return _sender_if_a_person(flow, file)


def reminders(look: Look, since: float) -> Iterator[letters.Letter]:
    """One for each file that has become late after `since`."""
    flow, late = look.flow, look.lateness
    before = late and late.count and lateness_of(look.listing, replace(look.facts, now=since), look.statuses)
    if not (late and before and flow.feedback_to and flow.expected_files):
        return
    latest = sorted(look.facts.files.values(), key=lambda file: file.version.time)
    by_group = {
        group_of(fields, (*flow.expected_files.each,)): file
        for file in (latest if flow.places.is_mailbox else ())
        if file.counted and (fields := flow.fields_of(file.key))
    }
    for awaited in islice(late.overdue(), _MOST_LATE):
        to = flow.feedback_to.addresses_for(late.groups[awaited.group])
        if not to and awaited.group in by_group:
            to = _sender_if_a_person(flow, by_group[awaited.group])
        if to and not (before.is_late(awaited) or late.is_on_its_way(awaited)):
            letter_id = short_hash(flow.id, flow.expected_files.every, str(awaited.period), *awaited.group)
            yield letters.reminder(letter_id, to, late.name_of(awaited), late.deadline_of(awaited.period))


def _sender_if_a_person(flow: FlowSpec, file: File) -> list[str]:
    sender = sender_of(file.key)
    is_person = is_among(sender, flow.trigger.senders) and not MailRevision.parse(file.revision).is_automatic
    return [sender] if is_person else []
