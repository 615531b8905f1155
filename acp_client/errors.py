"""Everything that the library raises. Each error pickles, and its message is safe to print."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from .base.text import as_text, excerpt

if TYPE_CHECKING:
    from .models import AuthMethod
    from .state.result import TurnResult

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800
AUTH_REQUIRED = -32000
NOT_FOUND = -32002
UNSUPPORTED_VERSION = -32022


def first_error(error: BaseException) -> BaseException:
    """Return `error`, or its first leaf if it is a group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _rebuild(cls: type[AcpError], args: tuple[object, ...]) -> AcpError:
    error = cls.__new__(cls)
    error.args = args
    return error


class AcpError(Exception):
    """The base of every error of this library."""

    _partial: TurnResult | None = None

    @property
    def partial(self) -> TurnResult:
        """The turn so far if this error ended one, otherwise an empty result."""
        from .state.result import TurnResult

        return self._partial or TurnResult()

    @partial.setter
    def partial(self, result: TurnResult) -> None:
        self._partial = result

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (type(self), self.args), self.__dict__


class RequestTimeout(AcpError, TimeoutError):
    """The agent was silent for too long, or a deadline passed."""

    def __init__(
        self,
        description: str,
        *,
        method: str,
        request_id: int,
        timeout_ms: float,
        reason: Literal["silence", "deadline"],
    ) -> None:
        super().__init__(description)
        self.method = method
        self.request_id = request_id
        self.timeout_ms = timeout_ms
        self.reason = reason


class RpcError(AcpError):
    """An error response. Raise one in a handler to send it."""

    def __init__(
        self, code: int, message: str, data: Any = None, *, mask: Callable[[str], str] = str
    ) -> None:
        detail = "" if data is None else f": {excerpt(mask(as_text(data)), 2000)}"
        super().__init__(f"{excerpt(mask(message), 2000)} (code {code}){detail}")
        self.code = code
        self.message = message
        self.data = data

    def add_stderr(self, description: str) -> None:
        """Show the transport's `description` too, where the cause or a URL may be only there."""
        if self.code in (INTERNAL_ERROR, AUTH_REQUIRED) and "stderr" in description:
            self.args = (f"{self}\n{description}",)


class AuthRequired(RpcError):
    """The agent wants a sign-in, by one of `methods`."""

    def __init__(self, refusal: RpcError, methods: Sequence[AuthMethod]) -> None:
        super().__init__(AUTH_REQUIRED, refusal.message, refusal.data)
        self.methods = list(methods)
        offered = [
            f"{excerpt(getattr(method, 'id', '?'))} ({excerpt(getattr(method, 'name', '?'))})"
            for method in methods
        ]
        advice = (
            f"Sign in with client.authenticate(method_id). The agent offers: {', '.join(offered)}."
            if offered
            else "The agent offers no sign-in method: sign in with its own command, or set its key."
        )
        self.args = (f"{refusal}\n{advice}",)


class ProtocolError(AcpError):
    """The agent sent something that cannot be used, such as a malformed response."""


class NotSupported(AcpError):
    """The agent did not advertise `capability`, so nothing was sent."""

    def __init__(self, description: str, capability: str) -> None:
        super().__init__(description)
        self.capability = capability


class ConnectionClosed(AcpError):
    """The connection has ended, or could not be made."""


class AgentNotStarted(ConnectionClosed):
    """The agent's command could not be run, or its URL could not be reached."""


class AgentExited(ConnectionClosed):
    """The agent's process ended by itself. A negative `returncode` is a signal."""

    def __init__(self, description: str, returncode: int, stderr: str) -> None:
        super().__init__(description)
        self.returncode = returncode
        self.stderr = stderr


class SessionClosed(AcpError):
    """The session was closed or deleted."""


class SessionStuck(AcpError):
    """A cancelled turn ran on past its grace."""


class NoTurnRunning(AcpError):
    """There was no turn to steer, so the message was not delivered."""


class TurnTooLong(AcpError):
    """A turn sent more than `Limits.max_turn_bytes`, and was cancelled."""


class OutputError(AcpError):
    """The agent gave no answer that fits `output`. `faults` are those of its last one."""

    def __init__(self, description: str, faults: Sequence[str]) -> None:
        super().__init__(description)
        self.faults = list(faults)


class SlowConsumer(AcpError):
    """A reader of updates fell further behind than `Limits.max_backlog_bytes`."""


class WatchdogTimeout(AcpError, TimeoutError):
    """Work on this side, such as a search on a dead mount, was given up."""


class ConfigError(AcpError, ValueError):
    """A config file, a registry or an agent's name cannot be used."""
