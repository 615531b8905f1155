"""Probes of initialization, JSON-RPC and framing. They make no model call."""

from ...base.limits import KIB, MIB
from ...base.timeouts import Setting
from ...errors import INVALID_PARAMS
from ...protocol import wire
from ...protocol.raw import Raw
from ..harness.driver import EVERYTHING, INFO, NO_SUCH, PING, Driver
from ..rules.base import LINES
from ..traffic.transcript import GATED_METHODS

_PAUSE_SECONDS = 2
_NEVER_TRIED = ("session/new", "logout", "auth/logout")
"""An agent might carry a logout out, though it did not advertise it."""


async def handshake(d: Driver) -> None:
    await d.initialize()
    for _ in range(2 * d.t.offers("auth status")):
        await d.call("auth/status", {})
    if d.t.offers("sessions"):
        await d.new_session()


async def versions(d: Driver) -> None:
    both = {"info": INFO, "clientInfo": INFO}
    call = await d.hello({"protocolVersion": 65535, **both}, "initialize.future-version")
    # Over a network, a connection takes only one `initialize`.
    if d.version == 2 and call.ok and d.t.medium in LINES:
        for version in ("2", None, -1):
            await d.hello({"protocolVersion": version, **both}, "initialize.malformed-version")
        await d.hello({"protocolVersion": 0, **both}, "initialize.unsupported-version")
        if (await d.hello(d.greeting(), "initialize.repeatable")).ok:
            unreadable = {"protocolVersion": 65535, "capabilities": 42, **both}
            await d.hello(unreadable, "initialize.future-capabilities")
            await d.ping()
            await d.hello(d.greeting(), "initialize.late-repeat")


async def older(d: Driver) -> None:
    await d.hello({"protocolVersion": 1, "clientInfo": INFO}, "initialize.older-version")


async def retry(d: Driver) -> None:
    d.owed = False
    if (await d.hello({"info": INFO}, "initialize.malformed-version")).code == INVALID_PARAMS:
        await d.try_session("error.before-initialize")
        await d.initialize(purpose="initialize.retry-accepted")


async def early(d: Driver) -> None:
    d.owed = False
    startup = d.setup.timeouts.startup
    await d.wait(await d.send("session/new", d.setup_params(), "error.before-initialize", startup))
    await d.initialize(purpose="step")


def _valid_params(d: Driver, method: str) -> Raw:
    """Give what a method requires, so that only the method itself can be what is refused."""
    name = wire.definition(d.version, method, "params", True)
    required = wire.schema(d.version, True)["$defs"].get(name, {}).get("required", [])
    values = d.setup_params(sessionId=NO_SUCH, title="A title")
    # The filter keeps the user's own sessions out of the report.
    return {key: values[key] for key in required + ["cwd"] * (method == "session/list")}


async def errors(d: Driver) -> None:
    session = await d.start()
    ghost = {"sessionId": NO_SUCH}
    calls = []

    async def send(method: str, params: Raw, rule: str, silence: Setting | None = None) -> None:
        """Pause after each: a crash must not fail the next one, nor a silence skip it."""
        calls.append(call := await d.send(method, params, rule, silence))
        await d.until(lambda: call.response, _PAUSE_SECONDS)

    await send("session/no_such_method", {}, "error.unknown-method", d.setup.quick)
    await send("session/new", {}, "error.missing-param")
    await send("session/prompt", {"sessionId": session, "prompt": 7}, "error.mistyped-param")
    await send("session/prompt", d.prompt_params(NO_SUCH, d.prompts.text), "error.unknown-session")
    for method, feature in GATED_METHODS.items():
        if method not in _NEVER_TRIED and not d.t.offers(feature):
            await send(method, _valid_params(d, method), "error.unadvertised-method")
    if d.version == 2:
        here = {"sessionId": session}
        await send("tool_call/cancel", here | {"toolCallId": NO_SUCH}, "stop.tool-unknown")
        await send("terminal/cancel", here | {"terminalId": NO_SUCH}, "stop.terminal-unknown")
        await send("session/load", ghost | d.setup_params(), "error.unadvertised-method")
    for call in calls:
        await d.wait(call)
    await d.try_session("error.relative-cwd", cwd=NO_SUCH)


async def rpc(d: Driver) -> None:
    later: Raw = EVERYTHING[d.version] | {"notInventedYet": {}}
    await d.initialize(d.greeting(later), "initialize.unknown-capabilities")
    # Everything below relies on this, and so is not tried if it fails.
    await d.ping("extension.request-answered")
    for request_id, purpose in (("first", "string-id"), (0, "zero-id"), (2**40, "large-id")):
        await d.wait(await d.send_as(request_id, f"rpc.{purpose}"))
    await d.ping("transport.unicode-input", text="a\u2028b\u2029c\x85d \U0001f600")
    await d.outlives("cancel.unknown-session", ("session/cancel", {"sessionId": NO_SUCH}))
    d.owed = False
    unknown = (
        "_acp_client/note",
        "session/no_such_notification",
        "$/no_such_notification",
        "mcp/message",
    )
    await d.outlives("extension.notification-ignored", *((method, {}) for method in unknown))
    stale = [("$/cancel_request", {"requestId": each}) for each in (1, NO_SUCH)]
    await d.outlives("rpc.stale-cancel-ignored", *stale)
    await d.ping("transport.large-input", text="x" * 2 * MIB)


async def framing(d: Driver) -> None:
    await d.initialize()
    await d.ping()
    d.wire.gather()
    call = await d.send(PING, {"text": "\u20ac"}, "transport.split-input", d.setup.quick)
    await d.wire.release(cut_after=b"\xe2")
    await d.wait(call)
    d.wire.gather()
    calls = [await d.send(PING, {}, "transport.joined-input", d.setup.quick) for _ in range(3)]
    await d.wire.release()
    for call in calls:
        await d.wait(call)
    d.owed = False
    # An id has to come back, so long ones make any agent fill its pipe.
    d.wire.stop_reading(d.limits.replay_settle_seconds)
    calls = [await d.send_as(f"{n}{'x' * 16 * KIB}", "transport.slow-reader") for n in range(24)]
    for call in calls:
        await d.wait(call)
    await d.wait(await d.send_as("crlf", "transport.crlf-input", end=b"\r\n"))
    batch = b'[{"jsonrpc":"2.0","method":"_acp_client/note"}]\n'
    for lines, purpose in (
        ([b"\n"], "blank-input"),
        ([b"this is not JSON\n"], "survives-bad-json"),
        ([b"42\n", b"null\n"], "survives-non-message"),
        ([batch], "survives-non-message"),
    ):
        await d.outlives(f"transport.{purpose}", *lines)


async def logout(d: Driver) -> None:
    await d.initialize()
    if d.t.offers("sign-in"):
        await d.sign_in(NO_SUCH, "auth.unknown-method")
    if d.t.offers("logout"):
        await d.call("logout" if d.version == 1 else "auth/logout", {}, "auth.logout")
        if d.version == 2:
            await d.call("auth/logout", {}, "auth.logout-repeatable")
        if d.t.offers("auth status"):
            await d.call("auth/status", {})
        await d.try_session("step")
        if method := d.setup.options.get("sign_in"):
            await d.sign_in(method, "auth.sign-in")
            await d.try_session("step")
