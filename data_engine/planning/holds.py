"""The files that cannot count until a person approves them: rejected ones, strangers and copies."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Literal, NamedTuple

from data_engine.model.facts import Decision, File
from data_engine.model.mail import sender_of
from data_engine.model.pattern import comparable
from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.planning.candidates import Groups, has_failed
from data_engine.planning.order import as_people_count, resend_group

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


def without_held(
    flow: FlowSpec, all_files: Mapping[str, File], groups: Groups
) -> tuple[Groups, dict[str, Hold]]:
    """The candidates that may count, and by key why the others may not."""
    if not flow.places.unit_has_file:
        return groups, {}
    with_results = (one.file for group in groups.values() for one in group)
    failing = (file for file in all_files.values() if file.setbacks and file.decisions and not file.gone_at)
    files = {file.key: file for file in (*with_results, *failing) if can_be_held(file)}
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


def held_unmade(flow: FlowSpec, files: Mapping[str, File]) -> dict[str, Hold]:
    """Where the steps write by hand, a new file is held before they run, since afterwards it is too late."""
    new = [one for one in files.values() if not one.successes and one.version.digest and not one.gone_at]
    if not (new and flow.places.per_file) or all(map(can_be_held, files.values())):
        return {}
    holds = {one.key: hold for one in new if (hold := hold_on(flow, _delivery(one)))}
    unmade = {one.key for one in new} - holds.keys()
    deliveries = {key: _delivery(one) for key, one in files.items() if one.counted or key in unmade}
    for copy, original in _originals(deliveries).items():
        if copy not in unmade and deliveries[copy].digest == deliveries[original].digest:
            copy, original = original, copy  # The copy came first, and its work cannot be taken back.
        replaces_it = resend_group(flow, copy) == resend_group(flow, original)
        if copy in unmade and not (replaces_it or _is_approved(deliveries[copy])):
            holds[copy] = _as_a_copy_of(original)
    return holds


def may_be_held_unmade(flow: FlowSpec, listed: Collection[str], files: Mapping[str, File]) -> list[str]:
    """The new files whose names give cause to read them first. The likeliest to count leads."""
    new = [key for key in listed if key not in files or not files[key].successes]
    made = [one for one in files.values() if one.successes] if new else []
    if not (new and flow.places.per_file) or (made and all(map(can_be_held, made))):
        return []
    plain = {key: without_marks(key) for key in {*listed, *files}}
    namesakes = Counter(plain.values())
    copies = sorted((key for key in new if namesakes[plain[key]] > 1), key=len)
    known = new if flow.expected_files or flow.feedback_to else files.keys() & new
    return copies + [key for key in known if hold_on(flow, _delivery(files.get(key) or File(key=key)))]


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
    for key, original in _originals(deliveries).items():
        copy, theirs = deliveries[key], deliveries[original]
        is_original_new = theirs.digest == copy.digest != theirs.shown_digest
        if (copy.shown_digest != copy.digest or is_original_new) and not _is_approved(copy):
            yield key, _as_a_copy_of(original)


def copies_to_note(files: Mapping[str, File]) -> dict[str, dict[str, str]]:
    """By key, a finding that keeps a copy held however often its original is edited."""
    batch = files[WHOLE].shown if WHOLE in files else None
    deliveries = {
        key: in_batch(file, batch.members) if batch else _delivery(file)
        for key, file in files.items()
        if key and not file.gone_at
    }
    subjects = (
        (key, {"original": original, "bytes": deliveries[key].digest})
        for key, original in _originals(deliveries).items()
        if deliveries[key].shown_digest != deliveries[key].digest
    )
    return {key: subject for key, subject in subjects if files[key].finding("copy") != subject}


def in_batch(file: File, shown: Mapping[str, str]) -> Delivery:
    """`shown` are the members of the batch's result that counts."""
    return Delivery(file, file.version.digest, file.key if file.key in shown else "", shown.get(file.key, ""))


def is_withdrawn(file: File) -> bool:
    return (said := _last_word(file)) is not None and said.kind == "reject"


def about(file: File) -> dict[str, str]:
    """The subject of a decision to approve or reject a file as a whole."""
    return {"key": file.key, "digest": _delivery(file).digest}


def why_not_theirs(flow: FlowSpec, file: File) -> str | None:
    """Why `contacts` does not let a mail's sender deliver it. One that counts already goes on counting."""
    if flow.feedback_to and flow.places.is_mailbox and not file.counted:
        return flow.feedback_to.why_not_from(sender_of(file.key), flow.fields_of(file.key) or {})
    return None


def _as_a_copy_of(original: str) -> Hold:
    return Hold("held", f"it is a copy of {original}, whose rows it would double")


def _originals(deliveries: Mapping[str, Delivery]) -> dict[str, str]:
    """For each file with the bytes that a file of its name without a mark has or had, that file's key."""
    by_digest, found = defaultdict[str, list[str]](list), dict[str, str]()
    for key, (file, digest, _, shown_digest) in deliveries.items():
        for one in {digest, shown_digest, *(success.digest for success in file.successes)} - {""}:
            by_digest[one].append(key)
        noted = file.finding("copy") if file.decisions else {}
        if noted.get("bytes") == digest and is_marked(key, noted["original"]):
            found[key] = noted["original"]
    for digest, keys in by_digest.items():
        firsts: dict[str, str] = {}
        for key in sorted(keys, key=lambda key: (len(key), as_people_count(key))) if len(keys) > 1 else ():
            first = firsts.setdefault(without_marks(key), key)
            if first != key and deliveries[key].digest == digest:
                found[key] = first
    return {key: original for key, original in found.items() if original in deliveries}


def _delivery(file: File, digest: str = "") -> Delivery:
    newest = file.version if has_failed(file) else file.latest or file.version
    shown, digest = file.shown, digest or newest.digest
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


def is_marked(key: str, original: str) -> bool:
    """Whether a name is another with the mark of a copy."""
    return len(key) > len(original) and without_marks(key) == without_marks(original)


def without_marks(key: str) -> str:
    folder, name = posixpath.split(key)
    stem, suffix = posixpath.splitext(name)
    return posixpath.join(folder, _MARKS_OF_A_COPY.sub("", stem) + suffix).casefold()
