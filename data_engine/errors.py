"""The errors that Data Engine raises."""

from pathlib import Path

from data_engine.redaction import redact

_OF_A_REFUSED_LOGIN = (
    "authentication failed",  # Postgres
    "using password",  # MySQL
    "login failed",  # SQL Server
    "incorrect username or password",  # Snowflake
    "error_perm: 530",  # FTP
)


class DataEngineError(Exception):
    """The root of every Data Engine error. Its text shows no secret, whatever it quotes."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(redact(part) if isinstance(part, str) else part for part in parts))


class FlowValidationError(DataEngineError, ValueError):
    """A flow, or something it asked for, is not valid."""


class FlowExecutionError(DataEngineError):
    """A flow failed while running. The original error is its `__cause__`."""

    def __init__(
        self,
        message: str,
        *,
        flow_name: str | None = None,
        step_label: str | None = None,
        source_path: Path | None = None,
    ) -> None:
        super().__init__(message)
        self.flow_name = flow_name
        self.step_label = step_label
        self.source_path = source_path


class DataError(DataEngineError, ValueError):
    """A file or a frame holds something that cannot be read or stored as it is."""


class MissingError(DataError):
    """A database, table or column is not there."""


class TypeConflictError(DataError):
    """A column's values do not fit the type that other files have given it."""


class UnavailableError(DataEngineError):
    """A source, a destination or the ledger cannot be used just now. It pauses a flow, and fails no file."""


class RefusedLoginError(UnavailableError):
    """A server refuses the credentials. Trying them again soon could lock the account."""


class ThrottledError(UnavailableError):
    """A server has asked to be left alone for some `seconds`."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


class LockTimeoutError(UnavailableError, TimeoutError):
    """Something else kept a file or database for too long. Trying again may work."""


class BusyError(UnavailableError):
    """Another flow or program has a destination just now. `patience` is the most seconds to wait for it."""

    def __init__(self, message: str, patience: float = float("inf")) -> None:
        super().__init__(message)
        self.patience = patience


class OutputPausedError(UnavailableError):
    """One output cannot take what counts until a person has acted. The flow's other outputs go on."""


class LostResultError(UnavailableError):
    """The store lacks a result that the ledger names. The next look fetches or makes it again."""


def outage_class(said: str) -> type[UnavailableError]:
    """The class for a server's error whose library tells a refused login only by its words."""
    is_login = any(words in said.lower() for words in _OF_A_REFUSED_LOGIN)
    return RefusedLoginError if is_login else UnavailableError


def describe_error(error: BaseException) -> str:
    """An error's text, with no secret. Unless it is one of ours, its class is named too."""
    ours = isinstance(error, DataEngineError)
    return redact(str(error) if ours else f"{type(error).__name__}: {error}".removesuffix(": "))
