"""Where a flow's files are listed and fetched. Each kind of source is one module here.

A source follows the protocol `Source` in `model/seams.py`. `local.py` serves paths, and `remote.py` serves
every URL that fsspec knows, through `filesystems/`. `mail/` serves mailboxes.
Any other kind is a new module, named in `KINDS`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from data_engine.model.address import Address, scheme_of
from data_engine.model.seams import Source
from data_engine.sources.local import LocalSource
from data_engine.sources.remote import RemoteSource

KINDS: dict[str, Callable[[Address], Source]] = {}
"""The sources that do not go through fsspec, each under its URL scheme."""


def open_source(address: Address, senders: Sequence[str] = (), cache: Path | None = None) -> Source:
    """Opening connects to nothing, so it cannot fail because a server is down.

    A mailbox takes only mail from `senders`, and remembers what it has seen in the folder `cache`.
    """
    if address.path:
        return LocalSource(address.path)
    if address.is_mailbox:
        from data_engine.sources.mail.source import MailSource  # It needs the extra `mail`.

        return MailSource(address, senders, cache)
    return KINDS.get(scheme_of(address.url), RemoteSource)(address)
