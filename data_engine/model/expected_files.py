"""`expect_files`: which files should arrive, and by when."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, get_args

from data_engine.model import arguments
from data_engine.model.arguments import require
from data_engine.model.pattern import FieldValue, comparable
from data_engine.model.trigger import Trigger, seconds

Every = Literal["day", "weekday", "week", "month"]
MOST_COMBINATIONS = 10_000


@dataclass(frozen=True)
class ExpectedFiles:
    every: Every
    within: str
    each: Mapping[str, tuple[str | int, ...]]

    @classmethod
    def of(cls, every: Every, within: str, each: Mapping[str, Collection[str | int]] | None) -> Self:
        arguments.choice(every, "every", get_args(Every))
        seconds(within, "within")
        example = 'as in each={"branch": ["North", "South"]}'
        require(isinstance(each, Mapping | None), f"each must map fields to their values, {example}.")
        listed = {}
        for name, values in (each or {}).items():
            is_list = isinstance(values, Collection) and not isinstance(values, str)
            require(
                is_list and len(values) and all(type(value) in (str, int) for value in values),
                f"each must give {name!r} a list of texts or whole numbers, {example}.",
            )
            listed[name] = tuple({comparable(value): value for value in values}.values())
        count = math.prod(map(len, listed.values()))
        require(count <= MOST_COMBINATIONS, f"each makes {count:,} combinations. The most is 10,000.")
        return cls(every, within, listed)

    def check_against(self, trigger: Trigger) -> None:
        """Raise unless the pattern has the fields in `each`, and a date that is exact enough for `every`."""
        require(trigger.source, "expect_files() needs a source in watch().")
        formats = trigger.pattern.formats if trigger.pattern else {}
        for name, values in self.each.items():
            trigger.require_field(name, "each")
            require("%" not in formats[name], f"each names {name!r}, a date. Leave it out: every= covers it.")
            is_number = formats[name] == "d"
            require(
                all(isinstance(value, int) == is_number for value in values),
                f"each must give {name!r} {'numbers' if is_number else 'texts'}, as the pattern has it.",
            )
        if trigger.pattern and (dated := trigger.pattern.date_field):
            unit = "month" if self.every == "month" else "day"
            require(
                trigger.pattern.days_in(dated) <= (31 if self.every == "month" else 1),
                f"every={self.every!r} needs names that give the {unit}, "
                f"and {{{dated}:{formats[dated]}}} does not. Change every, or the field's format.",
            )

    def respell(self, fields: Mapping[str, FieldValue]) -> dict[str, FieldValue]:
        """A file's fields as `each` spells them, so that NORTH and North do not get a total each."""
        return {
            name: self._spellings[name].get(comparable(value), value) if name in self.each else value
            for name, value in fields.items()
        }

    @cached_property
    def _spellings(self) -> dict[str, dict[str, str | int]]:
        return {name: {comparable(value): value for value in values} for name, values in self.each.items()}

    def describe(self) -> str:
        each = f" for each {' and '.join(self.each)}" if self.each else ""
        return f"a file{each} every {self.every}, within {self.within} of its end"
