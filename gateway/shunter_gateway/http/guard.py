"""Keeps web pages away from a server that trusts whoever can reach it."""

import fnmatch
import ipaddress
import re
import socket
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from shunter import InvalidRequest
from shunter_gateway.http.responses import REPORTING_HEADERS, error_response

# Names that no public DNS server answers for, so that no web page can rebind them.
_LOCAL_HOSTS = ("localhost", "*.localhost", "*.local", "*.internal")
# Pages on this machine, desktop apps, editors and browser extensions.
_LOCAL_ORIGINS = (
    r"https?://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]|tauri\.localhost)(:\d+)?",
    r"(app|file|tauri|vscode-webview|vscode-file|(chrome|moz|safari-web)-extension)://.*",
)
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d*)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """Checks `Host` and `Origin`, and answers preflights.

    CORS alone would not do: bodies are parsed whatever their type, so a page could post blind.
    """

    def __init__(
        self, app: ASGIApp, *, check_host: bool, hosts: Sequence[str], origins: Sequence[str]
    ) -> None:
        self._check_host = check_host or bool(hosts)
        self._hosts = [_bare_host(host) for host in (*_LOCAL_HOSTS, socket.gethostname(), *hosts)]
        allowed = [fnmatch.translate(origin.strip().rstrip("/").lower()) for origin in origins]
        self._cors = CORSMiddleware(
            app,
            allow_origin_regex="|".join(f"(?:{each})" for each in (*_LOCAL_ORIGINS, *allowed)),
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=(*REPORTING_HEADERS, "retry-after"),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._cors
        if objection := self._objection(Headers(scope=scope)):
            app = error_response(scope["path"], InvalidRequest(objection), status=403)
        await app(scope, receive, send)

    def _objection(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if self._check_host and not self._allows_host(_bare_host(host)):
            return f"The host {host!r} is not allowed. Add it to `allowed_hosts` in the config."
        if origin is not None and not self._cors.is_allowed_origin(origin):
            return (
                f"The origin {origin!r} is not allowed. Add it to `allowed_origins` in the config."
            )
        return None

    def _allows_host(self, host: str) -> bool:
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return any(fnmatch.fnmatchcase(host, allowed) for allowed in self._hosts)
        return True  # rebinding needs a name


def _bare_host(text: str) -> str:
    """Without scheme, port or final dot, which people and proxies leave in."""
    text = text.strip().lower().removeprefix("https://").removeprefix("http://").rstrip("/")
    found = _HOST.fullmatch(text)
    return (found[1] or found[2] or "").removesuffix(".") if found else text
