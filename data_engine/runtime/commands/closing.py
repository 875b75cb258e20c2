"""`close`, `reopen`, `approve` and `reject`: decisions about changes to what has been reported."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from data_engine.errors import DataEngineError, FlowValidationError
from data_engine.model.calendars import span_of
from data_engine.model.column_names import name_key
from data_engine.model.display import counted
from data_engine.model.facts import Decision, File, new_id
from data_engine.model.shape import shape_of
from data_engine.model.spec import FlowSpec
from data_engine.planning.closing import Closing, Proposal, patterns_of
from data_engine.planning.holds import about, can_be_held, is_withdrawn
from data_engine.runtime.commands.deciding import chosen_among, decided, exclusive_look, name_of
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import prepare_facts
from data_engine.runtime.syncing.sync import sync
from data_engine.runtime.syncing.tidying import clean_up

_ONLY_DECLARED = (
    "Only declared outputs can be held, since what a step writes by hand is there at once. "
    "Use write_table, write_parquet or write_excel."
)


def close(opened: OpenFlow, period: str, by: str = "", note: str = "") -> list[str]:
    """Close a period and all before it, with the rows that the outputs hold now."""
    flow = opened.flow
    last_day = _days_of(period, flow)[1]
    with exclusive_look(opened) as look:
        counting = sync(opened).counting  # This also finishes a `close` that was cut short.
        if (earlier := opened.closing()) and earlier.last_day >= last_day:
            return [f"{flow.id} is closed up to {earlier.last_day} already."]
        results = (result for one in counting.values() for result in one.success.results)
        columns = {name_key(one.name) for some in {one.columns for one in results} for one in some}
        subject = {"last_day": str(last_day), "columns": sorted(columns), "shape": shape_of(flow)}
        if earlier and any(earlier.covers(key) and flow.fields_of(key) is None for key in counting):
            subject["patterns"] = patterns_of(earlier.decision)
        closing = Closing(flow, decided("close", subject, by, note))
        closed = [one.file for key, one in counting.items() if closing.covers(key)]
        if not flow.targets or not all(map(can_be_held, closed)):
            raise DataEngineError(f"{flow.id} cannot be closed. {_ONLY_DECLARED}")
        _record(opened, closing.decision)
        sync(opened)
    unloaded = (one for key, one in look.statuses.items() if closing.covers(key))
    return [
        f"{flow.id} is closed up to {last_day}, with the rows of {counted(len(closed), 'file')}.",
        *(
            f"{one.key} is {one.state}, so a change from it will be held."
            for one in unloaded
            if one.state in ("pending", "settling", "failed")
        ),
    ]


def reopen(opened: OpenFlow, period: str, by: str = "", note: str = "") -> list[str]:
    """Open a period and all after it. What was held there then counts."""
    prepare_facts(opened)
    if (closing := opened.closing()) is None:
        return [f"{opened.id} is not closed."]
    first_day = _days_of(period, opened.flow if not closing.obstacle else None)[0]
    last_day = min(first_day - timedelta(days=1), closing.last_day)
    earlier = Closing(
        opened.flow, decided("reopen", {**closing.decision.subject, "last_day": str(last_day)}, by, note)
    )
    # An edit that pauses a closed flow is let through once no closed rows are left for it to change.
    is_all_open = closing.obstacle and not any(
        earlier.covers(key) for key, file in opened.files().items() if file.counted
    )
    if last_day == closing.last_day and not is_all_open:
        return [f"{opened.id} is closed only up to {closing.last_day}."]
    with opened.syncing():
        _record(opened, replace(earlier.decision, subject={}) if is_all_open else earlier.decision)
    with exclusive_look(opened):
        sync(opened)
    return [f"{opened.id} is open from {first_day}."]


def approve(opened: OpenFlow, names: Collection[str] = (), by: str = "", note: str = "") -> list[str]:
    """Let held changes count: those of the named files, or all. A rejected file must be named."""
    with exclusive_look(opened) as look:
        waiting = _in_state(opened, look, "held", *(["rejected"] if names else []))
        chosen = chosen_among(opened, waiting, names, "is neither held nor rejected")
        choice, decisions = look.facts.choice, _Decisions(opened, "approve", by, note)
        proposed = [choice.proposals[one.key] for one in chosen if one.key in choice.proposals]
        decisions.about_changes(proposed)
        admitted = [one for one in chosen if one.key not in choice.proposals]
        decisions.about_files(admitted)
        # Approving a file of a closed period approves the change that it makes there.
        proposals = opened.choose(decisions.files).proposals
        decisions.about_changes(proposals[one.key] for one in admitted if one.key in proposals)
        decisions.save()
    return [f"approved {name_of(opened, file)}" for file in chosen]


def reject(opened: OpenFlow, names: Collection[str] = (), by: str = "", note: str = "") -> list[str]:
    """Refuse held changes: those of the named files, or all. A named file that is not held is withdrawn."""
    with exclusive_look(opened) as look:
        facts, decisions = look.facts, _Decisions(opened, "reject", by, note)
        waiting = _in_state(opened, look, "held")
        loaded = {
            name_of(opened, one): one
            for key, one in facts.files.items()
            if one.version.digest and (key or opened.flow.places.one_file)
        }
        chosen = chosen_among(opened, loaded | waiting if names else waiting, names, "has not been read")
        staying = []
        for file in chosen:
            proposal = facts.choice.proposals.get(file.key)
            if proposal and file.counted and is_withdrawn(file):  # It is the withdrawal that is refused.
                decisions.about_files([file], kind="approve")
                staying.append(file.key)
            elif proposal and proposal.files[0].key == file.key and file.counted:
                decisions.about_changes([proposal])
            elif can_be_held(file):
                decisions.about_files([file])
            else:
                raise DataEngineError(f"{name_of(opened, file)} cannot be rejected. {_ONLY_DECLARED}")
        decisions.save()
        proposals = opened.choose(opened.files()).proposals
    held = {key for key, one in proposals.items() if not one.decision}
    but = ", but its rows stay until their removal from the closed period is approved"
    endings = dict.fromkeys(held, but) | dict.fromkeys(staying, "'s withdrawal, so it goes on counting")
    return [f"rejected {name_of(opened, file)}{endings.get(file.key, '')}" for file in chosen]


def _record(opened: OpenFlow, decision: Decision) -> None:
    """Save a closing. The oldest file's facts get a copy, and take it into Dagster's events."""
    counting = [one for one in opened.files().values() if one.counted]
    bearers = sorted(counting, key=lambda one: one.version.time)[:1]
    copy = replace(decision, id=new_id())
    opened.save(
        [(one, replace(one, decisions=(*one.decisions, copy))) for one in bearers], decisions=[decision]
    )
    told = opened.ledger.told(opened.id)  # Changing what Dagster was told has that file reported again.
    opened.ledger.set_told(
        opened.id, {one.key: told[one.key]._replace(reason="closing") for one in bearers if one.key in told}
    )


class _Decisions:
    """Gathers the decisions of one command, so that they are saved together."""

    def __init__(self, opened: OpenFlow, kind: str, by: str, note: str) -> None:
        self._opened, self._said, self._before = opened, (kind, by, note), opened.files()
        self.files = dict(self._before)

    def about_files(self, files: Iterable[File], kind: str = "") -> None:
        for file in files:
            self._add(file.key, about(file), kind)

    def about_changes(self, proposals: Iterable[Proposal]) -> None:
        for proposal in proposals:
            for file in proposal.files:
                self._add(file.key, proposal.subject)

    def save(self) -> None:
        before = self._before
        self._opened.save([(before[key], new) for key, new in self.files.items() if new is not before[key]])
        sync(self._opened)
        clean_up(self._opened)

    def _add(self, key: str, subject: Mapping[str, Any], kind: str = "") -> None:
        command, by, note = self._said
        decision = decided(kind or command, subject, by, note)
        self.files[key] = replace(self.files[key], decisions=(*self.files[key].decisions, decision))


def _in_state(opened: OpenFlow, look: Look, *states: str) -> dict[str, File]:
    statuses, files = look.statuses | look.batch_files, look.facts.files
    return {name_of(opened, files[key]): files[key] for key, one in statuses.items() if one.state in states}


def _days_of(period: str, flow: FlowSpec | None) -> tuple[date, date]:
    """A period's first and last day. It must not split the periods that the flow's names give."""
    first, last = span_of(period, "A period")
    if flow is None:
        return first, last
    pattern = flow.trigger.pattern
    if not (flow.places.per_file and pattern and pattern.date_field):
        raise FlowValidationError(
            f"{flow.id} has no periods. That takes a flow that runs file by file, with a date in its "
            'pattern, as in pattern="Sales_{month:%Y-%m}.xlsx". A batch can load such a flow instead.'
        )
    if (last - first).days + 4 < pattern.days_in(pattern.date_field):
        form = pattern.formats[pattern.date_field]
        raise FlowValidationError(f"{period} is only a part of the periods in this flow's names, {form}.")
    return first, last
