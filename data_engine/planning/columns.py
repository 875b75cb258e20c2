"""Each column's kind and spelling, when files disagree. The answer never depends on their order."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from data_engine.model.column_names import distinct_keys, name_key
from data_engine.model.facts import RESPELT, Column

_KINDS = {
    "text": "String|Categorical|Enum",
    "numbers": "U?Int|Float|Decimal",
    "dates": r"Date$|Datetime.*time_zone=None",
    "times with a zone": "Datetime",
    "true or false": "Boolean",
    "times": "Time",
    "durations": "Duration",
    "bytes": "Binary",
    "records": "Struct",
}
_CAN_BE_TEXT = ("numbers", "dates", "true or false", "times")
_FRACTIONS, _LARGE = "fractions", "whole numbers too large to share a column with fractions"

Question = tuple[str, str]
"""A column's `name_key`, and what is asked of it: its `kind`, or its `precision`."""


class Voter(NamedTuple):
    key: str
    columns: tuple[Column, ...]
    is_old: bool
    """Earlier code made it, so its columns may be given the kind that the present code gives them."""
    is_kept: bool
    """It counts although its file is gone, or in a closed period, so it cannot be outvoted."""
    time: float = 0
    files: int = 1
    """How many files it votes for."""


class Verdict(NamedTuple):
    casts: tuple[Column, ...] = ()
    misfit: str = ""
    wanted: Column | None = None
    """The column that does not fit, with the winning answer as its type."""


class Kinds:
    """The answers for one output's columns. One that is given stands for all later voters."""

    def __init__(self, declared: Sequence[str] = (), named: Sequence[str] = ()) -> None:
        """The flow gives the type of the columns in `declared`, and the spelling of those in `named`."""
        self._spellings = {name_key(name): name for name in named}
        self._declared = set(map(name_key, declared))
        self._answers: dict[Question, tuple[str, str]] = {}
        """Each answer, with a file that gave it."""
        self._verdicts: dict[object, Verdict] = {}

    def vote(self, voters: Sequence[Voter]) -> None:
        """A column takes the kind that most files give it. Text loses a tie: one stray word makes it."""
        alike: dict[object, list[Voter]] = defaultdict(list)
        for voter in voters:
            alike[voter.columns, voter.is_old, voter.is_kept].append(voter)
        asked: dict[Question, list[tuple[Voter, Column, str, int]]] = defaultdict(list)
        self._spell([min(some, key=_oldest_first) for some in alike.values()])
        for same in alike.values():
            voter = min(same)
            for question, column, answer in _answers_of(voter.columns):
                if question not in self._answers:
                    asked[question].append((voter, column, answer, sum(one.files for one in same)))
        for question, votes in asked.items():
            self._answers[question] = self._winner(question, sorted(votes))

    def verdict(self, voter: Voter) -> Verdict:
        shape = voter.columns, voter.is_old
        if shape not in self._verdicts:
            self._verdicts[shape] = self._judge(voter)
        return self._verdicts[shape]

    def _spell(self, voters: list[Voter]) -> None:
        """A column is spelled as in the oldest file that the present code has made."""
        for voter in sorted(voters, key=_oldest_first):
            names = [column.name for column in voter.columns]
            for key, name in zip(distinct_keys(names), names, strict=True):
                self._spellings.setdefault(key, name)

    def _winner(self, question: Question, votes: list[tuple[Voter, Column, str, int]]) -> tuple[str, str]:
        # One stray word makes a column text. Any other answer of the present code is meant, and so is text
        # that could all have been numbers.
        present = ((column, answer) for voter, column, answer, _ in votes if not voter.is_old)
        meant = {answer for column, answer in present if answer != "text" or column.trait}

        def follows_the_present_code(voter: Voter, column: Column, answer: str) -> bool:
            can_follow = any(_cast(column, answer, one) for one in meant)
            return voter.is_old and (question[0] in self._declared or voter.is_kept or can_follow)

        count: Counter[str] = Counter()
        for _, _, answer, files in [one for one in votes if not follows_the_present_code(*one[:3])] or votes:
            count[answer] += files
        winner = max(count, key=lambda answer: (count[answer], answer not in ("text", _LARGE), answer))
        for voter, column, answer, _ in votes:
            if voter.is_kept and answer != winner and not (voter.is_old and _cast(column, answer, winner)):
                return answer, voter.key
        return winner, next(voter.key for voter, _, answer, _ in votes if answer == winner)

    def _judge(self, voter: Voter) -> Verdict:
        names = [column.name for column in voter.columns]
        spellings = (
            self._spellings.get(key, name) for key, name in zip(distinct_keys(names), names, strict=True)
        )
        # Every destination overlooks letter case by itself.
        casts = [
            Column(own, RESPELT, name)
            for own, name in zip(names, spellings, strict=True)
            if own.lower() != name.lower()
        ]
        for question, column, answer in _answers_of(voter.columns):
            wanted, other = self._answers.get(question, (answer, ""))
            if wanted != answer and voter.is_old and (cast := _cast(column, answer, wanted)):
                casts.append(cast)
            elif wanted != answer:
                return Verdict(
                    misfit=f'column "{column.name}" holds {answer} here but {wanted} in {other}. Correct its '
                    f'cells, or declare it as text in read(columns={{"{column.name}": pl.String}}).',
                    wanted=Column(column.name, wanted),
                )
        return Verdict(tuple(casts))


def _oldest_first(voter: Voter) -> tuple[bool, float, str]:
    return voter.is_old, voter.time, voter.key


def _answers_of(columns: tuple[Column, ...]) -> Iterator[tuple[Question, Column, str]]:
    for column, name in zip(columns, distinct_keys([one.name for one in columns]), strict=True):
        if kind := kind_of(column.type):
            yield (name, "kind"), column, kind
        if column.trait == "large" or column.type.startswith("Float"):
            yield (
                (name, "precision"),
                column,
                _LARGE if column.trait == "large" else _FRACTIONS,
            )


@lru_cache(maxsize=256)
def kind_of(dtype: str) -> str | None:
    if dtype.startswith(("List(", "Array(")):
        return (inner := kind_of(dtype.partition("(")[2].removesuffix(")"))) and f"lists of {inner}"
    return next((kind for kind, start in _KINDS.items() if re.match(start, dtype)), None)


def _cast(column: Column, own: str, wanted: str) -> Column | None:
    """The type in which a column is of the wanted kind with no value lost, if there is one."""
    if wanted == "text" and own in _CAN_BE_TEXT:
        return Column(column.name, "String")
    return Column(column.name, column.trait) if own == "text" and kind_of(column.trait) == wanted else None
