"""Sending each recipient what is new to them. The ledger's notes hold what each has been told."""

import logging
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.ledger.ledger import Ledger, open_ledger
from data_engine.model.workspace import Workspace, state_of
from data_engine.runtime.alerting.alert import Alert, compose
from data_engine.runtime.alerting.channel import deliver, problem_with
from data_engine.runtime.alerting.concerns import Concerns, FlowConcerns, LoadingConcerns
from data_engine.runtime.history.differences import Resends
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.names import short_hash
from data_engine.workspace.catalog import BrokenFlow
from data_engine.workspace.folders import flow_names, open_workspace

RETRY_AFTER = 60
"""Seconds before a recipient who could not be reached is tried again."""


def alert_about_files(opened: OpenFlow, look: Look, *, will_retry: bool = True) -> None:
    """Pass `will_retry=False` if no sensor will try a failed file again, to report its first failure."""
    with suppress(UnavailableError):  # Without the ledger, the same message would go out at every look.
        notes = opened.ledger.notes(opened.id)
        if (urls := alert_urls(opened.flow.workspace)) or "alerts" in notes:
            concerns = FlowConcerns(
                look,
                pause=notes.get("pause"),
                will_retry=will_retry,
                resends=Resends(opened, look.facts.files),
            )
            _send(opened.ledger, opened.id, urls, concerns)


def alert_about_loading(workspace: Workspace, broken: Iterable[BrokenFlow]) -> None:
    """One alert covers all of a workspace's modules, because one mistake in a helper can break them all."""
    if urls := alert_urls(workspace):
        errors = {one.name: str(one.error) for one in broken if one.workspace.name == workspace.name}
        with suppress(UnavailableError):
            _send(
                open_ledger(state_of(workspace.project)),
                workspace.name,
                urls,
                LoadingConcerns(errors, flow_names(workspace)),
            )


def alert_urls(workspace: Workspace) -> tuple[str, ...]:
    """The URLs that workspace.toml has now. If it cannot be read, those that it had when it was loaded."""
    try:
        return open_workspace(workspace.root).alerts
    except FlowValidationError:
        return workspace.alerts


def _send(ledger: Ledger, sender: str, urls: tuple[str, ...], concerns: Concerns) -> None:
    lock = ledger.lock(f"alerts {sender}", sender)
    if not lock.try_acquire():  # Another process is sending the same alerts.
        return
    try:
        before = ledger.notes(sender).get("alerts") or {}
        recipients = [_Recipient(number, url, before) for number, url in enumerate(dict.fromkeys(urls), 1)]
        news = {one: alert for one in recipients if (alert := one.news(sender, concerns))}
        if news:
            # Prove that the ledger can be written. On a full disk, every look would send the alert again.
            ledger.set_notes(sender, {"alerts": before})
            # Send in parallel, so that several recipients who do not answer cost one timeout in all.
            with ThreadPoolExecutor(len(news)) as pool:
                list(pool.map(_Recipient.tell, news.keys(), news.values()))
        if (after := {one.name: one.note for one in recipients}) != before:
            ledger.set_notes(sender, {"alerts": after or None})
    finally:
        lock.release()


class _Recipient:
    """One alert URL. Its note in the ledger has `told`, and after a failure `problem` and `failed_at`."""

    def __init__(self, number: int, url: str, notes: Mapping[str, Any]) -> None:
        self._number, self._url, self.name = number, url, short_hash(url)
        self.note: dict[str, Any] = notes.get(self.name, {"told": {}})
        self._obstacle = problem_with(url)

    def news(self, sender: str, concerns: Concerns) -> Alert | None:
        if self._obstacle:
            self._note_problem(self._obstacle)
        elif time.time() >= self.note.get("failed_at", 0) + RETRY_AFTER:
            self.note = {"told": self.note["told"]}
            return compose(sender, concerns, self.note["told"])
        return None

    def tell(self, alert: Alert) -> None:
        try:
            deliver(self._url, alert)
            self.note = {"told": alert.told}
        except UnavailableError as error:
            self._note_problem(str(error), failed_at=time.time())

    def _note_problem(self, why: str, failed_at: float = 0) -> None:
        problem = f"Alerts do not reach URL {self._number} of workspace.toml. {why}"
        if problem != self.note.get("problem"):
            logging.getLogger("data_engine").warning("%s", problem)
        self.note = {"told": self.note["told"], "problem": problem, "failed_at": failed_at}
