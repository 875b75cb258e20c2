"""A unit's source as it was when its steps began, to tell afterwards whether it held still."""

from dataclasses import dataclass
from pathlib import Path

from data_engine.execution.session import Session
from data_engine.storage.state import short_hash
from data_engine.tracking.scan import Signature, combined, digest_of, signature_of


@dataclass(frozen=True)
class Sighting:
    key: str
    signature: Signature
    digest: str
    files: dict[Path, tuple[Signature, str]]

    def has_moved(self) -> bool:
        """A source that has gone does not count: a step may have archived it, and the result is all there is."""
        for path, (signature, digest) in self.files.items():
            if (now := signature_of(path)) is None or now == signature:
                continue
            try:
                if now[:2] != signature[:2] or (digest and digest_of(path) != digest):
                    return True
            except OSError:
                return True
        return False


def sight(session: Session, key: str) -> Sighting:
    """Raises `OSError` if a source cannot be read."""
    places = session.flow.places
    if file := places.source_file(key):
        about = file.stat()
        signature = (about.st_size, about.st_mtime_ns, about.st_ctime_ns)
        digest = digest_of(file) if session.keeps_history else ""
        return Sighting(key, signature, digest, {file: (signature, digest)})
    if places.source is None:
        return Sighting(key, (0, 0, 0), "", {})
    listed = sorted(session.listing.files.items())
    files = {}
    for name, signature in listed:
        path = places.source / name
        files[path] = signature, session.digest(path, signature) if session.keeps_history else ""
    digest = short_hash(*(name for name, _ in listed), *(digest for _, digest in files.values()))
    return Sighting(key, combined(session.listing.files), digest, files)
