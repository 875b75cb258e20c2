"""Put a draft into words: the report that `inspect` prints, and the flow and layouts that it saves."""

from collections.abc import Iterator
from pathlib import PurePosixPath

import tomlkit

from data_engine.reading.inspection.draft import MOST_FILES, Draft, Group
from data_engine.reading.inspection.trials import Way, as_arguments
from data_engine.reading.messages import counted, listed, printable

_FILES_SHOWN = 5
_DOUBTS = {
    "password": "set this variable, in .env or the environment",
    "encoding": "a guess, so look at the accents in the table",
    "date_format": "a guess, so look at the dates in the table",
    "decimal_comma": "no number shows which mark is the decimal one",
    "locale": "a guess from the names of the months",
    "names": "the files seem to have no header",
    "range": "nothing outside this is read, even in a longer or wider file",
    "until": "nothing from this row on is read",
    "skip": "these rows are left out unchecked",
    "struck": 'or "read", if struck-through rows still count',
    "drop_total": "rows that add up are taken for totals if this is true, and for data if it is false",
    "drop_extras": "notes and titles are left out if this is true, and are data if it is false",
    "max_rejects": "some rows cannot be read",
    "optional": "some files lack these, or have them under a header that was not recognised",
}
_MODULE = """\
from data_engine import Flow


def build() -> Flow:
    return (
        Flow(group="Inspected")
        .watch(
            mode="poll",
            source={source!r},
            interval="1m",{more}
        )
        .read(layouts={flow!r})
        .write_table({database!r}, {flow!r})
    )
"""


def report(draft: Draft) -> Iterator[str]:
    if draft.passed_over:
        yield f"Only the newest {MOST_FILES} files were looked at, and not {draft.passed_over:,} more.\n"
    for group in draft.groups:
        options = draft.layout(group)
        yield f"Layout {listed([options.pop('name')])}: {counted(len(group.samples), 'file')}"
        for sample in group.samples[:_FILES_SHOWN]:
            yield f"  {printable(sample.key)}: {Way({}, sample.frame) if sample.ways else 'not read'}"
            yield from (f"    It has another table: {way}" for way in sample.other_tables)
        if len(group.samples) > _FILES_SHOWN:
            yield f"  and {len(group.samples) - _FILES_SHOWN} more"
        yield f"  Options: {as_arguments(options) or 'none'}"
        yield from (f"  Check {name}: {_DOUBTS[name]}." for name in options if _is_doubtful(name, group))
        yield ""
    if draft.columns:
        types = (f"{listed([name])}: pl.{dtype.base_type()}" for name, dtype in draft.columns.items())
        yield f"columns={{{', '.join(types)}}}"
    if draft.pattern:
        yield f'pattern="{draft.pattern}"'
    yield from (f"\nNot read: {problem}" for problem in draft.problems.values())


def layouts_text(draft: Draft) -> str:
    lines = ["# Drafted by data-engine inspect. Look at each line that is marked CHECK.", "", "[columns]"]
    lines += [_line(name, str(dtype.base_type())) for name, dtype in draft.columns.items()]
    for group in draft.groups:
        options = draft.layout(group)
        aliases = options.pop("aliases", {})
        lines += ["", "[[layout]]"]
        lines += [
            _line(name, one, _DOUBTS[name] if _is_doubtful(name, group) else "")
            for name, one in options.items()
        ]
        if not group.samples[0].ways:
            lines.append(
                "# CHECK: these files could not be opened, so add any aliases and options that they need"
            )
        lines += ["[layout.aliases]"] * bool(aliases)
        lines += [
            _line(name, headers, "a guess from the names and the values") for name, headers in aliases.items()
        ]
    lines += [
        f"\n# CHECK: {printable(' '.join(problem.splitlines()))}" for problem in draft.problems.values()
    ]
    return "\n".join(lines) + "\n"


def module_text(draft: Draft, flow: str, source: str, *, is_folder: bool) -> str:
    """`source` is the path from the workspace's folder."""
    extensions = sorted({PurePosixPath(sample.key).suffix.lower() for sample in draft.samples})
    more = [f"extensions={extensions!r},"] * is_folder
    if is_folder and draft.pattern:
        more += ["# To add the parts of each file's name as columns:", f"# pattern={draft.pattern!r},"]
    lines = "".join(f"\n            {line}" for line in more)
    return _MODULE.format(source=source, more=lines, flow=flow, database=f"{flow}.duckdb")


def _is_doubtful(option: str, group: Group) -> bool:
    return option in _DOUBTS and option not in group.settled


def _line(name: str, value: object, doubt: str = "") -> str:
    return tomlkit.dumps({name: value}).rstrip("\n") + (doubt and f"  # CHECK: {doubt}")
