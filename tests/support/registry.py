"""A stand-in for Ollama's registry on loopback, with the faults that a download meets.

A real Ollama pulls from it in test_against_ollama.py, which shows that it speaks the protocol.
"""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ROUTE = re.compile(r"/v2/([^/]+/[^/]+)/(manifests|blobs)/([^/]+)|/storage/([^/]+)")
_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry:
    """Use it in a `with` block, and give the gateway `env`."""

    def __init__(self):
        self.manifests = {}
        """By owner/model:tag."""
        self.blobs = {}
        self.requests = []
        self.downloads = []
        """The first byte of each request for a GGUF."""
        self.status = None
        """Answers every request."""
        self.faults = []
        """One for each next request of a GGUF: a status, "drop", "stall", "corrupt", "no range".

        "drop" and "stall" come after half of the bytes.
        """
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.env = {"SHUNTER_REGISTRIES": f"http://{self.host}"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, config=None, **layers):
        """Each layer is given by its kind: as a file, text, bytes, or what becomes JSON."""
        config = {"model_format": "gguf", "model_family": "llama", **(config or {})}
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._layer("application/vnd.docker.container.image.v1+json", config),
            "layers": [
                self._layer(f"application/vnd.ollama.image.{kind}", content)
                for kind, content in layers.items()
            ],
        }
        name = name if "/" in name else f"library/{name}"
        self.manifests[name if ":" in name else f"{name}:latest"] = json.dumps(manifest).encode()

    def copy_to(self, folder):
        """Write the store of an Ollama that has pulled everything."""
        files = {f"blobs/{digest.replace(':', '-')}": data for digest, data in self.blobs.items()}
        for name, data in self.manifests.items():
            files[f"manifests/registry.ollama.ai/{name.replace(':', '/')}"] = data
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def _layer(self, media_type, content):
        data = content.read_bytes() if hasattr(content, "read_bytes") else content
        data = data if isinstance(data, str | bytes) else json.dumps(data)
        data = data if isinstance(data, bytes) else data.encode()
        self.blobs[digest_of(data)] = data
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server.registry
        registry.requests.append(self.path)
        if registry.status or not (route := _ROUTE.fullmatch(self.path)):
            return self._send(registry.status or 404)
        repository, kind, reference, stored = route.groups()
        if kind == "manifests":
            manifest = registry.manifests.get(f"{repository}:{reference}")
            is_known = manifest and self.headers["Accept"] == _MANIFEST
            return self._send(200, manifest) if is_known else self._send(404)
        if (stored or reference) not in registry.blobs:
            return self._send(404)
        if stored:
            return self._send_blob(registry, registry.blobs[stored])
        # Blobs lie on another host, and Ollama insists on it.
        storage = f"http://localhost:{self.server.server_port}/storage/{reference}"
        return self._send(307, headers={"Location": storage})

    do_HEAD = do_GET

    def _send_blob(self, registry, data):
        first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
        start, fault = int(first), None
        if data.startswith(b"GGUF") and self.command == "GET":
            registry.downloads.append(start)
            fault = registry.faults.pop(0) if registry.faults else None
        if isinstance(fault, int):
            return self._send(fault)
        if fault == "no range":
            start = 0
        if fault == "corrupt":
            data = data[:-1] + bytes([data[-1] ^ 1])
        body = data[start : int(last) + 1 if last else None]
        cut = len(body) // 2 if fault in ("drop", "stall") else None
        self._send(206 if start or last else 200, body, cut)
        return fault == "stall" and registry.closing.wait()

    def _send(self, status, body=b"", cut=None, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[:cut])

    def log_message(self, *_):
        pass
