"""An HTTP client with kept connections, which can read slowly, stop reading, and leave."""

import http.client
import json
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx

PATIENCE = 90
"""Seconds after which a request counts as hung."""


class Manner(NamedTuple):
    pause: float = 0
    """Before each read of a few hundred bytes."""
    leave_after: float | None = None
    meanwhile: Callable[[], object] = lambda: None
    """What it does between the headers and the body, instead of reading."""


PROMPTLY = Manner()


class Left(Exception):
    """Its argument is what had been read by then."""


class Client:
    def __init__(self) -> None:
        self._connections: dict[str, http.client.HTTPConnection] = {}

    def send(
        self, url: str, key: str, path: str, body: object = None, manner: Manner = PROMPTLY
    ) -> httpx.Response:
        """A GET, if there is no `body`. It is never sent twice."""
        connection = self._connections.pop(url, None)
        connection = connection or http.client.HTTPConnection(urlsplit(url).netloc)
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        deadline, content = time.monotonic() + (manner.leave_after or PATIENCE), bytearray()

        def keep_deadline() -> None:  # heartbeats would defeat a timeout for each read
            if (remaining := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            connection.sock.settimeout(remaining)

        try:
            headers = {"authorization": f"Bearer {key}"}
            connection.request("GET" if data is None else "POST", path, data, headers)
            keep_deadline()
            with connection.getresponse() as response:
                manner.meanwhile()
                while piece := response.read1(400 if manner.pause else 2**16):
                    content += piece
                    time.sleep(manner.pause)
                    keep_deadline()
                if response.length:
                    raise http.client.IncompleteRead(bytes(content), response.length)
        except BaseException as error:
            connection.close()
            if manner.leave_after and isinstance(error, TimeoutError):
                raise Left(bytes(content)) from None
            raise
        self._connections[url] = connection
        return httpx.Response(
            response.status, headers=response.getheaders(), content=bytes(content)
        )

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()
