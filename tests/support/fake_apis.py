"""Small fakes of the documented HTTP interfaces of Google Cloud Storage and Microsoft Graph.

Each serves listings in pages of `PAGE` entries, checks its token, and can throttle.
"""

import io
import itertools
import json
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from zipfile import ZipFile, is_zipfile

PAGE = 10


class Stored(NamedTuple):
    content: bytes
    version: int
    modified: str


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: object
    body: bytes
    target: str


class FakeApi:
    TOKEN = "dummy-access-token"

    def __init__(self):
        self.files, self.folders = {}, {""}
        self.refusals = []
        """Statuses to answer the next requests with. `None` lets one through."""
        self.retry_after = 1
        self._versions = itertools.count(1)

    def put(self, name, content):
        self.files[name] = Stored(content, next(self._versions), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z")
        self.folders |= {name[:place] for place, letter in enumerate(name) if letter == "/"}

    def answer(self, request):
        if self.refusals and (status := self.refusals.pop(0)):
            return refusal(status, "Try again later", **{"Retry-After": self.retry_after})
        if (given := request.headers.get("Authorization")) != f"Bearer {self.TOKEN}":
            return refusal(401, f"{given} is not accepted")  # Real servers quote what they were sent, too.
        return self.route(request)

    @contextmanager
    def serving(self):
        api, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def respond(self):
                url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                with lock:
                    request = Request(
                        self.command, url.path, dict(parse_qsl(url.query)), self.headers, body, self.path
                    )
                    status, content, headers = api.answer(request)
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

            do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield server.server_port
            finally:
                server.shutdown()


def refusal(status, message, **headers):
    return status, {"error": {"code": status, "message": message}}, headers


class FakeGcs(FakeApi):
    """One bucket, `bucket`."""

    def route(self, request):
        bucket, name = re.fullmatch(r".*/storage/v1/b/([^/]+)(?:/o/?(.*))?", request.path).groups("")
        name, query = unquote(name), request.query
        if bucket != "bucket":
            return refusal(404, "No such bucket")
        if request.method == "POST":
            boundary = request.body.partition(b"\n")[0]
            details, content = (part.partition(b"\n\n")[2][:-1] for part in request.body.split(boundary)[1:3])
            name = json.loads(details)["name"]
        elif not name:
            return 200, self._list(query), {}
        elif name not in self.files:
            return refusal(404, "No such object")
        generation = str(self.files[name].version if name in self.files else 0)
        if query.get("ifGenerationMatch", generation) != generation:
            return refusal(412, "A precondition failed")
        if request.method == "DELETE":
            del self.files[name]
            return 204, b"", {}
        if request.method == "POST":
            self.put(name, content)
        return 200, self.files[name].content if query.get("alt") == "media" else self._object(name), {}

    def _list(self, query):
        prefix, entries = query.get("prefix", ""), set()
        for name in (name for name in self.files if name.startswith(prefix)):
            first, slash, _ = name[len(prefix) :].partition("/")
            entries.add(prefix + first + slash if query.get("delimiter") else name)
        rest = sorted(name for name in entries if name > query.get("pageToken", ""))
        page = rest[: min(PAGE, int(query.get("maxResults", PAGE)))]
        return {
            "kind": "storage#objects",
            "items": [self._object(name) for name in page if name in self.files],
            "prefixes": [name for name in page if name not in self.files],
            **({"nextPageToken": page[-1]} if len(rest) > len(page) else {}),
        }

    def _object(self, name):
        content, version, modified = self.files[name]
        return {"name": name, "size": str(len(content)), "generation": str(version), "updated": modified}


class FakeGraph(FakeApi):
    """The site `Sales` with the library `Documents`. An item's id is its path in hexadecimal."""

    SECRET = "dummy-client-secret"

    def __init__(self):
        super().__init__()
        self.recycled = []

    def answer(self, request):
        if request.path == "/token":
            given = dict(parse_qsl(request.body.decode())).get("client_secret")
            if given != self.SECRET:
                return 401, {"error": "invalid_client", "error_description": f"{given} is not valid"}, {}
            return 200, {"access_token": self.TOKEN, "token_type": "Bearer", "expires_in": 3600}, {}
        if request.path.startswith("/download/"):
            return 200, self.files[bytes.fromhex(request.path.rpartition("/")[2]).decode()].content, {}
        return super().answer(request)

    def route(self, request):
        if request.path == "/v1.0/sites":
            sites = [
                {"id": name, "webUrl": f"https://example.invalid/sites/{name}"}
                for name in ("SalesOld", "Sales")
            ]
            return 200, {"value": [site for site in sites if request.query["search"] in site["id"]]}, {}
        if found := re.fullmatch(r"/v1.0/sites/(\w+)/drives", request.path):
            return 200, {"value": [{"id": found[1], "name": "Documents"}]}, {}
        found = re.fullmatch(
            r"/v1.0/drives/Sales/(?:root(?::/(.*):)?|items/id(\w*))(?:/(\w+))?", request.path
        )
        if not found:
            return refusal(404, "itemNotFound")
        path = unquote(found[1] or "") or bytes.fromhex(found[2] or "").decode()
        if re.search(r'["*:<>?|]', path):
            return refusal(400, "invalidRequest")
        if (request.method, found[3]) == ("PUT", "content"):
            self.put(path, request.body)
            self._add_properties(path)
        elif path not in self.files and path not in self.folders:
            return refusal(404, "itemNotFound")
        return self._act(request, path, found[3])

    def _act(self, request, path, action):
        match request.method, action:
            case "GET", "children":
                return 200, self._children(request, path), {}
            case "GET", "content":
                return 302, b"", {"Location": f"/download/{path.encode().hex()}"}
            case "DELETE", None:
                self.recycled.append(self.files.pop(path))
                return 204, b"", {}
            case ("POST", "children") | ("PATCH", None):
                change = json.loads(request.body)
                parent = path if action else bytes.fromhex(change["parentReference"]["id"][2:]).decode()
                old, path = path, f"{parent}/{change['name']}".lstrip("/")
                replaces = request.query.get("@microsoft.graph.conflictBehavior") == "replace"
                if (path in self.files and not replaces) or path in self.folders:
                    return refusal(409, "nameAlreadyExists")
                if action:
                    self.folders.add(path)
                else:
                    self.files[path] = self.files.pop(old)
                    if old.endswith(".tmp"):
                        self._add_properties(path)
        return 200, self._item(path), {}

    def _add_properties(self, path):
        """SharePoint writes the library's columns into each Office file that it is given."""
        if path.endswith(".xlsx") and is_zipfile(content := io.BytesIO(self.files[path].content)):
            with ZipFile(content, "a") as archive:
                archive.writestr("customXml/item1.xml", "<properties/>")
            self.put(path, content.getvalue())

    def _children(self, request, path):
        names = (name for name in (*self.files, *self.folders) if name and name.rpartition("/")[0] == path)
        rest = sorted(name for name in names if name > request.query.get("$skiptoken", ""))
        page = {"value": [self._item(name) for name in rest[:PAGE]]}
        if len(rest) > PAGE:
            link = f"http://{request.headers['Host']}{request.path}?$skiptoken={quote(rest[PAGE - 1])}"
            page["@odata.nextLink"] = link
        return page

    def _item(self, path):
        folder, _, name = path.rpartition("/")
        item = {"id": f"id{path.encode().hex()}", "name": name}
        item["parentReference"] = {"path": f"/drives/Sales/root:{quote(folder and f'/{folder}')}"}
        if path not in self.files:
            return item | {"folder": {"childCount": 0}}
        content, version, modified = self.files[path]
        tags = {"cTag": f'"c:{version}"', "eTag": f'"{version},{name}"'}
        return item | tags | {"file": {}, "size": len(content), "lastModifiedDateTime": modified}
