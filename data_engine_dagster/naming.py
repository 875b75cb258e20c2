"""Turning the names of flows and files into names that Dagster accepts, and text into what it can show."""

import re
import unicodedata
from urllib.parse import quote, unquote

from data_engine.model.places import WHOLE
from data_engine.model.receipts import as_valid_text

printable = as_valid_text  # The web server cannot send a file name that is not valid text.

# The UI reads commas and `...` in a partition key as selection syntax, and trims spaces. A `%` is escaped
# only where it could be mistaken for an escape.
_UNSAFE_IN_KEY = re.compile(r"[,\x00-\x1f\x7f\ud800-\udfff]|(?<=\.\.)\.|%(?=[0-9A-Fa-f]{2})|^ | $")


def key_part(text: str) -> str:
    """A part of an asset key: `résumé` gives `resume`, and `My Docs` gives `My_Docs`."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    spelled = "".join(char if char.isascii() or not char.isalnum() else f"u{ord(char):04x}" for char in plain)
    return re.sub(r"[^A-Za-z0-9_-]+", "_", spelled)


def identifier(text: str) -> str:
    """The name of a group, job, sensor or check."""
    return key_part(text).replace("-", "_")


def job_name(flow_id: str) -> str:
    """The name of the flow's job and of its partitions. Its sensor's and schedule's names start with it."""
    return "__".join(map(identifier, flow_id.split("/")))


def deciding_job_name(flow_id: str) -> str:
    return f"{job_name(flow_id)}__approve_or_reject"


def op_name(flow_id: str) -> str:
    return f"run_{job_name(flow_id)}"


def sensor_name(flow_id: str) -> str:
    return f"{job_name(flow_id)}_sensor"


def partition_key(file: str) -> str:
    """A file's key, with the characters that Dagster cannot take percent-encoded. `file_of` reverses this."""
    return _UNSAFE_IN_KEY.sub(
        lambda match: quote(match[0], safe="", errors="surrogatepass").replace(".", "%2E"), file
    )


def file_of(partition: str | None) -> str:
    return WHOLE if partition is None else unquote(partition, errors="surrogatepass")


def markdown_text(text: str) -> str:
    """Escape a user's text, so that Markdown shows it as typed."""
    text = printable(text)
    return re.sub(r"([\\`*\[\]<>|#~!&]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
