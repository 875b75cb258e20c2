"""Connecting to an IMAP server, and signing in with a password or with OAuth."""

import ssl
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import msal
import requests
from imapclient import IMAPClient
from imapclient.exceptions import LoginError

from data_engine.errors import RefusedLoginError
from data_engine.model.mail import MailServer, is_loopback
from data_engine.redaction import remember_secrets

TIMEOUT = 20
_MICROSOFT = "https://login.microsoftonline.com"
_GOOGLE = "https://oauth2.googleapis.com/token"


def connect(server: MailServer) -> IMAPClient:
    options = server.options
    tls = ssl.create_default_context(cafile=options.get("ca_file"))
    token = _token(options) if "client_id" in options else None
    client = IMAPClient(
        server.host, server.port, ssl=server.starts_with_tls, ssl_context=tls, timeout=TIMEOUT
    )
    with ExitStack() as on_failure:
        on_failure.callback(client.shutdown)
        client.normalise_times = False
        if not (server.starts_with_tls or is_loopback(server.host)):
            client.starttls(tls)
        try:
            if token:
                client.oauth2_login(server.user, token)
            elif (server.user + options["password"]).isascii():
                client.login(server.user, options["password"])
            else:
                client.plain_login(server.user, options["password"])
        except LoginError as error:
            raise RefusedLoginError(f"the server refuses the credentials ({error})") from None
        on_failure.pop_all()
    return client


def _token(options: Mapping[str, Any]) -> str:
    """Microsoft 365 gives a token to an application, and Gmail gives one for a user's refresh token."""
    # These go with each request, because a session's own `verify` gives way to the environment's.
    settings = {"verify": options.get("ca_file", True), "timeout": TIMEOUT, "allow_redirects": False}
    web = SimpleNamespace(get=partial(requests.get, **settings), post=partial(requests.post, **settings))
    if "tenant_id" in options:
        answer = msal.ConfidentialClientApplication(
            options["client_id"],
            options["client_secret"],
            authority=f"{options.get('authority', _MICROSOFT)}/{options['tenant_id']}",
            instance_discovery=False,
            http_client=web,
        ).acquire_token_for_client(["https://outlook.office365.com/.default"])
    else:
        form = {name: options[name] for name in ("client_id", "client_secret", "refresh_token")}
        answer = web.post(
            options.get("token_endpoint", _GOOGLE), form | {"grant_type": "refresh_token"}
        ).json()
    if "access_token" not in answer:
        said = answer.get("error_description") or answer.get("error")
        raise RefusedLoginError(f"the token service refuses the credentials ({said})")
    remember_secrets(answer["access_token"], "token")
    return str(answer["access_token"])
