"""Concerns: the things in a look that need a person, such as a failed file or a paused flow."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from data_engine.model.facts import File
from data_engine.model.places import WHOLE
from data_engine.model.steps import REJECTS
from data_engine.planning.lateness import AwaitedFile
from data_engine.planning.present import has_retries_left
from data_engine.planning.status import Status
from data_engine.runtime.history.differences import Resends
from data_engine.runtime.looking.look import Look

_MOST_LATE = 1000
_UNDER_WAY = ("pending", "settling", "running", "failed")
_RESENDS_ARE_NEWS_FOR = 24 * 3600
_ENDINGS = {
    "held": "can be read now",
    "rejected": "was rejected",
    "superseded": "was replaced by a later file",
    "removed": "is gone",
    "orphaned": "is gone",
}


class Concern(NamedTuple):
    id: str
    """It stays the same while the concern lasts, however its wording changes."""
    subject: str
    explain: Callable[[], str]
    """Wording can be slow, so this is called only for the concerns that an alert has room for."""
    is_trouble: bool = True


class FlowConcerns:
    """The concerns of one flow and its files."""

    def __init__(
        self, look: Look, *, pause: Mapping[str, Any] | None, will_retry: bool, resends: Resends | None = None
    ) -> None:
        """`pause` is the ledger's note that the flow was paused. It stays until a run succeeds.

        With `resends`, each recent resend is a concern too, although it is no trouble.
        """
        self._resends = resends
        self._look, self._pause, self._will_retry = look, pause, will_retry

    @cached_property
    def current(self) -> list[Concern]:
        return [*self._of_the_flow(), *self._of_files(), *self._late(), *self._resent()]

    def ending(self, concern_id: str) -> str | None:
        """How a former concern has ended. `None` is too early to say, and `""` no news."""
        look, (kind, _, key) = self._look, concern_id.partition(":")
        if kind == "paused":
            return None if self._pause else "has resumed"
        if kind == "doubt":
            return None if look.paused else "can be listed again"
        if kind.startswith("resent"):
            # It must be remembered for as long as it is news, since a look may leave its file out.
            return None if look.facts.now < float(kind.partition(" until ")[2] or 0) else ""
        if kind == "late":
            return None if self._may_be_late(key) else "is no longer late"
        status = look.statuses.get(key) or look.batch_files.get(key)
        if status is None and look.facts.flow.places.is_batch and key in look.listing.files:
            status = look.statuses.get(WHOLE)
        state = status.state if status else "done" if key in look.left_out else "removed"
        # A file that cannot be seen just now has not been mended, and would be reported again on its return.
        if state in _UNDER_WAY or key in look.facts.doubts:
            return None
        if kind.startswith("held"):
            return {"held": "", "rejected": "was rejected"}.get(state, "is no longer held")
        return _ENDINGS.get(state, "has loaded" if kind == "failed" else "has no rejected rows now")

    def _may_be_late(self, key: str) -> bool:
        look = self._look
        every, period, *group = json.loads(key)
        if not (look.lateness and look.flow.expected_files and look.flow.expected_files.every == every):
            return False
        # While the oldest file cannot be seen, the periods seem to start later. That ends no concern.
        is_unsure = bool(look.listing.unreachable or look.facts.doubts)
        awaited = AwaitedFile(period, tuple(group))
        return look.lateness.is_late(awaited) or (is_unsure and not look.lateness.has_loaded(awaited))

    def _of_the_flow(self) -> Iterator[Concern]:
        look, pause = self._look, self._pause
        if reason := look.paused or (pause and pause["tries"] > 1 and pause["reason"]):
            yield Concern("paused", "The flow", lambda: f"is paused. {reason}")
        elif look.doubts:
            yield Concern("doubt", "The source", lambda: f"is in doubt. {look.doubts[0]}")

    def _of_files(self) -> Iterator[Concern]:
        look = self._look
        for key, status in (look.statuses | look.batch_files).items():
            if status.state == "held":
                proposal = look.facts.choice.proposals.get(key)
                change = proposal.id if proposal else look.facts.files[key].version.digest
                yield self._concern(f"held {change}", key, f"is held: {status.reason}.")
        for key, status in look.batch_files.items():
            if status.state == "failed":
                yield self._failure(key, status)
        for key, status in look.statuses.items():
            if (file := look.facts.files.get(key)) is None or key in look.facts.doubts:
                continue
            if status.state == "failed" and self._is_final(file):
                yield self._failure(key, status)
            elif status.state in ("done", "archived", "outdated") and self._has_rejects(file):
                yield self._concern("rejects", key, f"has rejected rows. See {look.flow.id}/{REJECTS}.")

    def _resent(self) -> Iterator[Concern]:
        """Where each file replaces the last, as with `latest_by=()`, that is no resend."""
        facts, resends = self._look.facts, self._resends
        if not (resends and facts.flow.trigger.latest_by):
            return

        def explain(key: str) -> str:
            found = resends.difference(key)
            if not found:
                return "has replaced an earlier file. Its rows are not kept, or are too many to compare."
            return f"has replaced {found[0]}: {found[1]}."

        for key, counting in facts.choice.counting.items():
            until = int(counting.file.version.seen_at) + _RESENDS_ARE_NEWS_FOR
            if facts.now < until and resends.replaced(key):
                name = f"resent {counting.success.digest} until {until}:{key}"
                yield Concern(name, key, partial(explain, key), is_trouble=False)

    def _has_rejects(self, file: File) -> bool:
        is_ours = REJECTS not in self._look.flow.outputs  # A flow may have an output of its own by that name.
        return is_ours and any(
            one.output == REJECTS and one.rows for one in (file.shown.results if file.shown else ())
        )

    def _concern(self, kind: str, key: str, text: str) -> Concern:
        name = self._look.listing.inbox_names.get(key) or self._look.flow.places.file_name(key)
        return Concern(f"{kind}:{key}", name or "The run", lambda: text)

    def _failure(self, key: str, status: Status) -> Concern:
        reason = status.reason.removeprefix(f"{self._look.flow.short_name}: ")
        return self._concern("failed", key, f"failed: {reason}")

    def _is_final(self, file: File) -> bool:
        """Whether no retry is coming. Until then, a failure may mend itself and needs no alert."""
        return not (
            self._will_retry and any(one.stage != "launch" and has_retries_left(one) for one in file.setbacks)
        )

    def _late(self) -> Iterator[Concern]:
        lateness, expected = self._look.lateness, self._look.flow.expected_files
        # While the source cannot be listed, nobody can tell whether a file has come.
        if not (lateness and expected) or self._look.listing.unreachable:
            return

        def concern(awaited: AwaitedFile) -> Concern:
            name = f"late:{json.dumps([expected.every, awaited.period, *awaited.group])}"
            return Concern(
                name, lateness.name_of(awaited), lambda: f"is late: it {lateness.reason_for(awaited)}"
            )

        overdue = islice(lateness.overdue(), _MOST_LATE)
        yield from (concern(awaited) for awaited in overdue if not lateness.is_on_its_way(awaited))


class LoadingConcerns:
    """The modules of one workspace that do not load."""

    def __init__(self, errors: Mapping[str, str], names: list[str]) -> None:
        """`errors` says why each module does not load, and `names` are all the modules there are."""
        self._names = names
        self.current = [
            Concern(name, f"The flow {name}", partial("does not load: {}".format, error))
            for name, error in errors.items()
        ]

    def ending(self, concern_id: str) -> str:
        is_there = concern_id in self._names
        return "loads again. If it is not running, reload the definitions" if is_there else "is gone"


Concerns = FlowConcerns | LoadingConcerns
