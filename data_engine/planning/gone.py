"""The status of a file that is not listed. This is where `on_delete` shows."""

from data_engine.model.facts import File
from data_engine.planning import sightings
from data_engine.planning.candidates import has_failed, is_kept
from data_engine.planning.choose import result_for
from data_engine.planning.facts import Facts
from data_engine.planning.present import failed
from data_engine.planning.retention import is_to_be_dropped
from data_engine.planning.status import Status, UnitState


def judge_absent(file: File, facts: Facts) -> Status:
    key = file.key
    if key in facts.running:
        return Status(key, "running", "a run has it")
    if file.gone_at:
        return _judge_gone(file, facts)
    if key in facts.doubts:
        return in_doubt(file, facts)
    if key in facts.unsettled:
        return Status(key, "settling", "missing; waiting to see whether it comes back")
    on_delete = sightings.gone(file, facts).on_delete
    if on_delete == "keep" and not has_failed(file) and key not in facts.unsynced:
        return Status(key, "orphaned", "gone; its outputs are kept", "note")
    return _leaving(key, facts, "kept" if on_delete == "keep" else "removed")


def in_doubt(file: File, facts: Facts) -> Status:
    """A file in doubt keeps its last state, with the doubt as its reason."""
    state: UnitState = "failed" if has_failed(file) else "done" if file.counted else "pending"
    return Status(file.key, state, facts.doubts[file.key])


def _judge_gone(file: File, facts: Facts) -> Status:
    key, counting = file.key, facts.choice.counting.get(file.key)
    if setback := file.setback("sync") or file.setback("tidy"):
        return failed(key, setback, facts, "remove")._replace(needs_sweep=True)
    if facts.choice.success_id(key) != file.counted or (
        not counting and is_to_be_dropped(file, facts.on_delete)
    ):
        return _leaving(key, facts, "put back" if counting else "removed")._replace(cause="resume")
    if key in facts.unsynced or (file.on_delete == "keep" and facts.on_delete != "keep"):
        return _leaving(key, facts, "put back" if counting else "removed")
    if counting:
        how = "were restored" if file.was_decided("restore") else "are kept"
        lacking = [name for name in facts.flow.writes if not result_for(facts.flow, counting.success, name)]
        but = f", but it has no rows for {lacking[0] or 'the mirror'}" if lacking else ""
        return Status(key, "orphaned", f"gone; its outputs {how}{but}")
    if is_kept(file, facts.on_delete) and key in facts.choice.unfit:
        return Status(
            key, "removed", f"gone; its result is kept, but does not count. {facts.choice.unfit[key]}"
        )
    hand_written = " Its hand-written outputs stay." if any(one.kind == "own" for one in file.written) else ""
    return Status(key, "removed", f"gone; data-engine restore puts its outputs back.{hand_written}")


def _leaving(key: str, facts: Facts, how: str) -> Status:
    return Status(key, "pending", f"gone; its outputs are to be {how}", "remove", needs_sweep=True)
