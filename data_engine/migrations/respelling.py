"""The part of an upgrade that needs the flow's module: saying in today's terms what its files depended on."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from data_engine.migrations.format_2 import UNSEEN
from data_engine.model.facts import File, Result, Success
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Sink, WriteTable
from data_engine.storage.names import short_hash
from data_engine.store.books import Books


def respell(
    books: Books,
    flow: FlowSpec,
    listed: Callable[[], Collection[str]],
    loaded: Callable[[str], tuple[str, str]],
) -> None:
    """`listed` gives the source's keys. `loaded` gives a loaded output's old digest and its new."""
    has_sinks, files = any(isinstance(step, Sink) for step in flow.steps), books.files().values()
    there = listed() if any(file.on_delete == UNSEEN for file in files) else ()

    def code(old: str) -> str:
        return flow.version if old == flow.origin.digest else old

    def uses(old: Mapping[str, str]) -> dict[str, str]:
        digests = {name: loaded(name.removeprefix("load:")) for name in old if name.startswith("load:")}
        return {**old, **{name: new for name, (was, new) in digests.items() if was == old[name]}}

    def result(old: Result, made_by: str) -> Result:
        if not old.is_declared:  # The ledger did not note whether a sink or another step wrote it.
            return replace(old, by_sink=has_sinks)
        return replace(old, origin=flow.origins.get(old.output, "")) if made_by == flow.origin.digest else old

    def success(old: Success) -> Success:
        return replace(
            old,
            code=code(old.code),
            uses=uses(old.uses),
            results=tuple(result(one, old.code) for one in old.results),
        )

    def respelled(file: File) -> File:
        is_gone = file.on_delete == UNSEEN and file.key not in there
        return replace(
            file,
            version=file.version if has_sinks else replace(file.version, sinks=""),
            successes=tuple(map(success, file.successes)),
            setbacks=tuple(replace(one, code=code(one.code), uses=uses(one.uses)) for one in file.setbacks),
            written=tuple(one._replace(by_sink=has_sinks) for one in file.written),
            gone_at=file.gone_at or float(is_gone),
            on_delete=("keep" if is_gone else "") if file.on_delete == UNSEEN else file.on_delete,
        )

    migrating = books.notes()["migrating"] | {"is_respelled": True}
    books.save([(file, respelled(file)) for file in files], notes={"migrating": migrating})


def old_digest(
    flow: FlowSpec, output: str, contents: Mapping[str, tuple[Result, str]], failed: Collection[str]
) -> str:
    """A loaded output's digest in format 2. `contents` has each key's result and its present rank."""
    step, parts = flow.outputs.get(output), {}
    for key, (result, rank) in contents.items():
        if isinstance(step, WriteTable):
            parts[key] = result.content + (f"{rank[: rank.index('.') + 7]} {key}" if rank else "")
        elif output in flow.targets or result.path:
            path = result.path.removeprefix(f"{flow.mirror_id}/") or flow.file_in_mirror(output, key)
            parts[path] = result.content
        else:
            parts[short_hash(output) + (f"/{key}.parquet" if key else ".parquet")] = result.content
    return short_hash(repr(sorted(parts.items())), *failed)
