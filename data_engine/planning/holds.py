"""The files that cannot count until a person approves them: rejected ones, strangers and copies."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Literal, NamedTuple

from data_engine.model.facts import Decision, File
from data_engine.model.mail import sender_of
from data_engine.model.pattern import comparable
from data_engine.model.spec import FlowSpec
from data_engine.planning.candidates import Groups, has_failed
from data_engine.planning.order import as_people_count

_COPY_WORD = "copy|kopie|copie|copia|cópia|kopia|kopi"
_MARKS_OF_A_COPY = re.compile(
    rf"^copy (\(\d+\) )?of |((\s*[-_]\s*|\s)({_COPY_WORD})(\s\d+)?|\s?\(\d{{1,3}}\)|~\d+)+$", re.I
)
"""What file managers, browsers and an archive add to a name that is taken."""


class Hold(NamedTuple):
    state: Literal["held", "rejected"]
    reason: str


class Delivery(NamedTuple):
    """A file with the bytes that would count."""

    file: File
    digest: str
    shown_as: str = ""
    shown_digest: str = ""
    """Its name and its bytes in what counts so far."""


def without_held(flow: FlowSpec, groups: Groups) -> tuple[Groups, dict[str, Hold]]:
    """The candidates that may count, and by key why the others may not."""
    if not flow.places.unit_has_file:
        return groups, {}
    files = {one.file.key: one.file for group in groups.values() for one in group if can_be_held(one.file)}
    holds = {key: hold for key, file in files.items() if (hold := hold_on(flow, _delivery(file)))}
    if holds:
        groups = {name: [one for one in some if one.file.key not in holds] for name, some in groups.items()}
    firsts = (some[0] for some in groups.values() if some and some[0].file.key in files)
    copies = dict(copies_among({one.file.key: _delivery(one.file, one.success.digest) for one in firsts}))
    for name, some in groups.items() if copies else ():
        if some and some[0].file.key in copies:
            groups[name] = [one for one in some if one.success.digest != some[0].success.digest]
    return groups, holds | copies


def can_be_held(file: File) -> bool:
    """What a file's steps have written by hand is there already, so only declared outputs can wait."""
    latest = file.latest
    if latest and (latest.own_sql or any(one.match and not one.by_sink for one in latest.results)):
        return False
    return all(one.by_sink for one in file.written)


def hold_on(flow: FlowSpec, delivery: Delivery) -> Hold | None:
    """Why a file cannot count, whatever other files there are."""
    file = delivery.file
    if (said := _last_word(file)) and said.kind == "reject":
        if said.subject["digest"] in (delivery.digest, file.version.digest):
            return Hold("rejected", said.as_text())
        return Hold("held", f"it has changed since it was {said.as_text()}")
    if not _is_approved(delivery) and (why := next(_doubts_about(flow, delivery), None)):
        return Hold("held", why)
    return None


def copies_among(deliveries: Mapping[str, Delivery]) -> Iterator[tuple[str, Hold]]:
    """The files that would double the rows of another. Two that count together already go on counting."""
    by_digest: dict[str, list[str]] = defaultdict(list)
    for key, delivery in deliveries.items():
        by_digest[delivery.digest].append(key)
    for digest, keys in by_digest.items():
        originals: dict[str, str] = {}
        for key in sorted(keys, key=lambda key: (len(key), as_people_count(key))) if len(keys) > 1 else ():
            original = originals.setdefault(without_marks(key), key)
            have_counted = deliveries[key].shown_digest == deliveries[original].shown_digest == digest
            if original != key and digest and not (have_counted or _is_approved(deliveries[key])):
                yield key, Hold("held", f"it is a copy of {original}, whose rows it would double")


def is_withdrawn(file: File) -> bool:
    return (said := _last_word(file)) is not None and said.kind == "reject"


def about(file: File) -> dict[str, str]:
    """The subject of a decision to approve or reject a file as a whole."""
    return {"key": file.key, "digest": file.version.digest if has_failed(file) else _delivery(file).digest}


def why_not_theirs(flow: FlowSpec, file: File) -> str | None:
    """Why `contacts` does not let a mail's sender deliver it. One that counts already goes on counting."""
    if flow.feedback_to and flow.places.is_mailbox and not file.counted:
        return flow.feedback_to.why_not_from(sender_of(file.key), flow.fields_of(file.key) or {})
    return None


def _delivery(file: File, digest: str = "") -> Delivery:
    shown, digest = file.shown, digest or (file.latest or file.version).digest
    return Delivery(file, digest, shown.key, shown.digest) if shown else Delivery(file, digest)


def _doubts_about(flow: FlowSpec, delivery: Delivery) -> Iterator[str]:
    """Each reason to think that a file is not what its name says."""
    if why := why_not_theirs(flow, delivery.file):
        yield why
    if not (flow.expected_files and (fields := flow.fields_of(delivery.file.key))):
        return
    counts_as = (delivery.shown_as and flow.fields_of(delivery.shown_as)) or {}
    for name, listed in flow.expected_files.each.items():
        if (value := fields[name]) not in listed and value != counts_as.get(name):
            spellings = {comparable(one): one for one in listed}
            near = get_close_matches(comparable(value), spellings, 1)
            advice = f" If it means {spellings[near[0]]}, rename it." if near else ""
            yield f'expect_files does not list the {name} "{value}".{advice}'.removesuffix(".")


def _last_word(file: File) -> Decision | None:
    return next((one for one in reversed(file.decisions) if "digest" in one.subject), None)


def _is_approved(delivery: Delivery) -> bool:
    said, subject = _last_word(delivery.file), {"key": delivery.file.key, "digest": delivery.digest}
    return said is not None and said.kind == "approve" and said.subject == subject


def without_marks(key: str) -> str:
    folder, name = posixpath.split(key)
    stem, suffix = posixpath.splitext(name)
    return posixpath.join(folder, _MARKS_OF_A_COPY.sub("", stem) + suffix).casefold()
