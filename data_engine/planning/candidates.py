"""The results that could count, in groups. At most one of each group does."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from data_engine.model.facts import File, Success
from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import OnDelete
from data_engine.planning.order import rank, resend_group, time_of


class Candidate(NamedTuple):
    file: File
    success: Success
    is_current: bool = True
    """False for the last good result of a file that has failed since."""

    @property
    def is_shown(self) -> bool:
        return self.file.counted == self.success.id


Groups = dict[object, list[Candidate]]
"""For the files that replace each other, their candidates in order of preference."""


def candidates_of(flow: FlowSpec, files: Mapping[str, File]) -> Groups:
    on_delete = on_delete_of(flow, files)
    groups: Groups = defaultdict(list)
    for key, file in files.items():
        if bool(key) == flow.places.per_file and (not file.gone_at or is_kept(file, on_delete)):
            groups[resend_group(flow, key)] += _candidates(file)
    if flow.places.is_batch and not groups.get(WHOLE):
        # The last good rows of a flow that has become a batch are those of its single files.
        staying = (one for key, one in files.items() if key and (not one.gone_at or is_kept(one, on_delete)))
        return {one.key: [Candidate(one, shown, False)] for one in staying if (shown := one.shown)}
    for group in groups.values():
        if len(group) > 1:
            group.sort(
                key=lambda one: (one.is_current, rank(flow, one.file.key, time_of(*one[:2]))), reverse=True
            )
    return groups


def on_delete_of(flow: FlowSpec, files: Mapping[str, File]) -> OnDelete:
    """A flow that has kept a deleted file's outputs goes on keeping, until it says what it means."""
    if flow.trigger.on_delete:
        return flow.trigger.on_delete
    if flow.places.is_mailbox:
        return "keep"
    return "keep" if any(file.on_delete == "keep" for file in files.values()) else "set_aside"


def is_kept(file: File, on_delete: OnDelete) -> bool:
    """Whether a file that is gone may still count."""
    if file.was_decided("forget"):
        return False
    return file.was_decided("restore") or file.on_delete == on_delete == "keep"


def has_failed(file: File) -> bool:
    setback = file.setback("steps")
    return setback is not None and setback.kind != "changing"


def _candidates(file: File) -> Iterator[Candidate]:
    refusal, is_current = file.setback("sync"), not has_failed(file)
    for success in reversed(file.successes):
        is_shown, is_latest = success.id == file.counted, success is file.latest
        is_restorable = file.gone_at and not file.counted
        if ((is_latest and is_current) or is_shown or is_restorable) and not (
            refusal and refusal.subject == success.id
        ):
            yield Candidate(file, success, (is_current and is_latest) or bool(file.gone_at and is_shown))
