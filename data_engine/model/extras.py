"""The optional libraries that some sources and destinations need."""

from importlib.util import find_spec

from data_engine.errors import FlowValidationError

_LIBRARIES = {"postgres": "psycopg", "delta": "deltalake", "warehouse": "dlt", "mail": "imapclient"}
"""The library that each kind needs. The kind is also the name of the extra."""


def require_extra(kind: str, subject: object) -> None:
    """Raise if the library is not installed. It is not imported, which would slow down loading a flow."""
    if kind in _LIBRARIES and not find_spec(_LIBRARIES[kind]):
        raise FlowValidationError(
            f"{subject} needs the extra `{kind}`, which is not installed. "
            f"Install it, as with: uv sync --extra {kind}"
        )
