"""Values that a person gives to a manual flow."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from data_engine.errors import FlowValidationError
from data_engine.model.arguments import require


@dataclass(frozen=True)
class DateRange:
    """What a step finds in `context.inputs`. The dates are ISO strings."""

    start: str
    end: str
    inclusive: bool = True


@dataclass(frozen=True)
class DateRangeInput:
    """What `date_range_input` declares."""

    name: str
    label: str
    required: bool
    inclusive: bool

    def parse(self, given: object) -> DateRange | None:
        form = f'{{"{self.name}": {{"start": "2026-01-01", "end": "2026-01-31"}}}}'
        if given is None:
            require(not self.required, f"The input {self.name!r} ({self.label}) is required. Give {form}.")
            return None
        ends = vars(given) if isinstance(given, DateRange) else given
        if not isinstance(ends, Mapping) or not {"start", "end"} <= ends.keys():
            raise FlowValidationError(f"The input {self.name!r} needs a start and an end, as in {form}.")
        start, end = self._day(ends["start"]), self._day(ends["end"])
        require(start <= end, f"The input {self.name!r} starts on {start}, after it ends on {end}.")
        return DateRange(start, end, self.inclusive)

    def _day(self, value: object) -> str:
        try:
            day = value if isinstance(value, date) else date.fromisoformat(str(value).strip())
        except ValueError:
            is_well_formed = re.fullmatch(r"\d{4}-\d\d-\d\d", str(value).strip())
            why = "The calendar has no such day." if is_well_formed else "Write it as YYYY-MM-DD."
            raise FlowValidationError(
                f"The input {self.name!r} has {value!r}, which is not a date. {why}"
            ) from None
        return day.isoformat()[:10]


def parse_inputs(
    declared: Sequence[DateRangeInput], given: Mapping[str, object] | None
) -> dict[str, DateRange | None]:
    given = given or {}
    names = [item.name for item in declared]
    for name in given:
        require(name in names, f"There is no input {name!r}. This flow takes: {', '.join(names) or 'none'}.")
    return {item.name: item.parse(given.get(item.name)) for item in declared}


def as_given(inputs: Mapping[str, DateRange | None]) -> dict[str, dict[str, str]]:
    """The reverse of `parse_inputs`, in a form that can be stored."""
    return {name: {"start": days.start, "end": days.end} for name, days in inputs.items() if days}
