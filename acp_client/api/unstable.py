"""Typed calls for methods that the protocol may change or drop in any release.

Reach them as `client.unstable`. Nothing here is imported until then.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar, Unpack

from ..protocol.dialect import decode_result
from ..protocol.features import Feature
from ..protocol.raw import Raw, obj
from ..protocol.unstable import models
from .home import at_home
from .options import CallOptions, SessionOptions, StrPath
from .saved import listed
from .services import Services
from .session import Session
from .setup import set_up

if TYPE_CHECKING:
    from ..models import SessionConfigOption
    from .defaults import SessionDefaults

T = TypeVar("T")


class Unstable:
    def __init__(self, services: Callable[[], Services], defaults: SessionDefaults) -> None:
        self._runtime = services().runtime
        self._present_services = services
        self._defaults = defaults

    @property
    def _services(self) -> Services:
        return self._present_services()

    @at_home
    async def fork_session(
        self,
        session_id: str,
        cwd: StrPath | None = None,
        *,
        cursor_id: str | None = None,
        **options: Unpack[SessionOptions],
    ) -> Session:
        """Start a session with a copy of another's history, up to `cursor_id` if given."""
        self._services.dialect.require("fork", "session/fork")
        fields = {"sessionId": session_id} | ({"cursorId": cursor_id} if cursor_id else {})
        return await set_up(self._services, self._defaults, "fork", cwd, options, fields)

    async def list_sessions(
        self,
        cwd: StrPath | None = None,
        *,
        archived: Literal["exclude", "include", "only"] = "include",
        **options: Unpack[CallOptions],
    ) -> AsyncIterator[models.SessionInfo]:
        """Like `client.list_sessions`, with archived ones too. Each says if it is `archived`."""
        if archived not in ("exclude", "include", "only"):
            raise ValueError(f'archived must be "exclude", "include" or "only", not {archived!r}.')
        params: Raw = {} if cwd is None else {"cwd": self._defaults.agent_path(cwd)}
        params["archived"] = archived
        call = partial(self._call, "archive", options=options)
        async for info in listed(self._services.dialect, call, models.ListSessionsResponse, params):
            yield info

    @at_home
    async def archive_session(self, session_id: str, **options: Unpack[CallOptions]) -> None:
        await self._call("archive", "session/archive", {"sessionId": session_id}, options)

    @at_home
    async def unarchive_session(self, session_id: str, **options: Unpack[CallOptions]) -> None:
        await self._call("archive", "session/unarchive", {"sessionId": session_id}, options)

    @at_home
    async def session_status(
        self, session_id: str, **options: Unpack[CallOptions]
    ) -> Literal["open", "saved"] | str:
        result = await self._call("status", "session/status", {"sessionId": session_id}, options)
        return decode_result(models.SessionStatusResponse, "session/status", result).status

    @at_home
    async def session_options(
        self, cwd: StrPath | None = None, **options: Unpack[CallOptions]
    ) -> list[SessionConfigOption]:
        """Return the options that a new session in `cwd` would have."""
        params = {"cwd": self._defaults.agent_path(cwd or self._defaults.cwd)}
        result = await self._call("options", "session/options", params, options)
        return self._services.dialect.config_options(result)

    @at_home
    async def list_providers(self, **options: Unpack[CallOptions]) -> list[models.ProviderInfo]:
        result = await self._call("providers", "providers/list", {}, options)
        return decode_result(models.ListProvidersResponse, "providers/list", result).providers

    @at_home
    async def set_provider(
        self,
        provider_id: str,
        api_type: str,
        base_url: str,
        headers: Mapping[str, str] | None = None,
        **options: Unpack[CallOptions],
    ) -> None:
        params: Raw = {"providerId": provider_id, "apiType": api_type, "baseUrl": base_url}
        if headers:
            params["headers"] = dict(headers)
            self._services.agent.peer.secrets.update(headers.values())
        await self._call("providers", "providers/set", params, options)

    @at_home
    async def disable_provider(self, provider_id: str, **options: Unpack[CallOptions]) -> None:
        await self._call("providers", "providers/disable", {"providerId": provider_id}, options)

    @at_home
    async def quota_status(self, **options: Unpack[CallOptions]) -> list[models.QuotaPool]:
        result = await self._call("quota", "quota/status", {}, options)
        return decode_result(models.QuotaStatusResponse, "quota/status", result).pools

    @at_home
    async def _call(self, feature: Feature, method: str, params: Raw, options: CallOptions) -> Raw:
        services = self._services
        services.dialect.require(feature, method)
        return obj(await services.call(method, params, services.agent.peer.timeouts, options))
