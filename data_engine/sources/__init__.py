"""Where a flow's files are listed and fetched. Each kind of source is one module here.

A source follows the protocol `Source` in `model/seams.py`. `local.py` serves paths, and `remote.py` serves
every URL that fsspec knows, through `filesystems/`. `mail/` serves mailboxes, and is opened with a flow's
`senders`. Any other kind is a new module, named in `KINDS`.
"""

from collections.abc import Callable

from data_engine.model.address import Address
from data_engine.model.seams import Source
from data_engine.sources.local import LocalSource
from data_engine.sources.remote import RemoteSource

KINDS: dict[str, Callable[[Address], Source]] = {}
"""The sources that do not go through fsspec, each under its URL scheme."""


def open_source(address: Address) -> Source:
    """Opening connects to nothing, so it cannot fail because a server is down."""
    if address.path:
        return LocalSource(address.path)
    return KINDS.get(address.url.partition("://")[0].lower(), RemoteSource)(address)
