"""What a client asks of an agent: in order, and only what was offered."""

from collections.abc import Iterator

from ....protocol import wire
from ....protocol.raw import dig, items, obj, objects, show, string, strings
from ...traffic.events import Event
from ...traffic.fields import Flaw, Path
from ...traffic.transcript import GATED_METHODS, Transcript
from ..base import Area, Fault, Findings, relative, repeated
from ..settings import SETUP, option_id, option_lists, values_of

client = Area("client", page="initialization")

_GATED_FIELDS = {
    "additionalDirectories": "directories",
    "systemPrompt": "system prompt",
    "configOptions": "options",
    "archived": "archive",
}
_GATED_BLOCKS = {"image": "image", "audio": "audio", "resource": "embedded context"}
_GATED_SERVERS = {"http": "HTTP MCP", "sse": "SSE MCP", "stdio": "stdio MCP"}
_ON_A_LIVE_SESSION = ("session/prompt", "session/set_mode", "session/set_config_option")
_ON_A_CHILD = ("session/cancel", "tool_call/cancel", "terminal/cancel")


def _calls(t: Transcript) -> list[Event]:
    return [e for e in t.events if not e.inbound and e.form in ("request", "notification")]


def _requests(t: Transcript, *methods: str) -> Iterator[Event]:
    """Without the greeting, nothing is known of what the agent offers."""
    return (call.request for call in t.calls(*methods) if t.handshake)


def _unoffered(t: Transcript, feature: str, *path: str | int) -> Fault:
    return not t.offers(feature) and Flaw(f"The agent did not advertise {feature}.", *path)


@client.rule("must", page="overview", at="method")
def direction(t: Transcript) -> Findings:
    """The client calls only methods that an agent handles. Do not echo or forward its requests."""
    for event in _calls(t):
        side = wire.side(t.version, event.method, True, notification=event.form == "notification")
        wrong = side == "client" and event.method != "mcp/message"  # that one goes both ways
        yield event, wrong and f"{event.method} is for the agent to send."


@client.rule("must", at="method")
def initializes_first(t: Transcript) -> Findings:
    """Nothing is called before `initialize` has succeeded. Wait for its result."""
    ready = next((call.last.index for call in t.calls("initialize") if call.ok), len(t.events))
    # A log may begin in the middle. Then sessions work, though no greeting is seen.
    if t.calls("initialize") or not any(call.ok for call in t.sent):
        for event in _calls(t):
            early = event.index < ready and event.method not in ("initialize", "$/cancel_request")
            yield event, early and f"{show(event.method)} came first."


@client.rule("should")
def info(t: Transcript) -> Findings:
    """The client gives its name and version. Fill in `clientInfo`, which v2 calls `info`."""
    for call in t.calls("initialize"):
        key = "info" if "info" in call.params else "clientInfo"
        missing = [part for part in ("name", "version") if not dig(call.params, f"{key}.{part}")]
        text = f"It gives no {' or '.join(missing)}."
        yield call.request, bool(missing) and Flaw(text, "params", key, missing[0])


@client.rule("must")
def method_gate(t: Transcript) -> Findings:
    """An optional method is called only if it was advertised. A missing capability is off."""
    for event in _requests(t, *GATED_METHODS):
        yield event, _unoffered(t, GATED_METHODS[event.method], "method")


@client.rule("must")
def field_gate(t: Transcript) -> Findings:
    """An optional parameter is sent only if it was advertised. Otherwise leave it out."""
    for event in _requests(t, *SETUP, "session/list"):
        for key, feature in _GATED_FIELDS.items():
            if event.params.get(key):
                yield event, _unoffered(t, feature, "params", key)


def _typed(t: Transcript, event: Event, key: str, gates: dict[str, str], usual: str) -> Findings:
    for position, item in enumerate(items(event.params.get(key))):
        if feature := gates.get(string(obj(item).get("type", usual))):
            yield event, _unoffered(t, feature, "params", key, position, "type")


@client.rule("must", page="content")
def content_gate(t: Transcript) -> Findings:
    """A prompt holds only blocks that were advertised. Every agent takes text and links."""
    for event in _requests(t, "session/prompt"):
        yield from _typed(t, event, "prompt", _GATED_BLOCKS, "")


@client.rule("must", page="session-setup")
def mcp_gate(t: Transcript) -> Findings:
    """An MCP server's transport is one that was advertised. Leave the other servers out."""
    for event in _requests(t, *SETUP):
        yield from _typed(t, event, "mcpServers", _GATED_SERVERS, "stdio")


@client.rule("should", v2="must", page="session-setup", at="name")
def mcp_names_unique(t: Transcript) -> Findings:
    """A session's MCP servers have distinct names. Let one source win when two define the same."""
    for call in t.calls(*SETUP):
        if names := strings(call.params.get("mcpServers"), "name"):
            yield call.request, repeated(names)


