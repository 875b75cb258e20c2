"""Connections to remote files, for sources and destinations alike: `with connected(address) as (fs, root)`.

`protocols.py` has the table of protocols. Each one's module has a subclass of its fsspec file system, which
adds timeouts and works around the library's faults. That module is imported on first use, since it needs
an extra.
"""

from data_engine.filesystems.connections import connected
from data_engine.filesystems.protocols import protocol_of

__all__ = ["connected", "protocol_of"]
