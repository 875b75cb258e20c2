"""Find the ways to read each file, with no options given."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from data_engine.reading.formats import BUNDLES
from data_engine.reading.inspection.trials import Trials, Way
from data_engine.reading.messages import Options, ReadError
from data_engine.reading.pipeline import read_once
from data_engine.reading.values.numbers import may_be_amount

_ENCODINGS = ["cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "utf_16_le"]
_LOCALES = ("de_DE", "fr_FR", "es_ES", "it_IT", "nl_NL", "pt_PT", "pl_PL", "sv_SE", "da_DK", "nb_NO", "cs_CZ")
_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
)
_DATE_IN_NAME = re.compile(
    rf"(?:(?<![^\W_])\d\d?[-_. ])*(?:19|20)\d\d(?:[-_. ]?\d\d?)*"
    rf"|(?<![a-z])(?:{_MONTH}|q[1-4])(?![a-z])[-_ \d]*",
    re.I,
)
# Spellings that are read as dates only when that is declared, each with the options to try.
_DATES: dict[str, list[Options]] = {
    r"\d\d?\S{0,2}[- ](?:de )?\p{L}{3,}\.?[- ](?:de )?\d{2,4}": [
        {"locale": locale} | marks for marks in ({}, {"decimal_comma": False}) for locale in _LOCALES
    ],
    r"(?:19|20)\d\d[01]\d[0-3]\d": [{"date_format": "%Y%m%d"}],
    r"\d\d\.\d\d\.\d\d": [{"date_format": "%d.%m.%y"}],
}


@dataclass
class Sample:
    path: Path
    key: str
    opening: dict[str, str] = field(default_factory=dict)
    """Its `encoding` or `password`."""
    ways: list[Way] = field(default_factory=list)
    """The ways to read its main table, which differ only in their values. The likeliest is first."""
    other_tables: list[Way] = field(default_factory=list)
    error: ReadError | None = None
    """Why it cannot be read with no options."""

    @property
    def frame(self) -> pl.DataFrame:
        return self.ways[0].frame.drop("source_sheet", "source_member", strict=False)

    @property
    def family(self) -> str:
        """A pattern for the sender's files: the name with a star for its date, or else its last number."""
        stem = re.sub(r"(\.(?:csv|tsv|txt|jsonl?))?\.\w+$", "", as_pattern(self.key), flags=re.I)
        starred = _DATE_IN_NAME.sub("*", stem)
        starred = re.sub(r"\d+(?=\D*$)", "*", stem) if starred == stem else starred
        return re.sub(r"\*[-_. *]*\*", "*", starred + ("*" if starred.endswith("*") else ".*"))

    def is_read_by(self, options: Options) -> bool:
        frame = self.ways[0].frame
        outcome = read_once(self.path, {**self.opening, **options, "columns": self.frame.schema})
        return not outcome.error and any(
            outcome.frame.equals(way.frame) for way in self.ways if way.frame.schema == frame.schema
        )


def as_pattern(key: str) -> str:
    return re.sub(r"[?\\]", "*", key).replace("{", "{{").replace("}", "}}")


def sample_of(path: Path, key: str) -> Sample:
    sample = Sample(path, key)
    outcome = read_once(path, {})
    if outcome.error and "password" in str(outcome.error).removeprefix(path.name):
        sender = "_".join(re.findall("[A-Za-z0-9]+", sample.family)).upper()
        sample.opening["password"] = f"${{{'_' * sender[:1].isdigit()}{sender or 'FILE'}_PASSWORD}}"
        outcome = read_once(path, sample.opening)
    if outcome.error and any("encoding" in one for one in outcome.error.tries):
        sample.opening["encoding"] = _likely_encoding(path) or outcome.error.tries[0]["encoding"]
        outcome = read_once(path, sample.opening)
    trials, sample.error = Trials(path, sample.opening), outcome.error
    ways = trials.ways_round(outcome.error) if outcome.error else [Way({}, outcome.frame)]
    tables = trials.tables()
    if ways and tables and tables[0].size > 2 * ways[0].size:
        ways = [way for way in tables if way.frame.shape == tables[0].frame.shape] + ways
    if ways:
        best = ways[0].frame
        main = [way for way in ways if (way.frame.columns, len(way.frame)) == (best.columns, len(best))]
        sample.ways = [typed for way in main for typed in _typed(sample, way)]
        others = (way for way in tables if not any(way.frame.equals(one.frame) for one in main))
        sample.other_tables = list(others)
    return sample


def _likely_encoding(path: Path) -> str | None:
    import charset_normalizer

    if path.suffix.lower() in (*BUNDLES, ".gz"):
        return None
    with path.open("rb") as file:
        matches = charset_normalizer.from_bytes(file.read(1 << 20), cp_isolation=_ENCODINGS)
    calmest = [name for one in matches if one.chaos <= matches[0].chaos for name in one.could_be_from_charset]
    return "cp1252" if "cp1252" in calmest else next(iter(calmest), None)


def _typed(sample: Sample, way: Way) -> Iterator[Way]:
    """The way, or the ways that also read its amounts and dates, where those have stayed text."""
    types: dict[str, pl.DataType] = {}
    tries: list[Options] = [{}]
    for column in (one for one in way.frame if one.dtype in (pl.String, pl.Int64) and one.count()):
        texts = column.drop_nulls().cast(pl.String).str.strip_chars()
        spelled = [options for form, options in _DATES.items() if texts.str.contains(f"^{form}$").all()]
        if spelled:
            types[column.name], tries = pl.Date(), spelled[0]
        elif all(map(may_be_amount, texts.head(100))) and texts.str.contains(r"\p{L}{2}|^\W$").any():
            types[column.name] = pl.Float64()
    untouched, found = way.frame.drop(types), False
    for more in tries if types else ():
        outcome = read_once(sample.path, {**sample.opening, **way.options, **more, "columns": types})
        if not outcome.error and outcome.frame.drop(types).equals(untouched):
            found = True
            yield Way({**way.options, **more}, outcome.frame)
    if not found:
        yield way
