"""A unit's source: waiting until it is still, and telling afterwards whether it stayed so."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from data_engine.authoring.places import WHOLE
from data_engine.execution.session import Session
from data_engine.storage.files import Signature, digest_of, signature_from, signature_of
from data_engine.storage.state import short_hash
from data_engine.tracking.scan import age, combined, scan, units_of


@dataclass(frozen=True)
class Sighting:
    """The source as it was when the steps began."""

    key: str
    signature: Signature = (0, 0, 0)
    digest: str = ""
    files: dict[Path, tuple[Signature, str]] = field(default_factory=dict)
    made_by: tuple[str, ...] = ()
    origin: str = ""

    def has_moved(self) -> bool:
        """A source that has gone does not count: a step may have archived it."""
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
    places, hashing = session.flow.places, session.keeps_history
    if file := places.source_file(key):
        signature = signature_from(file.stat())
        digest, ancestry = (digest_of(file), session.owners.ancestry(file)) if hashing else ("", ((), ""))
        return Sighting(key, signature, digest, {file: (signature, digest)}, *ancestry)
    if places.source is None:
        return Sighting(key)
    listed = sorted(session.listing.files.items())
    files = {}
    for name, signature in listed:
        path = places.source / name
        files[path] = signature, session.digest(path, signature) if hashing else ""
    digest = short_hash(*(name for name, _ in listed), *(digest for _, digest in files.values()))
    return Sighting(key, combined(session.listing.files), digest, files)


def signature_now(session: Session, key: str) -> Signature | None:
    """For a batch, this also brings the session's listing up to date."""
    if file := session.flow.places.source_file(key):
        return signature_of(file)
    session.listing = scan(session.flow, session.owners)
    return units_of(session.flow, session.listing).get(WHOLE)


def wait_until_still(
    session: Session, key: str, last: Signature | None, since: float, patience: float
) -> bool:
    """Wait out `settle` for a source that was `last` at `since`. One that changes gets `patience` seconds."""
    settle, deadline = session.flow.trigger.settle, time.monotonic() + patience
    while True:
        if (signature := signature_now(session, key)) != last:
            last, since = signature, time.monotonic()
        left = settle - max(age(signature[2]), time.monotonic() - since) if signature else 0
        if left <= 0:
            return True
        if since > deadline:
            return False
        session.stop_if_asked()
        time.sleep(min(left, 1))
