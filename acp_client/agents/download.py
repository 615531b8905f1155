"""Fetches what a registry names. As code to run, it comes over https or from this machine."""

from __future__ import annotations

import http.client
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from ..base.text import excerpt
from ..base.version import __version__
from .entry import is_local_http

FAILURES = (OSError, ValueError, http.client.HTTPException)


def open_url(url: str, silence_seconds: float) -> http.client.HTTPResponse:
    """Start a download. It, and each read, may raise one of `FAILURES`."""
    _check_url(url)
    request = urllib.request.Request(url, None, {"User-Agent": f"acp-client/{__version__}"})
    opener = urllib.request.build_opener(_CheckedRedirects)
    response: http.client.HTTPResponse = opener.open(request, timeout=silence_seconds)
    return response


def cause_of(failure: BaseException) -> str:
    return excerpt(str(getattr(failure, "reason", failure)))


def _check_url(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme != "https" and not is_local_http(parts):
        raise ValueError("it decides what is run here, so it must come over https")
    if parts.username is not None or not url.isprintable() or " " in url:
        raise ValueError("its URL must hold no user name, password or space")


class _CheckedRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, req: Any, fp: Any, *rest: Any, **named: Any) -> Any:
        fp.close()  # or its body would be read, whatever its size
        _check_url(rest[-1])
        return super().redirect_request(req, fp, *rest, **named)
