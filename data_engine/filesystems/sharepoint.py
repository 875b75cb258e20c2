"""SharePoint's document libraries, through Microsoft Graph."""

import asyncio
import errno
import math
import time
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import httpx
from fsspec.asyn import get_loop, sync
from msgraphfs import MSGDriveFS

from data_engine.errors import ThrottledError, UnavailableError
from data_engine.filesystems import protocols
from data_engine.filesystems.protocols import Url

_GRAPH = "https://graph.microsoft.com"
_NATIONAL_LOGINS = {
    "https://graph.microsoft.us": "https://login.microsoftonline.us",
    "https://dod-graph.microsoft.us": "https://login.microsoftonline.us",
    "https://microsoftgraph.chinacloudapi.cn": "https://login.chinacloudapi.cn",
}
"""By the Graph of each national cloud, where its tokens come from."""
_THROTTLED = (429, 503, 504)
_LONGEST_WAIT = 10
_ERRNOS = {403: errno.EACCES, 404: errno.ENOENT, 409: errno.EEXIST, 423: errno.EACCES}


class FileSystem(MSGDriveFS):
    def __init__(self, endpoint_url: str = _GRAPH, **options: Any) -> None:
        self.endpoint_url = endpoint_url.rstrip("/")
        # msgraphfs would delete for good, past the recycle bin.
        super().__init__(**{"use_recycle_bin": True} | options)
        given: dict[str, Any] = self._oauth2_client_params
        self._oauth2_client_params: dict[str, Any] = {"timeout": protocols.TIMEOUT} | given
        login = _NATIONAL_LOGINS.get(self.endpoint_url.lower())
        if login and not options.get("oauth2_client_params"):
            self._oauth2_client_params |= {
                "token_endpoint": f"{login}/{self.tenant_id}/oauth2/v2.0/token",
                "scope": f"{self.endpoint_url}/.default",
            }

    @staticmethod
    def locate(url: Url) -> tuple[dict[str, Any], str]:
        library, _, folder = url.path.partition("/")
        if not library:
            raise UnavailableError(f"Name a library of {url.host}, as in sharepoint://{url.host}/Documents.")
        return {"site_name": url.host, "drive_name": library}, f"/{folder}"

    def _get_loop(self) -> Any:
        """msgraphfs takes the caller's own event loop if one is running, as in a notebook, and then fails."""
        return get_loop()

    async def _call_msgraph(self, http_method: str, url: str, *arguments: Any, **options: Any) -> Any:
        """msgraphfs neither waits when it is throttled nor tells one refusal from another."""
        if self.client.token is None:
            await self.client.fetch_token()
        url = self.endpoint_url + url.removeprefix(_GRAPH) if url.startswith(_GRAPH) else url
        for tries_left in reversed(range(protocols.TRIES)):
            response = await self.client.request(http_method, url, *arguments, **options)
            if response.status_code not in _THROTTLED:
                break
            wait = _seconds_until(response.headers.get("Retry-After", ""))
            if not tries_left or wait > _LONGEST_WAIT:
                said = f"SharePoint is busy ({response.status_code}), and asks for a wait of {wait} s."
                raise ThrottledError(said, wait)
            await asyncio.sleep(wait)
        if response.is_error:
            reason = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
            raise OSError(_ERRNOS.get(response.status_code, errno.EIO), reason)
        return response

    async def _get_site_id(self) -> str:
        """msgraphfs takes the first hit of a search, so that `Sales` might open `Sales archive`."""
        hits = await self._every_page(f"{_GRAPH}/v1.0/sites?search={quote(self.site_name)}")
        wanted = self.site_name.casefold()
        exact = [site for site in hits if unquote(site["webUrl"]).rpartition("/")[2].casefold() == wanted]
        if len(exact) != 1:
            raise UnavailableError(
                f"{len(exact)} SharePoint sites have an address that ends in /{self.site_name}. Correct the "
                "name, or give the library's drive_id in storage_options."
            )
        return str(exact[0]["id"])

    def _path_to_url(self, path: str, item_id: str | None = None, action: str | None = None) -> str:
        """msgraphfs leaves names unquoted, so that `#` and `%` in one would mean another file."""
        return str(super()._path_to_url(quote(path), item_id, action))

    def _drive_item_info_to_fsspec_info(self, item: dict[str, Any]) -> dict[str, Any]:
        tags = {name: item[name] for name in ("cTag", "eTag") if name in item}
        kind = "file" if "file" in item else "directory"
        return dict(super()._drive_item_info_to_fsspec_info(item), type=kind, **tags)

    async def _ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        """msgraphfs can end a listing early without an error."""
        items = await self._every_page(await self._path_to_url_async(path, action="children"))
        named = {f"{path.rstrip('/')}/{item['name']}": item for item in items}
        entries = [
            self._drive_item_info_to_fsspec_info(item) | {"name": name} for name, item in named.items()
        ]
        return entries if detail else list(named)

    async def _pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        """Upload up to 250 MB in one request, which Graph applies atomically. Graph makes the folders."""
        await self._msgraph_put(await self._path_to_url_async(path, action="content"), content=value)

    async def _get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        response = await self._msgraph_get(await self._path_to_url_async(rpath, action="content"))
        Path(lpath).write_bytes(response.content)

    async def _makedirs(self, path: str, exist_ok: bool = False) -> None:
        if path.strip("/") and not (exist_ok and await self._exists(path)):
            await self._makedirs(path.rpartition("/")[0], exist_ok=True)
            try:
                await self._mkdir(path)
            except FileExistsError:
                if not exist_ok:
                    raise

    def mv(self, old: str, new: str, **_: Any) -> None:
        """msgraphfs would take a file that has the new name for a folder to move into."""
        self._move(old, new, if_taken="replace")

    def mv_new(self, old: str, new: str) -> None:
        self._move(old, new, if_taken="fail")

    def _move(self, old: str, new: str, *, if_taken: str) -> None:
        async def move() -> None:
            folder, _, name = new.rpartition("/")
            change = {"parentReference": {"id": await self._get_item_id(folder, True)}, "name": name}
            rule = {"@microsoft.graph.conflictBehavior": if_taken}
            await self._msgraph_patch(await self._path_to_url_async(old), params=rule, json=change)

        sync(self.loop, move)

    async def _every_page(self, url: str | None) -> list[dict[str, Any]]:
        items = []
        while url:
            page = (await self._msgraph_get(url)).json()
            items += page["value"]
            url = page.get("@odata.nextLink")
        return items


def _seconds_until(retry_after: str) -> int:
    """The header holds a number of seconds or a date, if there is one."""
    if date := parsedate_tz(retry_after):
        return max(math.ceil(mktime_tz(date) - time.time()), 1)
    return int(retry_after) if retry_after.isdecimal() else 1
