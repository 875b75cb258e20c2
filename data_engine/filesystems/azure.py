"""Azure Blob Storage and Data Lake Storage."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from pathlib import Path
from typing import Any

from adlfs import AzureBlobFileSystem
from azure.core import MatchConditions
from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    ResourceExistsError,
    ResourceModifiedError,
    ResourceNotFoundError,
)
from azure.storage.blob.aio import BlobServiceClient
from fsspec.asyn import sync

from data_engine.filesystems import protocols
from data_engine.filesystems.protocols import Url


class FileSystem(AzureBlobFileSystem):
    service_client: Any

    @staticmethod
    def locate(url: Url) -> tuple[dict[str, Any], str]:
        """The URL is `az://container/folder`, or `abfss://container@host/folder` for a host in any cloud."""
        options = {"sas_token": url.query}
        if url.user:
            options["account_name"] = url.host.partition(".")[0]
        if url.user and "." in url.host:  # adlfs speaks only to the blob service.
            port = f":{url.port}" if url.port else ""
            options["account_host"] = url.host.replace(".dfs.", ".blob.", 1) + port
        return options, f"{url.user or url.host}/{url.path}"

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """adlfs would parse each name as a URL, which reorders or drops what follows a `?` or a `#`."""
        is_name = isinstance(path, str) and "://" not in path
        return path.lstrip("/") if is_name else super()._strip_protocol(path)

    def do_connect(self) -> None:
        """Replace adlfs's client, which takes no timeouts and needs a minute to find a server down."""
        super().do_connect()
        self.service_client = BlobServiceClient(
            self.service_client.url,
            self.service_client.credential,
            connection_timeout=protocols.TIMEOUT,
            read_timeout=protocols.TIMEOUT,
            retry_total=protocols.TRIES - 1,
            initial_backoff=0,
            increment_base=1,
            random_jitter_range=1,
        )

    def objects(self, root: str, *, recursive: bool) -> list[dict[str, Any]]:
        """adlfs's own `find` gives an empty list for a container that is not there."""
        name, _, prefix = f"{root}/".partition("/")

        async def collect() -> Any:
            container = self.service_client.get_container_client(name)
            listing = container.list_blobs if recursive else container.walk_blobs
            blobs = listing(name_starts_with=prefix, include=["metadata"])
            return await self._details([blob async for blob in blobs if not blob.name.endswith("/")])

        return list(self._run(collect, root))

    def info(self, path: str, **options: Any) -> Any:
        return self._run(lambda: self._info(path, **options), path)

    def get_revision(self, path: str, revision: str, target: Path) -> None:
        async def download() -> None:
            blob = self.service_client.get_blob_client(*path.split("/", 1))
            stream = await blob.download_blob(etag=revision, match_condition=MatchConditions.IfNotModified)
            with target.open("wb") as file:
                await stream.readinto(file)

        try:
            self._run(download, path)
        except ResourceExistsError as error:  # The blob is in the archive tier, or is being brought back.
            raise PermissionError(str(error)) from None

    def rm_revision(self, path: str, revision: str) -> None:
        blob = self.service_client.get_blob_client(*path.split("/", 1))
        self._run(
            lambda: blob.delete_blob(etag=revision, match_condition=MatchConditions.IfNotModified), path
        )

    def _run(self, call: Callable[[], Coroutine[Any, Any, Any]], path: str) -> Any:
        try:
            return sync(self.loop, call)
        except (ResourceNotFoundError, ResourceModifiedError):
            raise FileNotFoundError(path) from None
        except HttpResponseError as error:
            if error.status_code == HTTPStatus.FORBIDDEN and not isinstance(error, ClientAuthenticationError):
                raise PermissionError(str(error)) from None
            raise
