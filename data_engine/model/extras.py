"""The optional libraries that some sources and destinations need."""

from importlib.util import find_spec

from data_engine.errors import FlowValidationError

LIBRARIES = {
    "postgres": "psycopg",
    "delta": "deltalake",
    "warehouse": "dlt",
    "mail": "imapclient",
    "s3": "s3fs",
    "azure": "adlfs",
    "gcs": "gcsfs",
    "sftp": "paramiko",
    "smb": "smbclient",
    "sharepoint": "msgraphfs",
}
"""The library that each kind needs. The kind is also the name of the extra."""


def require_extra(kind: str, subject: object) -> None:
    """Raise if the library is not installed. It is not imported, which would slow down loading a flow."""
    if kind in LIBRARIES and not find_spec(LIBRARIES[kind]):
        raise FlowValidationError(
            f"{subject} needs the extra `{kind}` of data-engine-dagster. Add it where you install the "
            f"package. In a clone, run: uv sync --extra {kind}"
        )
