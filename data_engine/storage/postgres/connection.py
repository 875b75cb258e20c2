"""Connections to Postgres that time out when the server stops answering."""

import os
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from data_engine.redaction import redact, remember_secrets, split_url

TIMEOUT = 20.0
"""Seconds for which the server may say nothing, unless a connection is given more `patience`."""
WHAT_TO_GRANT = (
    "The role must own the tables that it writes, and be allowed to make them: GRANT CREATE ON DATABASE "
    "<database> TO <role>, and GRANT USAGE, CREATE ON SCHEMA <schema> TO <role> for a schema that exists."
)

# Keep-alives end a wait for a machine that has died.
_DEFAULTS = {
    "application_name": "data-engine",
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}


class PostgresConnection(psycopg.Connection[tuple[Any, ...]]):
    patience: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """Every exchange with the server goes through here. psycopg itself would wait for ever."""
        seconds = timeout or self.patience or TIMEOUT
        try:
            return super().wait(gen, interval, seconds)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"the server did not answer for {seconds:g} s") from None


def connect(url: str, **options: Any) -> PostgresConnection:
    """Whatever the URL leaves out comes from libpq's usual variables and files, such as PGPASSWORD."""
    remember_secrets([url, {"password": os.environ.get("PGPASSWORD", "")}])
    # libpq misreads a password that holds a slash or an @, and then quotes its parts.
    parts = split_url(url)
    try:
        settings = conninfo_to_dict(f"postgresql://{parts['place']}?{parts['query']}")
    except psycopg.ProgrammingError:
        raise psycopg.OperationalError("its URL has a host or a setting that libpq does not know") from None
    settings |= {name: unquote(parts[name]) for name in ("user", "password") if parts[name]}
    chosen: dict[str, Any] = {"connect_timeout": int(TIMEOUT / 2), **_DEFAULTS, **settings, **options}
    chosen["client_encoding"] = "utf8"
    return PostgresConnection.connect(**chosen)


def what_the_server_said(error: BaseException) -> str:
    """The error's text on one line, with no secret, and without the details that quote whole rows."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return redact(" ".join((primary or str(error)).split())).rstrip(".")
