"""Leaving a server alone after it has failed. The ledger has the waits, so all processes share them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from data_engine.errors import RefusedLoginError, ThrottledError, UnavailableError
from data_engine.ledger.ledger import Ledger
from data_engine.model.address import Address
from data_engine.storage.names import short_hash

WAITS = (0, 2, 5, 10, 30, 60)
LOGIN_WAITS = (120, 600, 2100)
"""Seconds, by how many tries in a row have failed. Servers often count refused logins over half an hour."""
LOGIN_DIGITS = 3
"""So much of a hash tells nearly any new password from the old one, and is too little to recover it."""
_LONGEST_WAIT = 3600
_SERVERS = "(servers)"
"""The ledger has these notes under this name in place of a flow's id."""


@contextmanager
def backing_off(ledger: Ledger, address: Address, *, after_any_failure: bool = True) -> Iterator[None]:
    """Raise the last error again, without entering the block, until it is time for the next try.

    A refused login holds for every folder that has this login, until the flow is given other credentials.
    Without `after_any_failure`, only that and throttling start a wait.
    """
    if not address.url:
        yield
        return
    login = short_hash(*address.url.split("/")[:3], address.url.partition("?")[2], repr(address.options))[
        :LOGIN_DIGITS
    ]
    server, place = f"{'/'.join(str(address).split('/')[:3])} {login}", f"{address}/ {login}"
    notes = {name: note for name, note in ledger.notes(_SERVERS).items() if name in (server, place)}
    for note in notes.values():
        if note["at"] <= time.time() < note["at"] + note["wait"]:
            raise UnavailableError(note["reason"])
    try:
        yield
    except UnavailableError as error:
        name, waits = (server, LOGIN_WAITS) if isinstance(error, RefusedLoginError) else (place, WAITS)
        if not (after_any_failure or isinstance(error, RefusedLoginError | ThrottledError)):
            raise
        tries = notes.get(name, {}).get("tries", 0) + 1
        asked = min(error.seconds, _LONGEST_WAIT) if isinstance(error, ThrottledError) else 0
        wait, reason = max(waits[min(tries, len(waits)) - 1], asked), str(error)
        if wait > WAITS[-1]:
            reason += (
                f" It is tried again at {time.strftime('%H:%M %Z', time.localtime(time.time() + wait))}."
            )
        ledger.set_notes(
            _SERVERS, {name: {"at": time.time(), "wait": wait, "tries": tries, "reason": reason}}
        )
        raise UnavailableError(reason) from error
    if notes:
        ledger.set_notes(_SERVERS, dict.fromkeys(notes))
