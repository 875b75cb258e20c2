"""The sync: choose what counts, copy it to each destination, and record that it is there.

A crash anywhere is mended by doing it again, since each destination's receipts say what it already has.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from data_engine.destinations.parquet import ParquetDestination
from data_engine.errors import OutputPausedError, UnavailableError, describe_error
from data_engine.ledger.rows import Edit
from data_engine.model.facts import File, Setback
from data_engine.model.receipts import Output, Receipt, stored_path
from data_engine.planning.choose import Choice
from data_engine.planning.copies import slots_to_renew, wanted_receipts
from data_engine.runtime import failures
from data_engine.runtime.looking.survey import Survey, ownership, survey
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.left_out import left_out_of
from data_engine.runtime.quiet.outputs import noted_in_mirror
from data_engine.runtime.syncing.closed_rows import checked_choice
from data_engine.runtime.syncing.copying import Copier, Refusals
from data_engine.runtime.syncing.tidying import record_what_counts
from data_engine.storage.batches import AnyRows, Rows
from data_engine.storage.locks import without_sharing


def sync(
    opened: OpenFlow,
    *,
    fresh: Mapping[str, Rows] | None = None,
    retry: Collection[str] = (),
    renew: bool = False,
) -> Choice:
    """Make the outputs hold what counts, and give that choice.

    `fresh` are results that the run still has, by their names in the store. The files in `retry` are
    offered again although they were refused. With `renew`, one receipt in each output is written anew.
    """
    with opened.syncing(), without_sharing(), opened.noting_losses():
        return _Sync(opened, fresh or {}, renew).run(retry)


class _Sync:
    def __init__(self, opened: OpenFlow, fresh: Mapping[str, Rows], renew: bool) -> None:
        self._opened, self._fresh, self._renew, self._started = opened, fresh, renew, time.time()
        self._has_removed = False
        self._paused: OutputPausedError | None = None

    def run(self, retry: Collection[str]) -> Choice:
        opened = self._opened
        opened.note_shape(opened.notes())
        self._offer_again([file for key in retry if (file := opened.files().get(key))])
        while True:
            found = survey(opened, wait=True)
            if found.is_ahead or found.strangers:
                raise UnavailableError(
                    "Its outputs were written by another ledger, or a later one, just now."
                )
            files, choice = checked_choice(opened, self._read)
            if len(left_out_of(files)) != len(found.left_out):
                continue  # Quiet files have come into view since the survey, which lacks their receipts.
            refusals = self._copy(found, files, choice)
            if refusals and opened.see_all():  # A table may take the rows once all of it is written anew.
                continue
            if self._record(refusals, files, choice):
                continue
            # What a constraint refused may fit now that other rows have gone.
            earlier = [
                one for one in files.values() if (was := one.setback("sync")) and was.at < self._started
            ]
            if not (self._has_removed and self._offer_again(earlier)):
                break
        record_what_counts(opened, files, choice, stuck=refusals.keys())
        opened.copy_the_past()
        if self._paused:
            raise self._paused
        return choice

    def _copy(self, found: Survey, files: Mapping[str, File], choice: Choice) -> Refusals:
        """Change each output, tables first. A refusal stops the others, which would have to go back."""
        opened, flow = self._opened, self._opened.flow
        refusals: Refusals = {}
        wanted = wanted_receipts(flow, choice, opened.store.ledger_id, opened.ledger.sequence(opened.id))
        successes = (one for file in files.values() for one in file.successes)
        stored = {one.content: one.stored for success in successes for one in success.results}
        lasting = {
            key
            for key, one in choice.counting.items()
            if one.file.gone_at and one.success.code != flow.version
        }
        for output in sorted(found.ours, key=lambda one: (one.is_folder, one.stored)):
            copier = Copier(opened, output, found.others[output], self._read, lasting)
            renewed = slots_to_renew(found.ours[output], wanted[output], always=self._renew)
            try:
                copier.copy(found.ours[output], wanted[output], stored, renewed)
            except OutputPausedError as error:
                self._paused = error
            if output.is_folder:
                self._note_paths(output, files, found, wanted[output])
            self._has_removed |= copier.has_removed
            refusals |= copier.refusals
            if any(_is_new(files.get(key), receipt, choice) for key, (receipt, _) in refusals.items()):
                break
        return refusals

    def _record(self, refusals: Refusals, files: Mapping[str, File], choice: Choice) -> bool:
        """Record what was refused. Gives whether that changes what counts."""
        flow, edits, must_choose_again = self._opened.flow, list[Edit](), False
        for key, (receipt, cause) in refusals.items():
            if (file := files.get(key)) is None:
                raise UnavailableError(f"The rows of {key} cannot be removed. {describe_error(cause)}")
            is_new, what = _is_new(file, receipt, choice), describe_error(cause)
            if not is_new:
                what = f"its outputs cannot be changed yet. {what}"
            label = step.label if is_new and (step := flow.writes.get(receipt.output)) else None
            error = failures.error_for(flow, flow.places.file_name(key), what, cause, label)
            setback = Setback(
                stage="sync",
                kind=failures.kind_of(cause) if is_new else "busy",
                reason=str(error)[: failures.LONGEST_REASON],
                at=time.time(),
                tries=earlier.tries + 1 if (earlier := file.setback("sync")) else 1,
                subject=receipt.of.attempt if is_new else "",
            )
            edits.append((file, file.with_setback(setback)))
            must_choose_again |= is_new
        self._opened.save(edits)
        return must_choose_again

    def _offer_again(self, files: Collection[File]) -> bool:
        """Let refused results be candidates again. Their setbacks stay until they fit, to count tries."""
        refused = ((file, setback) for file in files if (setback := file.setback("sync")) and setback.subject)
        return bool(
            self._opened.save([(file, file.with_setback(replace(one, subject=""))) for file, one in refused])
        )

    def _read(self, name: str, columns: list[str] | None) -> AnyRows:
        return self._fresh[name] if name in self._fresh else self._opened.store.batches(name, columns)

    def _note_paths(
        self, folder: Output, files: Mapping[str, File], before: Survey, wanted: Collection[str]
    ) -> None:
        """Tell the ledger which files in the mirror are this flow's, so that no look has to open them."""
        opened, is_ours = self._opened, ownership(self._opened)
        if not isinstance(mirror := opened.destination(folder), ParquetDestination):
            return
        names = {*before.ours[folder], *(one.name for one in before.undeclared[folder]), *wanted}
        root, noted = folder.location.address, noted_in_mirror(opened, folder, before.left_out, names)
        existing = {stored_path(root, one.name): one for one in mirror.last_seen(names) if is_ours(one.of)}
        seen = {
            path: (one, shown.made_by if (file := files.get(one.of.key)) and (shown := file.latest) else ())
            for path, one in existing.items()
            if one.is_intact and (path not in noted or noted[path].signature != one.signature)
        }
        missing = noted.keys() - existing.keys()
        gone = [path for path in missing if path == stored_path(root, noted[path].name)]
        if seen or gone:
            opened.ledger.paths.set_receipts(opened.id, seen, gone)


def _is_new(file: File | None, receipt: Receipt, choice: Choice) -> bool:
    """Whether rows are of a success about to count for the first time, so that another can instead.

    A workbook is refused only while someone has it open, so it waits and the other outputs go on.
    """
    if file is None or receipt.ending or not receipt.of.attempt:
        return False
    return choice.success_id(file.key) == receipt.of.attempt != file.counted
