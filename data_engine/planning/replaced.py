"""Which result a file's latest has replaced, or would replace."""

from collections.abc import Iterable

from data_engine.model.facts import File
from data_engine.model.spec import FlowSpec
from data_engine.planning.candidates import Candidate
from data_engine.planning.holds import is_withdrawn
from data_engine.planning.order import rank


def replaced_by(flow: FlowSpec, file: File, group: Iterable[File]) -> Candidate | None:
    """`group` are the files that replace each other. Other bytes come before a result of other code."""
    if (latest := file.latest) is None:
        return None
    others = earlier_than(flow, file, group)
    own = [Candidate(file, one) for one in reversed(file.successes[:-1])]
    possible = [
        *(one for one in own if one.is_shown),
        *(Candidate(one, one.shown) for one in others if one.shown),
        *(one for one in own if one.success.digest != latest.digest),
        *(Candidate(one, one.latest) for one in others if one.latest and not is_withdrawn(one)),
        *own,
    ]
    return next(iter(possible), None)


def earlier_than(flow: FlowSpec, file: File, group: Iterable[File]) -> list[File]:
    """The latest first."""

    def place(one: File) -> str:
        return rank(flow, one.key, one.version.time)

    return sorted((one for one in group if place(one) < place(file)), key=place, reverse=True)
