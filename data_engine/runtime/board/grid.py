"""A look as a grid of senders by periods, or as a list if the files' names give no period."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from typing import NamedTuple

from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.planning import periods
from data_engine.planning.lateness import AwaitedFile
from data_engine.planning.order import as_people_count, group_of
from data_engine.planning.rejects import rejects_left_out
from data_engine.planning.status import Status
from data_engine.runtime.looking.look import Look

MARKS = {
    "failed": "✕",
    "held": "◆",
    "late": "!",
    "with rejects": "▲",
    "waiting": "…",
    "resent": "↻",
    "loaded": "✓",
    "replaced": "↷",
    "rejected": "⊘",
    "removed": "∅",
}
"""What a cell can say, each with a sign that needs no colour. A cell says the first that is true of it."""
TROUBLE = ("failed", "held", "late", "with rejects")
PERIODS_ABREAST = 12
"""So many columns fit on a printed page."""
_MOST_PERIODS = 5 * PERIODS_ABREAST
_MOST_LISTED = 100
_ORDER = {state: place for place, state in enumerate(MARKS)}
_UNITS: dict[int, periods.Unit] = {1: "day", 31: "month", 92: "quarter", 366: "year"}


@dataclass(frozen=True, eq=False)
class Cell:
    place: AwaitedFile | str
    """A period and a sender, or in a list the file's key."""
    title: str
    state: str
    files: Sequence[Status] = ()
    is_late: bool = False
    """A cell whose state is `failed` can be late too."""


class Period(NamedTuple):
    name: str
    is_closed: bool


@dataclass
class Grid:
    heading: str = ""
    """What the rows are, such as `branch`."""
    periods: list[Period] = field(default_factory=list)
    """The newest first."""
    rows: list[tuple[str, list[Cell | None]]] = field(default_factory=list)
    listed: list[Cell] = field(default_factory=list)
    """With no periods, the files. Otherwise the cells in trouble for which the grid has no room."""
    counts: Counter[str] = field(default_factory=Counter)
    """Of all cells, shown or not."""

    @property
    def cells(self) -> list[Cell]:
        """Those that are shown, the worst and then the newest first."""
        by_period = (row[place] for place in range(len(self.periods)) for _, row in self.rows)
        cells = [*filter(None, by_period), *self.listed]
        return sorted(cells, key=lambda one: min(_ORDER[one.state], _ORDER["loaded"]))


def grid_of(look: Look, most_cells: int) -> Grid:
    pattern, expected = look.flow.trigger.pattern, look.flow.expected_files
    if pattern and expected:
        return _by_period(look, expected.every, most_cells)
    if pattern and pattern.date_field:
        return _by_period(look, _UNITS[pattern.days_in(pattern.date_field)], most_cells)
    newest_first = sorted(_files(look), key=lambda one: (-_time_of(look, one.key), one.key))
    cells = [_alone(look, one) for one in newest_first]
    counts = Counter(one.state for one in cells) + Counter(late=look.lateness.count if look.lateness else 0)
    cells += [Cell(one.key, one.key, "late", is_late=True) for one in look.late]
    cells.sort(key=lambda one: min(_ORDER[one.state], _ORDER["waiting"]))
    return Grid(listed=cells[: min(most_cells, _MOST_LISTED)], counts=counts)


def name_of(look: Look, key: str) -> str:
    return look.listing.inbox_names.get(key) or look.flow.places.file_name(key) or "The latest run"


def note_on(look: Look, cell: Cell) -> str:
    """What is late in a cell, if anything is."""
    if not (cell.is_late and look.lateness):
        return ""
    if isinstance(cell.place, str):
        return next(f"{one.key}: {one.reason}" for one in look.late if one.key == cell.place)
    return f"{look.lateness.name_of(cell.place)} {look.lateness.reason_for(cell.place)}"


def _alone(look: Look, status: Status) -> Cell:
    return Cell(status.key, name_of(look, status.key), _state_of(look, status), [status])


