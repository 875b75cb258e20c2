"""Choosing the results that count, from the ledger's facts alone.

The files that replace each other form a group. Each group has its candidates in order of preference, and the
first that fits counts. So a failed edit leaves the last good rows, and a failed resend leaves its original.
Before that, `holds.py` takes out the files that wait for a person. After it, `closing.py` takes back the
changes that a closed period does not allow.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from data_engine.model.facts import Column, File, Result, Success
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import AS_WORKBOOKS, MAIN, REJECTS, StoredCall, WriteExcel, WriteTable
from data_engine.planning.candidates import Candidate, Groups, candidates_of
from data_engine.planning.closing import Closing, Proposal, allowed_candidates, proposals_of
from data_engine.planning.columns import Kinds, Voter
from data_engine.planning.holds import Hold, held_unmade, without_held
from data_engine.planning.order import time_of


@dataclass(frozen=True)
class Choice:
    counting: dict[str, Candidate] = field(default_factory=dict)
    """By key."""
    unfit: dict[str, str] = field(default_factory=dict)
    """For each key, why the file's latest result cannot count."""
    misfits: dict[str, Column] = field(default_factory=dict)
    """For those of them that disagree with other files on a column, its `Verdict.wanted`."""
    casts: dict[tuple[str, str], tuple[Column, ...]] = field(default_factory=dict)
    """By key and output, the columns that must be given another type."""
    set_apart: Mapping[str, Hold] = field(default_factory=dict)
    """By key, the files that wait for a person before they can count at all."""
    unmade: Collection[str] = ()
    """Those of them whose steps must not run meanwhile."""
    proposals: Mapping[str, Proposal] = field(default_factory=dict)
    """By key, the changes that have been taken back."""
    closing: Closing | None = None

    def success_id(self, key: str) -> str:
        return self.counting[key].success.id if key in self.counting else ""


class Mirror(NamedTuple):
    """What `choose` must know of the folder for Parquet files and workbooks."""

    taken: Mapping[str, str] = {}
    """The paths that are not this flow's to write, each with the reason."""
    ignores_case: Callable[[], bool] = lambda: False
    loaded: Collection[str] = ()
    """The outputs that other flows load. Their files must agree on columns, as those in a table must."""


def choose(
    flow: FlowSpec,
    files: Mapping[str, File],
    mirror: Mirror,
    closing: Closing | None = None,
    harmless: Collection[str] = (),
    stands_for: Mapping[str, int] = {},
) -> Choice:
    """`harmless` are the ids of the proposals that have been found to leave closed rows as they are.

    `stands_for` says, by key, how many files that are not in `files` have the same columns as that one.
    """
    groups, set_apart = without_held(flow, files, candidates_of(flow, files))
    choice = _first_that_fit(flow, groups, mirror, closing, stands_for)
    proposals = proposals_of(flow, files, choice.counting, closing)
    waiting = {group: one for group, one in proposals.items() if not (one.is_approved or one.id in harmless)}
    if waiting:
        allowed = allowed_candidates(groups, choice.counting, proposals, waiting, closing)
        again = _first_that_fit(flow, allowed, mirror, closing, stands_for)
        choice = replace(again, unfit=again.unfit | choice.unfit, misfits=again.misfits | choice.misfits)
    by_key = {file.key: one for one in waiting.values() for file in one.files}
    unmade = held_unmade(flow, files)
    return replace(
        choice, set_apart=set_apart | unmade, unmade=set(unmade), proposals=by_key, closing=closing
    )


def _first_that_fit(
    flow: FlowSpec, candidates: Groups, mirror: Mirror, closing: Closing | None, stands_for: Mapping[str, int]
) -> Choice:
    choice, paths = Choice(), _Paths(flow, mirror)
    waiting = [list(group) for group in candidates.values()]
    tables = [name for name, target in flow.targets.items() if not target.is_folder]
    tables += [name for name in mirror.loaded if name not in tables]
    kinds = {name: kinds_of(flow, name) for name in tables}
    while groups := [group for group in waiting if group]:
        # Last good results come to the vote after all others, so that they cannot outvote a current one.
        groups = [group for group in groups if group[0].is_current] or groups
        groups.sort(key=lambda group: (not _is_fixed(group[0], closing), group[0].file.key))
        voters = {name: voters_of(flow, name, [group[0] for group in groups], closing) for name in tables}
        for name in tables:
            for key in voters[name].keys() & stands_for.keys():
                voters[name][key] = voters[name][key]._replace(files=1 + stands_for[key])
            kinds[name].vote(list(voters[name].values()))
        for group in groups:
            key = (candidate := group.pop(0)).file.key
            verdicts = {
                name: kinds[name].verdict(voters[name][key]) for name in tables if key in voters[name]
            }
            misfit = next((f"{key}: {one.misfit}" for one in verdicts.values() if one.misfit), "")
            if why := misfit or paths.claim(candidate):
                choice.unfit.setdefault(key, why)
                for wanted in (one.wanted for one in verdicts.values() if one.wanted):
                    choice.misfits.setdefault(key, wanted)
                continue
            choice.counting[key] = candidate
            choice.casts.update({(key, name): one.casts for name, one in verdicts.items() if one.casts})
            group.clear()
    return choice


