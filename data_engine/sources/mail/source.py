"""The attachments in a mailbox, as the files of a `Source`."""

import errno
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from data_engine.model.address import Address
from data_engine.model.files import FileVersion, Page
from data_engine.model.mail import MailRevision, MailServer, is_among, sender_of
from data_engine.model.seams import Source
from data_engine.reading.formats.mails import attachments
from data_engine.sources.mail.mailbox import open_mailbox
from data_engine.sources.mail.summary import Summary, digest_of
from data_engine.storage.names import short_hash


class MailSource:
    """`cache` is a folder in which to remember the mails that have been seen."""

    def __init__(self, address: Address, senders: Sequence[str], cache: Path | None = None) -> None:
        file = cache and cache / f"mailbox-{short_hash(str(address))}.json"
        self._mailbox, self._senders = open_mailbox(MailServer.at(address), file), senders

    def list(self, *, recursive: bool = True) -> Iterator[Page]:
        mails = self._mailbox.mails()
        yield self._page(mails) if recursive else Page()

    def digest(self) -> str:
        return repr(self._mailbox.state())

    def stat(self, key: str) -> FileVersion | None:
        # Mails that came in the same second decide each other's times.
        start = key.rpartition("/")[0].rpartition("-")[0]
        near = {number: one for number, one in self._mailbox.mails().items() if one.folder.startswith(start)}
        return next((file for file in self._page(near).files if file.key == key), None)

    def fetch(self, file: FileVersion, folder: Path) -> Path:
        mail, _, name = file.key.rpartition("/")
        for data in self._mailbox.download(mail):
            content = attachments(data).get(name)
            if content is not None and digest_of(content) == MailRevision.parse(file.revision).digest:
                (target := folder / file.key).parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                os.utime(target, (file.modified, file.modified))
                return target
        raise FileNotFoundError(file.key)

    def store(self, path: Path, key: str) -> None:
        raise _never_changed(key)

    def archive(self, file: FileVersion, to: Source, key: str, folder: Path) -> None:
        raise _never_changed(file.key)

    def delete(self, file: FileVersion) -> None:
        raise _never_changed(file.key)

    def _page(self, mails: Mapping[int, Summary]) -> Page:
        page, files, in_its_second = Page(), dict[str, FileVersion](), Counter[tuple[str, float]]()
        for _, mail in sorted(mails.items()):
            sender = sender_of(mail.folder)
            stranger = "" if is_among(sender, self._senders) else f"{sender} is not among the senders"
            if why := mail.distrust or stranger:
                page.ignored |= {f"{mail.folder}/{name}": why for name in mail.files}
                continue
            if mail.problem:
                page.unreadable[mail.folder] = mail.problem
            # A server's times are whole seconds. Within one, the mail that came later is later.
            time = mail.received + in_its_second[sender, mail.received] / 1000
            in_its_second[sender, mail.received] += 1
            for name, (revision, size) in mail.files.items():
                key = f"{mail.folder}/{name}"
                files.setdefault(key, FileVersion(key, revision, size, time, changed=0))
        page.files = list(files.values())
        page.ignored = {key: why for key, why in page.ignored.items() if key not in files}
        return page


def _never_changed(key: str) -> PermissionError:
    return PermissionError(errno.EACCES, "a mailbox is never changed", key)