def _by_period(look: Look, unit: periods.Unit, most_cells: int) -> Grid:
    flow, lateness, closing = look.flow, look.lateness, look.facts.choice.closing
    names = _sender_fields(flow)
    senders: dict[tuple[str, ...], Mapping[str, object]] = {}
    if lateness and flow.expected_files and flow.expected_files.each:
        senders |= lateness.groups
    files: dict[AwaitedFile, list[Status]] = defaultdict(list)
    strays = []
    for status in sorted(_files(look)):
        if (fields := flow.fields_of(status.key)) is None or (status.key == WHOLE and flow.places.is_batch):
            strays.append(_alone(look, status))
            continue
        place = AwaitedFile(periods.period_of(_day_of(look, status.key), unit), group_of(fields, names))
        files[place].append(status)
        if place.group not in senders:
            senders[place.group] = {name: fields[name] for name in names}

    def sender(group: tuple[str, ...]) -> str:
        return ", ".join(map(str, senders.get(group, {}).values())) or "Any file"

    def cell(place: AwaitedFile) -> Cell | None:
        states = {_state_of(look, one) for one in files.get(place, ())}
        is_late = bool(lateness and lateness.is_late(place))
        if {"loaded", "replaced"} <= states:
            states.add("resent")
        if is_late and "waiting" not in states:
            states.add("late")
        if not states:
            return None
        title = f"{sender(place.group)}, {periods.name_of(place.period, unit)}"
        return Cell(place, title, min(states, key=_ORDER.__getitem__), files.get(place, ()), is_late)

    late = islice(lateness.overdue(), most_cells + _MOST_LISTED) if lateness else ()
    cells = {place: one for place in sorted({*files, *late}, reverse=True) if (one := cell(place))}
    counts = Counter(one.state for one in cells.values())
    counts += Counter(late=lateness.count - sum(one.is_late for one in cells.values()) if lateness else 0)
    # If not all fit, the newest periods and the senders in trouble are shown.
    groups = list(dict.fromkeys([*senders, *(place.group for place in cells)]))
    every_period = sorted(
        {*(place.period for place in cells), *(lateness.due if lateness else ())}, reverse=True
    )
    shown = every_period[: max(PERIODS_ABREAST, min(_MOST_PERIODS, most_cells // max(len(groups), 1)))]
    in_trouble = {place.group for place, one in cells.items() if one.state in TROUBLE}
    groups = sorted(groups, key=lambda group: group not in in_trouble)[: most_cells // max(len(shown), 1)]
    groups.sort(key=lambda group: as_people_count(sender(group)))
    visible = {AwaitedFile(period, group) for period in shown for group in groups}
    others = (*strays, *(one for place, one in cells.items() if place not in visible))
    first_open = closing and periods.period_of(date.fromordinal(closing.last_day.toordinal() + 1), unit)
    return Grid(
        heading=", ".join(names),
        periods=[Period(periods.name_of(one, unit), bool(first_open and one < first_open)) for one in shown],
        rows=[(sender(group), [cell(AwaitedFile(one, group)) for one in shown]) for group in groups],
        listed=list(islice((one for one in others if one.state in TROUBLE), min(most_cells, _MOST_LISTED))),
        counts=counts + Counter(one.state for one in strays if one.state in TROUBLE),
    )


def _sender_fields(flow: FlowSpec) -> tuple[str, ...]:
    """Those of `each`, or else the fields that tell senders apart. A version's number does not."""
    if flow.expected_files and flow.expected_files.each:
        return tuple(flow.expected_files.each)
    formats, latest_by = flow.trigger.pattern.formats if flow.trigger.pattern else {}, flow.trigger.latest_by
    candidates = formats if latest_by is None else latest_by
    return tuple(name for name in candidates if name == "sender" or "%" not in formats.get(name, "%"))


def _files(look: Look) -> list[Status]:
    """A file of a batch has the batch's state, unless it has one of its own."""
    statuses = look.statuses | look.batch_files
    if look.flow.places.is_batch and (whole := statuses.get(WHOLE)):
        statuses = {key: whole._replace(key=key) for key in look.listing.files} | statuses
    return list(statuses.values())


def _state_of(look: Look, status: Status) -> str:
    if status.state in MARKS:
        return status.state
    if status.state in ("pending", "settling", "running"):
        return "waiting"
    if status.state == "superseded":
        return "replaced"
    file = look.facts.files.get(status.key)
    if file and rejects_left_out(file):
        return "with rejects"
    is_edited = file and look.flow.places.unit_has_file and len({one.digest for one in file.successes}) > 1
    return "resent" if is_edited else "loaded"


def _day_of(look: Look, key: str) -> date:
    """The date in a file's name, or else the day on which it came."""
    trigger = look.flow.trigger
    dated = trigger.pattern and trigger.pattern.date_field
    if dated and isinstance(day := (look.flow.fields_of(key) or {})[dated], date):
        return day
    return trigger.wall_clock(_time_of(look, key))


def _time_of(look: Look, key: str) -> float:
    if (file := look.facts.files.get(key)) and file.version.time:
        return file.version.time
    return look.facts.listed[key].modified if key in look.facts.listed else 0
