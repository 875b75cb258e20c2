"""From a dlt destination to a URL that holds no secret, and back, without importing dlt."""

from os import PathLike
from typing import Any, Protocol, runtime_checkable

from data_engine.model.address import Address, without_secrets
from data_engine.model.arguments import require
from data_engine.redaction import remember_secrets
from data_engine.storage.names import short_hash

DLT_SCHEMES = ("clickhouse", "mssql", "redshift", "snowflake", "synapse")
"""The URL schemes for which dlt has a destination of its own. It loads any other through SQLAlchemy."""
_PLACE = ("host", "port", "database", "project_id", "server_hostname", "catalog")


@runtime_checkable
class DltDestination(Protocol):
    """Such as `dlt.destinations.snowflake()`."""

    config_params: dict[str, Any]

    @property
    def destination_name(self) -> str: ...


def url_of(destination: DltDestination) -> str:
    """Its name, and a hash of the place in any credentials that it was given, which tells two apart."""
    url, given = f"dlt://{destination.destination_name}", destination.config_params.get("credentials")
    if project := destination.config_params.get("project_id"):  # BigQuery takes it beside the credentials.
        url += f"/{short_hash(str(project))[:8]}"
    if not given:
        return url
    remember_secrets(given)
    if isinstance(given, str | PathLike) or hasattr(given, "url"):  # A SQLAlchemy engine has a `url`.
        return f"{url}/{short_hash(without_secrets(str(getattr(given, 'url', given))))[:8]}"
    settings = given if isinstance(given, dict) else {name: getattr(given, name, None) for name in _PLACE}
    return f"{url}/{short_hash(*(str(settings.get(name)) for name in _PLACE))[:8]}"


def reference_of(address: Address) -> dict[str, Any]:
    """The arguments for dlt's `Destination.from_reference`."""
    scheme, _, rest = address.url.partition("://")
    if scheme == "dlt":
        require(address.options, f"Only a flow that declares {address} can reach it.")
        return {"ref": address.options["destination"]}
    if scheme in ("mysql", "mariadb"):  # SQLAlchemy's default driver has to be compiled.
        scheme += "+pymysql"
    return {"ref": scheme if scheme in DLT_SCHEMES else "sqlalchemy", "credentials": f"{scheme}://{rest}"}
