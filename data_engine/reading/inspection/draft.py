"""Group the files by layout, and check that those layouts read them all as one table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.model.column_names import name_key
from data_engine.model.files import in_order
from data_engine.model.pattern import FilePattern
from data_engine.reading.file import choose_layout
from data_engine.reading.formats import BUNDLES, DATA_FILES
from data_engine.reading.inspection.columns import align
from data_engine.reading.inspection.samples import Sample, as_pattern, sample_of
from data_engine.reading.layouts import checked_layouts
from data_engine.reading.messages import Options

MOST_FILES = 500
_EITHER: dict[str, tuple[Any, Any]] = {
    "date_format": ("%d/%m/%Y", "%m/%d/%Y"),
    "decimal_comma": (True, False),
}
_HIDDEN = re.compile(r"(^|/)(\.|~\$)")
_DATES_IN_NAMES = ("{day:%Y-%m-%d}", "{day:%Y%m%d}", "{month:%Y-%m}", "{month:%Y_%m}", "{month:%Y%m}")


@dataclass
class Group:
    """Files that one layout reads."""

    samples: list[Sample]
    options: dict[str, Any]
    files: list[str] = field(default_factory=list)
    name: str = ""
    kin: list[Sample] = field(default_factory=list)
    """These files and the same sender's in other encodings, which share their aliases."""
    settled: set[str] = field(default_factory=set)
    """The options that the files' own values leave no doubt about."""


@dataclass
class Draft:
    samples: list[Sample]
    passed_over: int
    """How many older files were not looked at."""
    columns: dict[str, pl.DataType] = field(default_factory=dict)
    mappings: dict[str, dict[str, str]] = field(default_factory=dict)
    """By file, the column that each of its headers stands for."""
    groups: list[Group] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """By file, why the layouts do not read it."""

    def layout(self, group: Group) -> dict[str, Any]:
        """The group as a table of the layouts file."""
        aliases: dict[str, dict[str, str]] = defaultdict(dict)
        mappings = [self.mappings[one.key] for one in group.kin or group.samples if one.ways]
        for header, name in (pair for mapping in mappings for pair in mapping.items()):
            if name_key(header) != name_key(name):
                aliases[name].setdefault(name_key(header), header)
        table = {
            "name": group.name,
            "files": group.files[0] if len(group.files) == 1 else group.files,
            **group.samples[0].opening,
            **group.options,
            "optional": [name for name in self.columns if any(name not in one.values() for one in mappings)],
            "aliases": {name: list(aliases[name].values()) for name in self.columns if name in aliases},
        }
        return {name: value for name, value in table.items() if value not in ([], {})}

    @property
    def pattern(self) -> str | None:
        """A `pattern` for `watch` that matches every file's name."""
        starts = ["{sender}_", "{sender}-", "{sender} "] * (len({one.family for one in self.samples}) > 1)
        for text in (f"{start}{day}*" for day in _DATES_IN_NAMES for start in [*starts, "*"]):
            if all(FilePattern.parse(text).match(one.key) for one in self.samples):
                return text
        return None


def draft_of(path: Path) -> Draft:
    folder, paths = (path, path.rglob("*")) if path.is_dir() else (path.parent, [path])
    files = {one.relative_to(folder).as_posix(): one for one in paths if one.is_file()}
    data = (key for key in files if key.lower().endswith((*DATA_FILES, *BUNDLES)))
    keys = in_order(key for key in data if not _HIDDEN.search(key))
    newest = set(sorted(keys, key=lambda key: files[key].stat().st_mtime)[-MOST_FILES:])
    draft = Draft([sample_of(files[key], key) for key in keys if key in newest], len(keys) - len(newest))
    readable = [one for one in draft.samples if one.ways]
    columns, mappings = align([one.frame for one in readable])
    draft.columns = {column.name: column.dtype for column in columns}
    draft.mappings = {one.key: mapping for one, mapping in zip(readable, mappings, strict=True)}
    draft.groups = _groups([one for one in draft.samples if one.ways or one.opening])
    if misread := _check(draft):
        # An earlier layout takes these files wrongly, so give them one by name, ahead of the others.
        named = []
        for group in draft.groups:
            if own := [one for one in group.samples if one.key in misread and one.ways]:
                named.append(replace(group, samples=own, kin=[], files=[as_pattern(one.key) for one in own]))
        before, draft.groups = draft.groups, named + draft.groups
        if len(_check(draft)) >= len(misread):
            draft.groups = before
    draft.problems = _check(draft)
    return draft


