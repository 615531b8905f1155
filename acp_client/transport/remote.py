"""The way in to the remote transports, which need an extra and are imported only when used."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..errors import AgentNotStarted
from .base import Transport

if TYPE_CHECKING:
    from .http.transport import HttpTransport
    from .websocket.transport import WebSocketTransport

__all__ = ["HttpTransport", "WebSocketTransport", "remote_transport"]


def remote_transport(url: str, *, headers: Mapping[str, str] | None = None) -> Transport:
    """Return the transport that the scheme of `url` calls for."""
    name = "WebSocketTransport" if url.lower().startswith("ws") else "HttpTransport"
    return _load(name, AgentNotStarted)(url, headers=headers)


def _load(name: str, failure: type[Exception]) -> "type[HttpTransport | WebSocketTransport]":
    if missing := [package for package in ("httpx", "websockets") if find_spec(package) is None]:
        raise failure(
            f"A remote agent needs {' and '.join(missing)}. Install the extra with: "
            'pip install "acp-client-sdk[remote]"'
        )
    if name == "HttpTransport":
        from .http.transport import HttpTransport

        return HttpTransport
    from .websocket.transport import WebSocketTransport

    return WebSocketTransport


if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _load(name, ImportError)
