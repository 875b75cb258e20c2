"""Leaving a server alone after it has failed.

The waits are files in a project's state folder, so that its processes share them. They cannot be in the
ledger, whose own server may be the one that refuses a login.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from data_engine.errors import RefusedLoginError, ThrottledError, UnavailableError
from data_engine.model.address import without_secrets
from data_engine.storage.atomic import replacing
from data_engine.storage.names import short_hash

WAITS = (0, 2, 5, 10, 30, 60)
LOGIN_WAITS = (120, 600, 2100)
"""Seconds, by how many tries in a row have failed. Servers often count refused logins over half an hour."""
LOGIN_DIGITS = 3
"""So much of a hash tells nearly any new password from the old one, and is too little to recover it."""
_LONGEST_WAIT = 3600


@contextmanager
def backing_off(state: Path, url: str, options: object, *, after_any_failure: bool = False) -> Iterator[None]:
    """Raise the last error again, without entering the block, until it is time for the next try.

    A refused login stops every folder that has this login, until the flow is given other credentials.
    Without `after_any_failure`, only that and throttling start a wait. A local path has no `url`.
    """
    if not url:
        yield
        return
    login = short_hash(*url.split("/")[:3], url.partition("?")[2], repr(options))[:LOGIN_DIGITS]
    of_server = state / "waits" / short_hash(*without_secrets(url).split("/")[:3], login)
    of_place = state / "waits" / short_hash(f"{without_secrets(url)}/", login)
    notes = {file: note for file in (of_server, of_place) if (note := _note_in(file))}
    for note in notes.values():
        if note["at"] <= time.time() < note["at"] + note["wait"]:
            raise UnavailableError(note["reason"])
    try:
        yield
    except UnavailableError as error:
        if not (after_any_failure or isinstance(error, RefusedLoginError | ThrottledError)):
            raise
        file = of_server if isinstance(error, RefusedLoginError) else of_place
        note = _next_note(error, notes.get(file, {}).get("tries", 0) + 1)
        with suppress(OSError), replacing(file) as draft:
            draft.write_text(json.dumps(note))
        raise UnavailableError(note["reason"]) from error
    for file in notes:
        file.unlink(missing_ok=True)


def _next_note(error: UnavailableError, tries: int) -> dict[str, Any]:
    waits = LOGIN_WAITS if isinstance(error, RefusedLoginError) else WAITS
    asked = min(error.seconds, _LONGEST_WAIT) if isinstance(error, ThrottledError) else 0
    wait, reason = max(waits[min(tries, len(waits)) - 1], asked), str(error)
    if wait > WAITS[-1]:
        reason += f" It is tried again at {time.strftime('%H:%M %Z', time.localtime(time.time() + wait))}."
    return {"at": time.time(), "wait": wait, "tries": tries, "reason": reason}


def _note_in(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(file.read_bytes()))
    return {}
