"""A stand-in for the Hugging Face hub on loopback, with the faults that a download meets."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee00" * 5
_ROUTE = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)")
_LARGE = (".gguf", ".safetensors")


class Hub:
    """Use it in a `with` block, and give the client `url` as `HF_ENDPOINT`."""

    def __init__(self):
        self.repos = {}
        """`{"org/repo": {file name: bytes}}`"""
        self.downloads = []
        """The name and the first byte of each file that was asked for."""
        self.status = None
        """Answers every request."""
        self.token = None
        """Files need it, as those of a gated model do."""
        self.faults = []
        """One for each next request of weights: a status, "drop", "stall", "corrupt", "no range".

        "drop" and "stall" come after half of the bytes.
        """
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def add_folder(self, repo, folder):
        files = filter(Path.is_file, folder.rglob("*"))
        self.repos[repo] = {str(path.relative_to(folder)): path.read_bytes() for path in files}

    @property
    def weight_downloads(self):
        return [(name, start) for name, start in self.downloads if name.endswith(_LARGE)]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        route = _ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        if hub.status or not route or route[1] not in hub.repos or route[3] not in ("main", COMMIT):
            return self._send(hub.status or 404)
        repo, action, _, name = route.groups()
        files = hub.repos[repo]
        if action == "revision":
            return self._send(200, json.dumps({"id": repo, "sha": COMMIT}).encode())
        if action == "tree":
            return self._send(200, json.dumps([_entry(*file) for file in files.items()]).encode())
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self._send(401)
        return self._send_file(hub, name, files[name])

    def _send_file(self, hub, name, data):
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        hub.downloads.append((name, start))
        fault = hub.faults.pop(0) if hub.faults and name.endswith(_LARGE) else None
        if isinstance(fault, int):
            return self._send(fault)
        if fault == "no range":
            start = 0
        if fault == "corrupt":
            data = data[:-1] + bytes([data[-1] ^ 1])
        body = data[start:]
        cut = len(body) // 2 if fault in ("drop", "stall") else None
        self._send(206 if start else 200, body, cut)
        return fault == "stall" and hub.closing.wait()

    def _send(self, status, body=b"", cut=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


def _entry(name, data):
    git_id = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_id}
    if name.endswith(_LARGE):
        digest = hashlib.sha256(data).hexdigest()
        entry["lfs"] = {"oid": digest, "size": len(data), "pointerSize": 134}
    return entry
