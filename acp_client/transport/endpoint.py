"""One remote URL with its credentials, and the HTTP requests that are made to it.

Credentials go to that URL and nowhere else, and no text made here contains them. That is why
requests go straight to httpx's transport: its client logs each URL, query and all.
"""

import base64
import io
import ipaddress
import logging
import re
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from http.cookiejar import CookieJar
from importlib.util import find_spec
from typing import Any, cast
from urllib.parse import unquote, unquote_plus

import httpcore
import httpx
import trio

from ..base.limits import KIB
from ..base.text import excerpt, mask
from ..base.version import __version__
from ..errors import AgentNotStarted, first_error

Pool = httpx.AsyncHTTPTransport
NETWORK_ERRORS = (httpx.TransportError, OSError)

_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_VALUE = re.compile(r"[\t -~]*")
_OURS = re.compile(
    r"accept(-encoding)?|acp-(connection|session)-id|connection|content-(length|type)"
    r"|sec-websocket-(extensions|key|version)|transfer-encoding|upgrade"
)
_PUBLIC = ("host", "origin", "user-agent", "sec-websocket-protocol")
_QUOTED_BYTES = 4 * KIB
# Node and uvicorn drop an idle connection after 5 s, and a POST that meets that cannot be retried.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=2)
_HAS_HTTP2 = find_spec("h2") is not None
_PIECE_BYTES = 256 * KIB

# hpack writes each HTTP/2 header to its debug log. Other users of it are left alone.
_is_our_request = ContextVar("is_our_request", default=False)
for _logger in ("hpack.hpack", "hpack.table"):
    logging.getLogger(_logger).addFilter(lambda record: not _is_our_request.get())


