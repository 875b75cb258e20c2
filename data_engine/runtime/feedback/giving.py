"""Bringing a flow's feedback up to date after a look: the workbooks in its folder, and the mails."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from data_engine.errors import RefusedLoginError, UnavailableError, describe_error
from data_engine.filesystems.folders import open_folder
from data_engine.model.feedback import SmtpServer
from data_engine.model.files import base_name
from data_engine.model.mail import MailRevision
from data_engine.runtime.feedback import letters, owing
from data_engine.runtime.feedback.problems import cells_of_another_kind, problems_of
from data_engine.runtime.feedback.record import Record
from data_engine.runtime.looking.listing import fetch
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.names import short_hash

RETRY_AFTER = 60
RETRY_LOGIN_AFTER = 900
TIME_IN_A_TICK = 10
"""Seconds after which no more is begun. The next look goes on."""


def give_feedback(opened: OpenFlow, look: Look, *, seconds: float = TIME_IN_A_TICK) -> None:
    """Nothing that goes wrong here stops a load. It goes in the ledger's note, which `status` shows."""
    with suppress(UnavailableError, OSError):
        if not opened.flow.feedback_to:
            if "feedback" in opened.notes():  # If it is turned on again, it starts afresh.
                opened.ledger.set_notes(opened.id, {"feedback": None})
            return
        lock = opened.ledger.lock(f"feedback {opened.id}", opened.id)
        # Until the ledger has caught up and the source is listed, nobody can tell what is owed.
        if look.found and not look.listing.unreachable and lock.try_acquire():
            try:
                _Round(opened, look, time.monotonic() + seconds).run()
            finally:
                lock.release()


