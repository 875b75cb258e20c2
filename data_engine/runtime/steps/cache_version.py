"""What the cached results of `map` and `incremental` depend on."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from data_engine.runtime.running.attempt import Attempt
from data_engine.storage.names import short_hash


@contextmanager
def cache_version(attempt: Attempt, number: int) -> Iterator[str | None]:
    """Give the version under which the step in the block caches its results.

    It changes with the code, the configs, the inputs, and the templates, and the lookups that the step uses.
    It is `None`, which means no cache, in a preview and in a flow that has no code version.
    """
    if not attempt.flow.version or attempt.is_preview:
        yield None
        return
    used = [attempt.run.dependencies.value("config_dir:"), *_values(attempt, "template:").values()]
    version = short_hash(attempt.flow.version, pl.__version__, str(number), repr(attempt.run.inputs), *used)
    # A function whose result is reused does not read its lookups, so they are kept beside the results.
    file = attempt.cache.folder / f"lookups-{version}.json"
    salt, lookups = json.loads(file.read_bytes()) if file.exists() else ("", {})
    if all(attempt.run.dependencies.value(name) == value for name, value in lookups.items()):
        attempt.uses.values.update(lookups | attempt.uses.values)
    else:
        salt = secrets.token_hex(8)
        lookups = {}
    uses, read_before = attempt.uses, len(attempt.uses.lookups_read)
    yield short_hash(version, salt) if salt else version
    lookups |= {name: uses.values[name] for name in uses.lookups_read[read_before:]}
    if (lookups := lookups | uses.known_to_every_step()) or salt:
        attempt.cache.draft(file).write_text(json.dumps([salt, lookups]))


def _values(attempt: Attempt, kind: str) -> dict[str, str]:
    return {name: attempt.uses.values[name] for name in sorted(attempt.uses.values) if name.startswith(kind)}
