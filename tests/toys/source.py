"""A source in one file: `toy://name` is a dictionary of file names and their bytes. It has no archive."""

import hashlib
from collections import defaultdict

from data_engine.model.files import FileVersion, Page

FOLDERS = defaultdict(dict)


class ToySource:
    digest = None

    def __init__(self, address):
        self._files = FOLDERS[address.name]

    def list(self, *, recursive=True):
        yield Page([self.stat(key) for key in self._files if recursive or "/" not in key])

    def stat(self, key):
        content = self._files.get(key)
        return (
            None
            if content is None
            else FileVersion(key, hashlib.sha256(content).hexdigest(), len(content), 0)
        )

    def fetch(self, file, folder):
        if self.stat(file.key) != file:
            raise FileNotFoundError(file.key)
        (path := folder / file.key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self._files[file.key])
        return path