def _paths(event: Event) -> Iterator[tuple[Path, object]]:
    yield ("cwd",), event.params.get("cwd")
    for position, folder in enumerate(items(event.params.get("additionalDirectories"))):
        yield ("additionalDirectories", position), folder
    for position, server in enumerate(items(event.params.get("mcpServers"))):
        yield ("mcpServers", position, "command"), obj(server).get("command")


@client.rule("must", page="overview")
def absolute_paths(t: Transcript) -> Findings:
    """Folders and MCP commands are absolute paths. Resolve them before sending."""
    for call in t.calls(*SETUP, "session/list"):
        for path, value in _paths(call.request):
            if value is not None:
                fault = relative(value)
                yield call.request, fault and Flaw(fault, "params", *path)


@client.rule("must", page="authentication", at="methodId")
def sign_in_method(t: Transcript) -> Findings:
    """A sign-in names an advertised method that the agent performs. Run a terminal one yourself."""
    offered = strings(t.sign_in_methods(), "id") + strings(t.sign_in_methods(), "methodId")
    for event in _requests(t, "authenticate", "auth/login"):
        given = event.params.get("methodId")
        yield event, given not in offered and f"{show(given)} is no such method."


@client.rule("must", page="session-setup", at="sessionId")
def session_is_open(t: Transcript) -> Findings:
    """Prompts and settings go to an open session. Create, load or resume it first, and wait."""
    live: set[str] = set()
    for event in t.events if t.handshake else ():
        if event.form == "response" and event.inbound and "result" in event.message:
            if event.method in ("session/close", "session/delete", "session/archive"):
                live.discard(event.session)
            elif event.method in SETUP and event.method != "session/options":
                live.add(string(dig(event.message, "result.sessionId")) or event.session)
        elif event.form == "request" and event.method in _ON_A_LIVE_SESSION:
            known = event.session in live or event.session in t.children
            yield event, not known and f"{show(event.session)} is not open."


@client.rule("must", page="subagents", at="method")
def children_only_cancelled(t: Transcript) -> Findings:
    """A child session is sent nothing but a cancel. Only its parent directs it."""
    for event in _calls(t) if t.children else ():
        if event.session in t.children and not event.method.startswith("_"):
            yield event, event.method not in _ON_A_CHILD and f"{event.method} names a child."


@client.rule("must", page="session-list", at="cursor")
def cursor_unchanged(t: Transcript) -> Findings:
    """A list cursor is one that this connection was given. Do not build, edit or store one."""
    given = set()
    for call in t.calls("session/list") if t.handshake else ():
        if type(cursor := call.params.get("cursor")) is str:
            yield call.request, cursor not in given and f"{show(cursor)} was never given."
        given.add(string(call.result.get("nextCursor")))


@client.rule("must", only=1, page="session-modes", at="modeId")
def mode_is_listed(t: Transcript) -> Findings:
    """Only an advertised mode is set. Choose from `availableModes`."""
    modes: dict[str, list[str]] = {}
    for call in t.calls(*SETUP, "session/set_mode"):
        session = string(call.result.get("sessionId")) or call.request.session
        if call.method == "session/set_mode":
            if session in modes:
                given = call.params.get("modeId")
                yield call.request, given not in modes[session] and f"{show(given)} is not listed."
        elif call.ok and (call.result.get("modes") or session not in modes):
            modes[session] = strings(dig(call.result, "modes.availableModes"), "id")


@client.rule("should", v2="must", page="session-config-options")
def option_is_listed(t: Transcript) -> Findings:
    """Only an advertised option is set, to a listed value. Choose from the latest list."""
    # A newer list may cross the request on the wire, so whatever was once offered is allowed.
    offered: dict[str, dict[str, set[str]]] = {}
    for _, session, options in option_lists(t):
        known = offered.setdefault(session, {})
        for option in objects(options):
            known.setdefault(option_id(option), set()).update(values_of(option))
    for event in _requests(t, "session/set_config_option"):
        name, value = string(event.params.get("configId")), event.params.get("value")
        values = offered.get(event.session, {}).get(name)
        if values is None:
            yield event, Flaw(f"There is no option {show(name)}.", "params", "configId")
        else:
            unlisted = type(value) is str and value not in values
            yield event, unlisted and Flaw(f"{show(value)} is not listed.", "params", "value")


@client.rule("note", only=1, page="prompt-turn", at="method")
def one_turn_at_a_time(t: Transcript) -> Findings:
    """A prompt waits for its session's turn to end. Agents differ on what a second one means."""
    for turn in t.turns:
        yield turn.call.request, turn.queued and "The session's last prompt has no response yet."
