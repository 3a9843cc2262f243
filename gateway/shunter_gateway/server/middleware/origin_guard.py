"""Checks the `Host` and `Origin` headers, against CSRF and DNS rebinding from web pages."""

import fnmatch
import ipaddress
import re
import socket

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from shunter_gateway.config import Config
from shunter_gateway.server.middleware.metering import QUOTA_HEADERS
from shunter_gateway.server.responses import REPORTING_HEADERS, error_response
from shunter_protocols.errors import Forbidden

# Names that no public DNS server answers for, so that no web page can rebind them.
_LOCAL_HOSTS = ("localhost", "*.localhost", "*.local", "*.internal")
# Pages on this machine, desktop apps, editors and browser extensions.
_LOCAL_ORIGINS = (
    r"https?://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]|tauri\.localhost)(:\d+)?",
    r"(app|file|tauri|vscode-webview|vscode-file|(chrome|moz|safari-web)-extension)://.*",
)
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d*)?")


class OriginGuard:
    """Checks `Host` and `Origin`, and answers preflights.

    CORS alone would not do: bodies are parsed whatever their type, so a page could post blind.
    """

    def __init__(self, app: ASGIApp, *, on_loopback: bool, config: Config) -> None:
        hosts, origins = config.allowed_hosts, config.allowed_origins
        self._has_keys = bool(config.keys)  # a page that rebinds a name still has none
        self._check_host = (on_loopback and not self._has_keys) or bool(hosts)
        names = map(_bare_host, (*_LOCAL_HOSTS, socket.gethostname(), *hosts))
        self._hosts = re.compile("|".join(map(fnmatch.translate, names)))
        allowed = [fnmatch.translate(origin.strip().rstrip("/").lower()) for origin in origins]
        self._cors = CORSMiddleware(
            app,
            allow_origin_regex="|".join(f"(?:{each})" for each in (*_LOCAL_ORIGINS, *allowed)),
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=(*REPORTING_HEADERS, *QUOTA_HEADERS, "retry-after"),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._cors
        if refusal := self._refusal(Headers(scope=scope)):
            app = error_response(scope, Forbidden(refusal))
        await app(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if self._check_host and not self._allows_host(_bare_host(host)):
            return _not_allowed("host", host)
        if origin is not None and not (
            self._cors.is_allowed_origin(origin) or self._is_own_page(origin, host)
        ):
            return _not_allowed("origin", origin)
        return None

    def _is_own_page(self, origin: str, host: str) -> bool:
        """Whether the page is the console, under whichever name it was reached."""
        is_same = origin.lower() in (f"http://{host.lower()}", f"https://{host.lower()}")
        return is_same and (self._has_keys or self._allows_host(_bare_host(host)))

    def _allows_host(self, host: str) -> bool:
        if self._hosts.match(host):
            return True
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return False
        return True  # rebinding needs a name


def _not_allowed(kind: str, name: str) -> str:
    return f"The {kind} {name[:300]!r} is not allowed. Add it to `allowed_{kind}s` in the config."


def _bare_host(text: str) -> str:
    """Strip the scheme, port and final dot, which people and proxies leave in."""
    text = text.strip().lower().removeprefix("https://").removeprefix("http://").rstrip("/")
    found = _HOST.fullmatch(text)
    return (found[1] or found[2] or "").removesuffix(".") if found else text