class Endpoint:
    def __init__(
        self,
        url: str,
        schemes: tuple[str, str],
        headers: Mapping[str, str] | None,
        cookies: Mapping[str, str] | CookieJar | None,
        ssl_context: ssl.SSLContext | None,
    ) -> None:
        """`schemes` are the plain one and the secure one."""
        given = _parse(url, schemes)
        self._is_secure = given.scheme == schemes[1]
        if ssl_context is not None and not isinstance(ssl_context, ssl.SSLContext):
            raise TypeError(f"ssl_context must be an SSLContext, not {type(ssl_context).__name__}.")
        if ssl_context is not None and not self._is_secure:
            raise ValueError(f"ssl_context has no effect on {schemes[0]}://. Use {schemes[1]}://.")
        self.name = str(given.copy_with(userinfo=b"", query=None, fragment=None))
        self._url = given.copy_with(
            scheme="https" if self._is_secure else "http", userinfo=b"", fragment=None
        )
        self._ssl_context = ssl_context
        self._proxy: httpx.Proxy | None = None
        self._headers = {name.lower(): value for name, value in _checked("header", headers).items()}
        if ours := [name for name in self._headers if _OURS.fullmatch(name)]:
            raise ValueError(f"The header {ours[0]} is set by the transport. Leave it out.")
        if given.userinfo:
            pair = base64.b64encode(f"{given.username}:{given.password}".encode()).decode()
            self._headers.setdefault("authorization", f"Basic {pair}")
        self._headers.setdefault("user-agent", f"acp-client/{__version__}")
        self._cookies = _split_cookies(self._headers.pop("cookie", ""))
        self._jar = httpx.Cookies(cookies if isinstance(cookies, CookieJar) else None)
        if not isinstance(cookies, CookieJar):
            self._cookies |= _checked("cookie", cookies)
        self._given_secrets = {*_url_secrets(given), *self._cookies.values()}
        for name, value in self._headers.items():
            if name not in _PUBLIC:
                self._given_secrets |= {value, value.partition(" ")[2].strip()}
        self.secrets: set[str] = set()
        self._list_secrets()

    async def prepare(self) -> None:
        """Load the trusted certificates and look for a proxy, or raise `AgentNotStarted`."""
        if not self._is_secure:
            # Never used, but httpx would otherwise load the certificates for every pool.
            self._ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            return
        try:
            await trio.to_thread.run_sync(self._prepare_tls, abandon_on_cancel=True)
        except OSError as error:
            raise AgentNotStarted(
                f"The trusted certificates could not be loaded: {excerpt(str(error))}. Check "
                "SSL_CERT_FILE and SSL_CERT_DIR."
            ) from None
        except (ValueError, ImportError, httpx.InvalidURL):
            raise AgentNotStarted(
                "The proxy in HTTPS_PROXY or ALL_PROXY cannot be used. Give an http:// or https:// "
                'URL, run pip install "httpx[socks]" for socks5://, or list the host in NO_PROXY.'
            ) from None

    def pool(self, *, http2: bool = _HAS_HTTP2) -> Pool:
        """Return a new set of sockets. HTTP/2 is used where the TLS handshake agrees on it."""
        assert self._ssl_context is not None
        return Pool(verify=self._ssl_context, proxy=self._proxy, limits=_LIMITS, http2=http2)

    async def request(
        self, pool: Pool, method: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> httpx.Response:
        """Return the response, with its body unread, or raise one of `NETWORK_ERRORS`."""
        request = httpx.Request(
            method,
            self._url,
            headers=httpx.Headers(
                {**self._headers, "accept-encoding": "identity", **headers}, encoding="latin-1"
            ),
            content=body,
            extensions={"trace": _Trace().observe},
        )
        request.stream = _Pieces(body or b"")
        if self._jar:
            self._jar.set_cookie_header(request)
        if self._cookies:
            cookies = self._cookies | _split_cookies(request.headers.get("cookie", ""))
            request.headers["cookie"] = "; ".join(map("=".join, cookies.items()))
        token = _is_our_request.set(True)
        try:
            response = await pool.handle_async_request(request)
        finally:
            _is_our_request.reset(token)
        response.request = request
        response.headers.encoding = "latin-1"  # so that a cookie goes back as it came
        if "set-cookie" in response.headers:
            self._jar.extract_cookies(response)
            self._list_secrets()
        return response

    def quote(self, text: str) -> str:
        return excerpt(mask(text, self.secrets))

    def explain(self, error: BaseException) -> str:
        """Say what a network error means, as a sentence."""
        cause = _root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"Its TLS certificate was refused: {self.quote(cause.verify_message).rstrip('.')}. "
                "To trust a private authority, set SSL_CERT_FILE or pass ssl_context."
            )
        if isinstance(cause, ssl.SSLError):
            said = f"TLS failed ({cause.reason or cause}). Check that the server uses TLS there"
        elif isinstance(cause, socket.gaierror):
            said = f"The DNS lookup failed: {cause.strerror}"
        elif isinstance(cause, ConnectionRefusedError):
            said = "The connection was refused: nothing is listening there"
        elif isinstance(cause, OSError) and cause.strerror:
            said = cause.strerror
        else:
            said = str(error) or "The connection was cut"
        via = f" (through the proxy {self._proxy.url.host})" if self._proxy else ""
        return f"{self.quote(said[0].upper() + said[1:]).rstrip('.')}{via}."

    def explain_status(self, response: httpx.Response, body: bytes) -> str:
        """Say what an unwanted response means, as a sentence."""
        status = response.status_code
        said = f"The server answered HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if response.has_redirect_location:
            target = re.sub(r"(?<=//)[^/]*@|[?#].*", "", response.headers["location"])
            return (
                f"{said}, pointing to {self.quote(target)}. Redirects are not followed, since "
                "credentials would go with them: if you trust that address, use it."
            )
        if text := self.quote(body[:_QUOTED_BYTES].decode(errors="replace")):
            said += f": {text.rstrip('.')}"
        return said + (". Check the credentials in headers." if status in (401, 403) else ".")

    def _prepare_tls(self) -> None:
        self._ssl_context = self._ssl_context or httpx.create_ssl_context()
        proxies = urllib.request.getproxies()
        proxy = proxies.get("https") or proxies.get("all")
        host, port = self._url.host, self._url.port or 443
        if proxy and not _is_loopback(host) and not urllib.request.proxy_bypass(f"{host}:{port}"):
            self._proxy = httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}")
            self.pool()  # a SOCKS proxy needs a package that may be missing

    def _list_secrets(self) -> None:
        self.secrets.clear()
        self.secrets |= self._given_secrets | {cookie.value or "" for cookie in self._jar.jar}
        self.secrets.discard("")


