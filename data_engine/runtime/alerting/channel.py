"""Delivering a message through Apprise. No error quotes a URL, because even its path may be a secret."""

from functools import cache
from typing import TYPE_CHECKING

from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.model.address import expand
from data_engine.redaction import remember_secrets
from data_engine.runtime.alerting.alert import Alert

if TYPE_CHECKING:
    from apprise import NotifyBase

TIMEOUT = 15
"""Seconds to wait for a service. This must fit well within the 60 that a sensor's tick may take."""
MOST_PARTS = 6
"""Apprise waits a second between the parts of a message. One that outlasted `TIMEOUT` would be sent again."""


def problem_with(written_url: str) -> str | None:
    """Why this URL cannot work. Every look checks it, so that people know before they need an alert."""
    try:
        return _problem_with(expand(written_url))
    except FlowValidationError as error:
        return str(error)


def deliver(written_url: str, alert: Alert) -> None:
    import apprise

    service, body = _service(expand(written_url)), alert.body
    if service is not None and 0 < (room := MOST_PARTS * service.body_maxlen) < len(body):
        body = f"{body[:room]}... See data-engine status."
    # Told that the body is plain text, Apprise escapes it for services that take Markdown or HTML.
    result = apprise.Apprise(service).notify(
        title=alert.title,
        body=body,
        notify_type=apprise.NotifyType.WARNING if alert.is_bad_news else apprise.NotifyType.SUCCESS,
        body_format=apprise.NotifyFormat.TEXT,
        timeout=TIMEOUT,
    )
    if not result:
        raise UnavailableError("The last message was not delivered, and will be sent again.")


@cache
def _problem_with(url: str) -> str | None:
    remember_secrets(url, "secret")
    try:
        return (
            None if _service(url) is not None else "Apprise does not know this form of URL. See its manual."
        )
    except ImportError:
        return 'Alerts need the extra "alerts". Install data-engine-dagster[alerts].'


def _service(url: str) -> "NotifyBase | None":
    import apprise

    service = apprise.Apprise.instantiate(url)
    # By default Apprise sends a message of any length, and a service refuses one that is too long.
    if service is not None and service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.SPLIT
    return service