def result_for(flow: FlowSpec, success: Success, output: str) -> Result | None:
    """The result that holds an output's rows. A new or renamed output finds it by its origin."""
    is_excel = isinstance(flow.outputs.get(output), WriteExcel)
    declared = [
        one for one in success.results if one.is_declared and one.origin.endswith(AS_WORKBOOKS) == is_excel
    ]
    named = next((one for one in declared if one.output == output), None)
    is_of_this_code, origin = success.code == flow.version, flow.origins.get(output)
    if output not in flow.writes or (named and (named.origin == origin or not is_of_this_code)):
        return named
    for one in declared:
        # An origin means something only in the code that made it. A declared output has one in this code.
        if is_of_this_code or not _has_its_output(flow, one):
            if one.origin == origin:
                return one
        elif one.output in flow.writes and flow.origins[one.output] == origin:
            return one
    # A result that was taken over has no origin. It is used only if it and the output both lack a partner.
    unplaced = [one for one in declared if not one.origin and not _has_its_output(flow, one)]
    lacking = flow.targets.keys() - {one.output for one in declared}
    return named or (unplaced[0] if len(unplaced) == len(lacking) == 1 else None)


def mirror_files(flow: FlowSpec, success: Success, output: str, key: str) -> dict[str, Result]:
    """By path under the mirror, the results that an output has there: a Parquet file, or workbooks."""
    result = result_for(flow, success, output)
    if not isinstance(flow.outputs.get(output), WriteExcel):
        return {flow.file_in_mirror(output, key): result} if result else {}
    made_for = result.output if result else output
    workbooks = (one for one in success.results if one.ending and one.output == made_for)
    return {flow.file_in_mirror(output, key, one.ending): one for one in workbooks}


def lacking_output(flow: FlowSpec, success: Success) -> str | None:
    """An output that the steps must run again for, although no step has changed."""
    for name in flow.writes:
        result = result_for(flow, success, name)
        if result is None or result.origin not in ("", flow.origins[name]):
            return name
    # Once its last write is taken out, a flow's last frame may go to its mirror.
    may_be_implicit = flow.targets and not flow.writes and not result_for(flow, success, MAIN)
    has_lost_one = any(one.is_declared and not _has_its_output(flow, one) for one in success.results)
    return MAIN if may_be_implicit and has_lost_one else None


def loaded_result(flow: FlowSpec, success: Success, output: str) -> Result | None:
    """What `load` reads. A flow's own output may be a Parquet file that a step wrote by hand."""
    by_hand = (one for one in success.results if one.path and output == MAIN)
    return next(by_hand, None) or result_for(flow, success, output)


def kinds_of(flow: FlowSpec, output: str) -> Kinds:
    step, columns = flow.writes.get(output), flow.columns_of(output)
    key = (*step.key, *step.replace_by) if isinstance(step, WriteTable) else ()
    return Kinds([name for name, dtype in columns.items() if dtype is not None], key)


def voters_of(
    flow: FlowSpec, output: str, candidates: Sequence[Candidate], closing: Closing | None = None
) -> dict[str, Voter]:
    return {
        one.file.key: Voter(
            one.file.key,
            result.columns,
            one.success.code != flow.version,
            _is_fixed(one, closing),
            time_of(one.file, one.success),
        )
        for one in candidates
        if (result := loaded_result(flow, one.success, output))
    }


def _has_its_output(flow: FlowSpec, result: Result) -> bool:
    is_in_store_alone = result.output == REJECTS or isinstance(flow.outputs.get(result.output), StoredCall)
    return is_in_store_alone or result.output in flow.targets


def _is_fixed(candidate: Candidate, closing: Closing | None) -> bool:
    """Whether a result counts although its file is gone, or in a closed period. It cannot be outvoted."""
    file = candidate.file
    return candidate.is_shown and bool(file.gone_at or (closing and closing.covers(file.key)))


class _Paths:
    """Gives each path in the mirror to the first candidate that wants it."""

    def __init__(self, flow: FlowSpec, mirror: Mirror) -> None:
        self._flow, self._mirror = flow, mirror
        self._outputs = [name for name, target in flow.targets.items() if target.is_folder]
        self._given: dict[str, dict[str, str]] = defaultdict(dict)

    def claim(self, candidate: Candidate) -> str:
        """Take the candidate's paths, or else say why it cannot have them."""
        flow, key = self._flow, candidate.file.key
        paths = [path for name in self._outputs for path in mirror_files(flow, candidate.success, name, key)]
        if len(paths) > 1 and (twice := [path for path, count in Counter(paths).items() if count > 1]):
            return f"Two outputs of {key or flow.id} would both be {twice[0]}. Give one another name."
        for path in paths:
            if why := self._mirror.taken.get(path):
                return f"{key or flow.id} {why}"
            for given, owner in self._given.get(path.casefold(), {}).items():
                if given == path or self._mirror.ignores_case():
                    return f"{key} {both_write(owner, flow.id, path)}"
        for path in paths:
            self._given[path.casefold()][path] = key
        return ""


def both_write(owner: str, flow_id: str, path: str) -> str:
    return (
        f"and {owner or 'the source'} (flow {flow_id}) both write {path.rpartition('/')[2]}, which belongs "
        "to the second. Rename one of them, or give them different outputs. If the second no longer exists, "
        "data-engine forget frees the name."
    )