def _groups(samples: list[Sample]) -> list[Group]:
    """One publisher's files share a layout, whatever their names. Otherwise each sender has its own."""
    families = _grouped(samples, lambda one: one.family)
    groups = _sharing_options(samples) if _are_of_one_sender(families.values()) else []
    if len(groups) == 1 and any(all(len(one.ways) > 1 for one in own) for own in families.values()):
        groups[0].settled.clear()  # Those files may yet be another sender's, with other habits.
    if len(groups) != 1:
        # A longer pattern may be a special case of a shorter one.
        depths = {family: sum(other.rstrip("*") in family for other in families) for family in families}
        groups = [
            replace(group, files=[family])
            for family in sorted(families, key=depths.__getitem__, reverse=True)
            for group in _sharing_options(families[family])
        ]
    # Text in UTF-8 would also pass for another encoding, so its layout goes first.
    by_opening = []
    for group in groups:
        parts = _grouped(group.samples, lambda one: str([*one.opening.values()]))
        by_opening += [
            replace(group, samples=parts[key], kin=group.samples) for key in sorted(parts, key=len)
        ]
    return by_opening


def _are_of_one_sender(families: Iterable[list[Sample]]) -> bool:
    """Whether each family of names has a header much like one of the others', with no group apart."""
    waiting = [[set(map(name_key, one.frame.columns)) for one in own if one.ways] for own in families]
    known = waiting.pop() if waiting else []
    while linked := [own for own in waiting if any(2 * len(a & b) > len(a) for a in own for b in known)]:
        known += [header for own in linked for header in own]
        waiting = [own for own in waiting if own not in linked]
    return not waiting


def _grouped(samples: Iterable[Sample], key: Any) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample)].append(sample)
    return groups


def _sharing_options(samples: Sequence[Sample]) -> list[Group]:
    """Group the files so that one set of options reads all of a group rightly."""
    groups: list[Group] = []
    # Files that can be read in only one way settle how the others are read.
    newest_first = list(reversed(samples))
    for sample in sorted((one for one in newest_first if one.ways), key=lambda one: len(one.ways)):
        for group, way in ((group, way) for group in groups for way in sample.ways):
            merged = _merged(group.options, way.options)
            earlier = group.samples if merged != group.options else []
            if all(one.is_read_by(merged) for one in [sample, *earlier]):
                group.samples, group.options = [*group.samples, sample], merged
                break
        else:
            groups.append(Group([sample], dict(sample.ways[0].options)))
    for group in groups:
        for option, values in _EITHER.items():
            fits = [
                v for v in values if all(one.is_read_by(group.options | {option: v}) for one in group.samples)
            ]
            if len(fits) == 1 and "locale" not in group.options:
                group.options.setdefault(option, fits[0])
                group.settled.add(option)
    unopened = [one for one in newest_first if not one.ways]
    return [*groups, Group(unopened, {})] if unopened else groups


def _merged(first: Options, second: Options) -> dict[str, Any]:
    merged = {**first, **second}
    for option in {"skip", "until"} & first.keys() & second.keys():
        labels = (one[option] if isinstance(one[option], list) else [one[option]] for one in (first, second))
        union = list(dict.fromkeys(label for own in labels for label in own))
        merged[option] = first[option] if first[option] == second[option] else union
    return merged


def _check(draft: Draft) -> dict[str, str]:
    """Name the layouts, read every file with them, and say which files do not come out as they should."""
    taken: set[str] = set()
    for group in draft.groups:
        words = re.findall(r"[^\W_]+", group.files[0] if group.files else "")
        base = " ".join([*(words or ["all"]), *filter(None, [group.samples[0].opening.get("encoding")])])
        names = (f"{base} {number}".removesuffix(" 1") for number in range(1, len(taken) + 2))
        taken.add(name := next(name for name in names if name not in taken))
        group.name = name
    tables, problems = [draft.layout(group) for group in draft.groups], {}
    layouts = checked_layouts(tables, {"columns": draft.columns}) if tables else []
    for sample in draft.samples:
        if not sample.ways:
            problems[sample.key] = str(sample.error)
        elif (outcome := choose_layout(sample.path, sample.key, {}, layouts)[1]).error:
            problems[sample.key] = str(outcome.error)
        elif not any(_agrees(way.frame, outcome.frame, draft.mappings[sample.key]) for way in sample.ways):
            problems[sample.key] = f"{sample.key}: the layouts read it otherwise than its own options do."
    return problems


def _agrees(own: pl.DataFrame, drafted: pl.DataFrame, mapping: dict[str, str]) -> bool:
    pairs = ((own[header], drafted[name]) for header, name in mapping.items())
    return len(own) == len(drafted) and all(
        one.equals(other) for one, other in pairs if other.dtype != pl.String != one.dtype
    )