class _Pieces(httpx.AsyncByteStream):
    """A body in pieces: for each HTTP/2 frame, httpcore copies all that is left of a piece.

    It is no generator, since httpcore would strand one that it had not finished.
    """

    def __init__(self, body: bytes) -> None:
        self._read = io.BytesIO(body).read

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if piece := self._read(_PIECE_BYTES):
            return piece
        raise StopAsyncIteration


def chunks_of(response: httpx.Response) -> httpx.AsyncByteStream:
    """Stop these by cancelling the wait for one: a `break` strands httpx's nested generators."""
    return cast(httpx.AsyncByteStream, response.stream)


async def read_body(response: httpx.Response, max_bytes: int = _QUOTED_BYTES) -> bytes:
    """Read until the end or until past `max_bytes`, and close the response."""
    body = bytearray()
    try:
        with trio.CancelScope() as reading:
            async for chunk in chunks_of(response):
                body += chunk
                if len(body) > max_bytes:
                    reading.cancel()
    finally:
        await response.aclose()
    return bytes(body)


class _Trace:
    """Follows one request through httpcore, to mend two of its habits."""

    _socket: httpcore.AsyncNetworkStream | None = None

    async def observe(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            self._socket = details["return_value"]
        elif event.endswith("start_tls.failed") and self._socket is not None:
            # It leaves the socket open if the handshake is cancelled.
            with trio.CancelScope(shield=True):
                await self._socket.aclose()
        if event.endswith(("receive_response_headers.complete", ".failed")):
            # It goes on to write these to its debug log, Set-Cookie included.
            details.clear()


def _parse(url: str, schemes: tuple[str, str]) -> httpx.URL:
    if not isinstance(url, str):
        raise TypeError(f"url must be a string, not {type(url).__name__}.")
    try:
        parsed = httpx.URL(url.strip())
        if parsed.scheme in schemes and parsed.host and 0 <= (parsed.port or 0) <= 0xFFFF:
            return parsed
    except (httpx.InvalidURL, ValueError):
        pass
    raise ValueError(
        f"The agent's URL must look like {schemes[1]}://host:port/path, or {schemes[0]}:// without "
        "TLS, with any special character in a password percent-encoded. It is not shown here, "
        "since it may hold a credential."
    )


def _url_secrets(url: httpx.URL) -> set[str]:
    query = url.query.decode()
    values = [field.partition("=")[2] or field for field in query.split("&")]
    # A user name with no password is a token.
    user, _, password = url.userinfo.decode().partition(":")
    login = password or user
    return {query, login, unquote(login), *values, *map(unquote_plus, values)}


def _checked(kind: str, fields: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(fields, Mapping | None):
        raise TypeError(f"{kind}s must map names to values, not be {type(fields).__name__}.")
    checked = {}
    for name, value in (fields or {}).items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"A {kind}'s name must be one word, with no colon, space or value.")
        if not isinstance(value, str):
            raise TypeError(f"The {kind} {name} must be a string, not {type(value).__name__}.")
        # A token that was read from a file ends in a newline.
        checked[name] = value = value.strip()
        if not _VALUE.fullmatch(value) or (kind == "cookie" and ";" in value):
            raise ValueError(
                f"The {kind} {name} has a line break or another character that it cannot carry. "
                "Keep to printable ASCII" + (", without semicolons." if kind == "cookie" else ".")
            )
    return checked


def _split_cookies(header: str) -> dict[str, str]:
    pairs = (pair.strip().partition("=") for pair in header.split(";"))
    return {name: value for name, _, value in pairs if name}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _root_cause(error: BaseException) -> BaseException:
    while True:
        error = first_error(error)
        cause = error.__cause__ or error.__context__
        if cause is None or isinstance(error, ssl.SSLError | socket.gaierror):
            return error
        error = cause