class _Round:
    def __init__(self, opened: OpenFlow, look: Look, deadline: float) -> None:
        self._opened, self._look, self._flow, self._deadline = opened, look, opened.flow, deadline
        self._record, self._bad = Record.load(opened), list(owing.bad_files(look))
        self._saved = deepcopy(self._record)
        self._problems: list[str] = []

    def run(self) -> None:
        """In the ledger's note, `mails` is the source that is mailed for. The rest says what has failed."""
        assert self._flow.feedback_to
        before, smtp = self._opened.notes().get("feedback", {}), self._flow.feedback_to.smtp
        note: dict[str, Any] = {"mails": bool(smtp) and self._flow.source_id}
        self._record.blameless &= {one.id for one in self._bad}
        if smtp:
            self._settle(is_first=before.get("mails") != note["mails"] or not self._record.since)
            note["smtp"] = _tried(partial(self._mail, SmtpServer.parse(smtp)), before.get("smtp"))
            self._problems += self._record.troubles.values()
        note["folder"] = _tried(self._fill_folder, before.get("folder"))
        self._save()
        note["problems"] = [
            *(note[part]["why"] for part in ("smtp", "folder") if note.get(part)),
            *self._problems,
        ][:10]
        for problem in set(note["problems"]) - set(before.get("problems", ())):
            logging.getLogger("data_engine").warning("%s: %s", self._flow.id, problem)
        if note != before:
            self._opened.ledger.set_notes(self._opened.id, {"feedback": note})

    def _settle(self, *, is_first: bool) -> None:
        """Note which versions owe no mail. Only a version's first verdict is mailed, even after new code."""
        record, facts = self._record, self._look.facts
        versions = {file.version.id for file in facts.files.values()}
        unread = [(key, one.revision) for key, one in facts.listed.items() if facts.is_unread(key)]
        ignored = set(map(short_hash, self._look.listing.ignored))
        if is_first:
            record.settled = versions | {short_hash(*one) for one in unread}
        if is_first or record.code != self._flow.origin.digest:
            record.code, record.since = self._flow.origin.digest, facts.now
        # A file that was there at first, or was ignored, has a version only once it has been read.
        unsettled = (file for file in facts.files.values() if file.version.id not in record.settled)
        old = {file.version.id for file in unsettled if record.settled & _marks(file.key, file.revision)}
        good = owing.judged_versions(self._look) - {one.file.version.id for one in self._bad}
        current = versions.union(*(_marks(*one) for one in unread))
        record.settled = (record.settled | old | good) & current | ignored

    def _mail(self, server: SmtpServer) -> None:
        record, late = self._record, list(owing.reminders(self._look, self._record.since))
        current = {*(one.file.version.id for one in self._bad), *(one.id for one in late)}
        record.troubles = {name: why for name, why in record.troubles.items() if name in current}
        owed = chain(self._letters(), (one for one in late if one.id not in record.reminded))
        if (first := next(owed, None)) is None:
            return
        put_off = None
        with letters.connected(server) as smtp:
            for letter in chain([first], owed):
                done = record.settled if letter.attachment else record.reminded
                what = f'The mail "{letter.subject}" to {", ".join(letter.to)}'
                code, said = letters.send(
                    smtp, server.sender, letter, partial(self._begin, letter, done, what)
                )
                record.troubles.pop(letter.id, None)
                done.add(letter.id)
                if code >= 500:
                    record.troubles[letter.id] = f"{what} was refused, and is not sent again: {said}"
                elif code >= 400:
                    done.remove(letter.id)
                    put_off = f"{what} was put off: {said}"
                self._save()
                if time.monotonic() > self._deadline:
                    break
        if put_off:
            raise UnavailableError(put_off)

    def _begin(self, letter: letters.Letter, done: set[str], what: str) -> None:
        """A server cannot be asked what it has taken. So a mail cut short is reported, not repeated."""
        done.add(letter.id)
        self._record.troubles[letter.id] = (
            f"{what} was cut short and may not have arrived. It is not sent again."
        )
        self._save()

    def _letters(self) -> Iterator[letters.Letter]:
        owed = owing.judged_versions(self._look) - self._record.settled
        for bad in (one for one in self._bad if one.file.version.id in owed):
            file, name = bad.file, base_name(self._name_of(bad))
            if not (to := owing.recipients_of(self._flow, file)) or bad.id in self._record.blameless:
                self._record.settled.add(file.version.id)
            elif content := self._workbook(bad):
                answers = MailRevision.parse(file.revision) if self._flow.places.is_mailbox else None
                workbook = _workbook_name(name), content
                yield letters.about_problems(file.version.id, to, name, bad.outcome, workbook, answers)

    def _fill_folder(self) -> None:
        if not (address := self._flow.feedback_folder):
            return
        folder, record = open_folder(address), self._record
        wanted = {_workbook_name(self._name_of(one)): one for one in self._bad}
        there = folder.signatures(list(record.written))
        for name, bad in wanted.items():
            if (record.written.get(name) != bad.id or name not in there) and (content := self._workbook(bad)):
                folder.write({name: content})
                record.written[name] = bad.id
        over = [name for name in record.written if name not in wanted or wanted[name].id in record.blameless]
        if over:
            folder.delete(over)
            record.written = {name: made for name, made in record.written.items() if name not in over}

    def _workbook(self, bad: owing.BadFile) -> bytes | None:
        """`None` if nothing is the sender's to correct, or if it cannot be made just now."""
        from data_engine.runtime.feedback.workbook import workbook_of

        look, name = self._look, self._name_of(bad)
        must_wait = look.facts.is_unread(bad.file.key) or time.monotonic() > self._deadline
        if must_wait or bad.id in self._record.blameless:
            return None
        try:
            with tempfile.TemporaryDirectory() as scratch:
                path = fetch(self._opened, look.listing, look.listing.files[name], Path(scratch))
                rejects = (
                    cells_of_another_kind(self._flow, name, path, bad.misfit)
                    if bad.misfit
                    else self._opened.store.frame(bad.rejects)
                )
                problems, own = problems_of(self._flow, name, path, rejects)
            if problems:
                return workbook_of(base_name(name), bad.outcome, problems, own)
            self._record.blameless.add(bad.id)
        except Exception as error:  # One odd file must not keep the others' senders waiting.
            self._problems.append(f"The feedback on {name} cannot be made. {describe_error(error)}")
        return None

    def _name_of(self, bad: owing.BadFile) -> str:
        return self._flow.places.file_name(bad.file.key) or ""

    def _save(self) -> None:
        if self._record != self._saved:
            self._record.save(self._opened)
            self._saved = deepcopy(self._record)


def _marks(key: str, revision: str) -> set[str]:
    """Ids for a file with no version yet: one if it was ignored, and one if it was there before `smtp`."""
    return {short_hash(key), short_hash(key, revision)}


def _workbook_name(name: str) -> str:
    return f"{name.removesuffix('.xlsx')} - problems.xlsx"


def _tried(work: Callable[[], None], failure: dict[str, Any] | None) -> dict[str, Any] | None:
    """Do the work, unless it is resting after a failure. Gives its failure now, if it has one."""
    if failure and time.time() < failure["until"]:
        return failure
    try:
        work()
    except (UnavailableError, OSError) as error:
        wait = RETRY_LOGIN_AFTER if isinstance(error, RefusedLoginError) else RETRY_AFTER
        return {
            "why": f"Feedback is delayed, and will be tried again. {describe_error(error)}",
            "until": time.time() + wait,
        }
    return None
