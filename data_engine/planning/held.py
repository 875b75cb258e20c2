"""The states `held` and `rejected`, for what `holds.py` and `closing.py` have kept from counting."""

from collections.abc import Mapping

from data_engine.planning.closing import Proposal, basis_of
from data_engine.planning.facts import Facts
from data_engine.planning.holds import Hold
from data_engine.planning.resends import superseded
from data_engine.planning.status import Action, Status

_AT_REST = ("done", "outdated", "superseded", "orphaned", "removed")


def judge_held(statuses: Mapping[str, Status], facts: Facts) -> dict[str, Status]:
    choice, changed = facts.choice, {}
    holds = dict(choice.set_apart)
    basis = basis_of(choice.closing, choice.counting) if choice.proposals else ""
    for key, proposal in choice.proposals.items():
        if key not in statuses:
            continue
        if key != (cause := proposal.files[0].key):
            if key not in choice.counting and not statuses[key].action:
                changed[key] = superseded(key, cause)
        elif not proposal.needs_comparing(basis):
            holds[key] = _hold_of(proposal)
        elif not statuses[key].action and facts.is_certain(key):
            reason = "its change is to be compared with the closed rows"
            action: Action = "sync" if key in facts.listed else "remove"
            changed[key] = Status(key, "pending", reason, action, "resume", needs_sweep=True)
    for key, hold in holds.items():
        if (status := statuses.get(key)) is None or status.action or key in changed:
            continue
        # A rejected file that fails needs nobody's attention any more.
        is_dismissed = status.state == "failed" and hold.state == "rejected" and key not in choice.counting
        if status.state in _AT_REST or is_dismissed:
            changed[key] = status_of(key, hold)
    return changed


def status_of(key: str, hold: Hold) -> Status:
    advice = (
        "Decide with data-engine approve or reject"
        if hold.state == "held"
        else "data-engine approve undoes that"
    )
    return Status(key, hold.state, f"{hold.reason}. {advice}")


def _hold_of(proposal: Proposal) -> Hold:
    what = (
        "its change" if proposal.after and proposal.after.file is proposal.files[0] else "taking its rows out"
    )
    if proposal.decision:
        return Hold("rejected", f"{what} was {proposal.decision.as_text()}")
    assert proposal.finding
    return Hold("held", f"{what} would alter a closed period: {proposal.finding.note}")
