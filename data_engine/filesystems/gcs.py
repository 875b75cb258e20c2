"""Google Cloud Storage."""

import logging
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any

import aiohttp
from fsspec.asyn import sync
from fsspec.callbacks import NoOpCallback
from gcsfs.core import GCSFileSystem
from gcsfs.retry import retry_request

from data_engine.filesystems import protocols
from data_engine.filesystems.protocols import Url

# gcsfs logs each failure with the server's own words, which may quote a token. We report it ourselves.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)


class FileSystem(GCSFileSystem):
    def __init__(self, **options: Any) -> None:
        timeout = aiohttp.ClientTimeout(sock_connect=protocols.TIMEOUT, sock_read=protocols.TIMEOUT)
        super().__init__(**{"requests_timeout": timeout} | options)
        # gcsfs has no setting for its six tries, which take longer than a tick may.
        for name in ("_request", "_get_file_request"):
            once = getattr(GCSFileSystem, name).__wrapped__
            setattr(self, name, MethodType(retry_request(retries=protocols.TRIES)(once), self))

    @staticmethod
    def locate(url: Url) -> tuple[dict[str, Any], str]:
        return {}, f"{url.host}/{url.path}"

    def objects(self, root: str, *, recursive: bool) -> list[dict[str, Any]]:
        return list(sync(self.loop, self._do_list_objects, root, delimiter="" if recursive else "/")[0])

    def get_revision(self, path: str, revision: str, target: Path) -> None:
        download = partial(self._get_file_request, callback=NoOpCallback())
        self._on_revision(download, path, str(target), revision=revision)

    def rm_revision(self, path: str, revision: str) -> None:
        self._on_revision(self._call, "DELETE", "b/{}/o/{}", *path.split("/", 1), revision=revision)

    def _on_revision(self, call: Any, *arguments: str, revision: str) -> None:
        try:
            sync(self.loop, call, *arguments, ifGenerationMatch=revision)
        except FileExistsError as error:  # gcsfs raises this whenever a precondition fails.
            raise FileNotFoundError(*error.args) from None
        except OSError as error:
            if str(error).startswith("Forbidden"):  # gcsfs raises a plain OSError for a 403.
                raise PermissionError(*error.args) from None
            raise
