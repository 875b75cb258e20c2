"""One folder of mails: a connection to it, and a summary of each mail, which is kept up to date."""

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError

from data_engine.errors import UnavailableError
from data_engine.model.mail import MailServer
from data_engine.reading.formats.mails import LARGEST_MAIL
from data_engine.sources.mail.login import connect
from data_engine.sources.mail.summary import Summary, summarize
from data_engine.storage.atomic import replacing

_MOST_AT_ONCE = 500
_SAVE_EVERY = 5
"""Seconds. A first look at a large mailbox may be cut short, and the next then goes on from there."""

State = tuple[int, int, int]
"""`UIDVALIDITY`, which changes if the mails are numbered anew; the next number; and the count."""


class Mailbox:
    """The summaries are also kept in the file `cache`, for other processes. Losing it costs only time."""

    def __init__(self, server: MailServer, cache: Path | None) -> None:
        self._server, self._cache, self._lock = server, cache, threading.RLock()
        self._client: IMAPClient | None = None
        self._state: State = (0, 0, 0)
        self._mails: dict[int, Summary] = {}
        self._numbers: dict[str, list[int]] = {}

    def state(self) -> State:
        """It changes whenever a mail comes or goes. Asking takes one command, however many there are."""
        with self._opened() as (_, state):
            return state

    def mails(self) -> Mapping[int, Summary]:
        """By number, the mails that are there now."""
        with self._opened() as (client, state):
            self._catch_up(client, state)
            return self._mails

    def download(self, folder: str) -> list[bytes]:
        """The mails whose keys start with `folder`. There is one, unless it has gone or was copied."""
        with self._opened() as (client, state):
            self._catch_up(client, state)
            found = client.fetch(self._numbers.get(folder, []), ["BODY.PEEK[]"]).values()
            return [one[b"BODY[]"] for one in found if one.get(b"BODY[]")]

    @contextmanager
    def _opened(self) -> Iterator[tuple[IMAPClient, State]]:
        with self._lock:
            try:
                yield self._examine()
            except (OSError, ValueError, IMAPClientError, UnavailableError) as error:
                self._disconnect()
                kind = type(error) if isinstance(error, UnavailableError) else UnavailableError
                raise kind(f"The mailbox {self._server.name} cannot be used: {error}.") from None

    def _examine(self) -> tuple[IMAPClient, State]:
        """Open the folder read-only, so that not even a flag can change."""
        is_new, client = not self._client, self._client or connect(self._server)
        self._client = client
        try:
            found = client.select_folder(self._server.folder, readonly=True)
        except (OSError, IMAPClientAbortError):
            if is_new:
                raise
            self._disconnect()  # Servers close a connection that is idle, or whose token has expired.
            return self._examine()
        return client, (found[b"UIDVALIDITY"], found.get(b"UIDNEXT", 0), found[b"EXISTS"])

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(OSError):
                client.shutdown()

    def _catch_up(self, client: IMAPClient, state: State) -> None:
        if state == self._state and state[1]:
            return
        validity, known = self._load() or (self._state[0], self._mails)
        known = known if validity == state[0] else {}
        numbers = client.search("ALL") if state[2] else []
        mails, saved_at = {one: known[one] for one in numbers if one in known}, time.monotonic()
        for some in _batches(client, [one for one in numbers if one not in known]):
            mails |= some
            if time.monotonic() > saved_at + _SAVE_EVERY:
                self._save(state[0], mails)
                saved_at = time.monotonic()
        if mails != known:
            self._save(state[0], mails)
        # If a mail could not be had just now, the count differs, and the next look asks again.
        self._state, self._mails, self._numbers = (*state[:2], len(mails)), mails, {}
        for number, mail in mails.items():
            if mail.files:
                self._numbers.setdefault(mail.folder, []).append(number)

    def _load(self) -> tuple[int, dict[int, Summary]] | None:
        if self._cache:
            with suppress(OSError, ValueError, TypeError):
                validity, mails = json.loads(self._cache.read_bytes())
                return validity, {number: Summary(*mail) for number, mail in mails}
        return None

    def _save(self, validity: int, mails: Mapping[int, Summary]) -> None:
        if self._cache:
            with suppress(OSError), replacing(self._cache) as draft:
                draft.write_text(json.dumps([validity, list(mails.items())]))


def _batches(client: IMAPClient, numbers: list[int]) -> Iterator[dict[int, Summary]]:
    """Summarize mails, with no more than `LARGEST_MAIL` bytes of them in memory at once."""
    for start in range(0, len(numbers), _MOST_AT_ONCE):
        about = client.fetch(numbers[start : start + _MOST_AT_ONCE], ["RFC822.SIZE", "INTERNALDATE"])
        sizes = {number: one[b"RFC822.SIZE"] for number, one in about.items() if b"RFC822.SIZE" in one}
        waiting = sorted(sizes, key=sizes.__getitem__)
        while waiting:
            largest = max(sizes[waiting[-1]], 1)
            some = [waiting.pop() for _ in range(min(len(waiting), max(LARGEST_MAIL // largest, 1)))]
            part = "[HEADER]" if largest > LARGEST_MAIL else "[]"
            yield {
                number: summarize(data, sizes[number], about[number][b"INTERNALDATE"])
                for number, one in client.fetch(some, [f"BODY.PEEK{part}"]).items()
                if (data := one.get(f"BODY{part}".encode())) is not None
            }


def open_mailbox(server: MailServer, cache: Path | None) -> Mailbox:
    """All of a process's looks and runs share one connection. A forked process makes its own."""
    return _shared(server, cache, os.getpid())


@lru_cache(maxsize=64)
def _shared(server: MailServer, cache: Path | None, process: int) -> Mailbox:
    return Mailbox(server, cache)
