"""Initialization and sign-in."""

from ...errors import AUTH_REQUIRED, INVALID_PARAMS, UNSUPPORTED_VERSION
from ...protocol.raw import Raw, dig, objects, show, string, strings
from ..traffic.credentials import KEY
from ..traffic.events import Event
from ..traffic.fields import Flaw, holding
from ..traffic.transcript import Transcript, body_version
from .base import LINES, ORDERED, Area, Findings, not_accepted, not_refused, repeated

initialize = Area("initialize", page="initialization")
auth = Area("auth", page="authentication")

_SLOW_START_SECONDS = 30
_CHOSEN = ("result", "protocolVersion")

initialize.accepts(
    "must",
    "succeeds",
    "`initialize` succeeds. Check that the command starts the agent in its ACP mode.",
    "initialize",
)
initialize.shape("result-shape", "The `initialize` result matches", "initialize result")
initialize.accepts(
    "should",
    "minimal-client",
    "A client that gives only the required fields is accepted. Default every capability to off.",
)
initialize.accepts(
    "should",
    "unknown-capabilities",
    "Capabilities from a later revision are accepted. Ignore keys that you do not know.",
)


@initialize.rule("must", at="protocolVersion")
def version_not_higher(t: Transcript) -> Findings:
    """A supported version is answered with that version. Do not answer with your highest."""
    for call in t.calls("initialize"):
        asked, given = call.params.get("protocolVersion"), call.result.get("protocolVersion")
        if type(asked) is int and type(given) is int and asked >= 1:
            # An agent without the version asked for may name a higher one, in that one's shape.
            wrong = given > asked == body_version(call.result)
            yield call.last, wrong and f"Asked for {asked}, it speaks {asked} but says {given}."


@initialize.rule("must")
def future_version(t: Transcript) -> Findings:
    """An unknown, higher version is answered with the agent's highest. Neither echo it nor fail."""
    for call in t.probed("initialize.future-version"):
        echoed = call.result.get("protocolVersion") == call.params["protocolVersion"]
        yield (
            call.last,
            Flaw("It claims version 65535.", *_CHOSEN) if echoed else not call.ok and call.outcome,
        )


@initialize.rule("must", at="protocolVersion")
def body_matches_version(t: Transcript) -> Findings:
    """The result has the shape of the version that it names. Say 1 unless you implement v2."""
    for call in t.calls("initialize"):
        if (given := call.result.get("protocolVersion")) in (1, 2):
            old = body_version(call.result) != given
            yield call.last, old and "It says version 2, with v1's agentCapabilities or agentInfo."


@initialize.rule("should")
def agent_info(t: Transcript) -> Findings:
    """The agent gives its name and version. Fill in `agentInfo`, which v2 calls `info`."""
    if t.handshake:
        info = t.greeting.get(name := "agentInfo" if t.version == 1 else "info")
        missing = [key for key in ("name", "version") if not dig(info, key)]
        yield (
            t.handshake.last,
            bool(missing)
            and Flaw(f"It gives no {' or '.join(missing)}.", "result", name, missing[0]),
        )


@initialize.rule("note", v2="should", on=ORDERED, at="method")
def silent_before(t: Transcript) -> Findings:
    """The agent calls nothing before its `initialize` result. Hold notifications until then."""
    first = next((call for call in t.calls("initialize") if call.ok), None)
    if first and t.sent[0].method == "initialize":
        for event in t.received:
            if event.index > first.last.index:
                break
            yield event, event.form != "response" and f"{show(event.method)} came first."


@initialize.rule("note")
def prompt_start(t: Transcript) -> Findings:
    """`initialize` is answered within 30 s. Put off slow work until a session needs it."""
    if t.handshake:
        took = t.handshake.last.t - t.handshake.request.t
        yield t.handshake.last, took > _SLOW_START_SECONDS and f"It took {took:.0f} s."


initialize.refuses(
    "should",
    "malformed-version",
    INVALID_PARAMS,
    "A version that is not an integer gets -32602. Validate it before negotiating.",
    only=2,
    on=LINES,
)
initialize.refuses(
    "should",
    "unsupported-version",
    UNSUPPORTED_VERSION,
    "A version below all that the agent has gets -32022. List yours in `data.supported`.",
    only=2,
    on=LINES,
)
initialize.accepts(
    "should",
    "repeatable",
    "`initialize` may be repeated until another request is sent. Clients renegotiate that way.",
    only=2,
    on=LINES,
)
initialize.accepts(
    "should",
    "retry-accepted",
    "A corrected `initialize` succeeds after one that got -32602. Do not count the failed one.",
    only=2,
    on=LINES,
)
initialize.accepts(
    "should",
    "future-capabilities",
    "Capabilities that cannot be read are ignored if the version is above the agent's. They may"
    " have another shape in that version.",
    only=2,
    on=LINES,
)
initialize.refuses(
    "should",
    "late-repeat",
    None,
    "`initialize` is refused once another request has come. Answer -32600, and change nothing.",
    only=2,
    on=LINES,
)


@initialize.rule("should", only=2, on=LINES)
def older_version(t: Transcript) -> Findings:
    """A v1 client gets version 1, or -32022. Choose the version before reading the other params."""
    for call in t.probed("initialize.older-version"):
        if call.ok:
            given = call.result.get("protocolVersion")
            yield call.last, given != 1 and Flaw(f"It chose {show(given)}.", *_CHOSEN)
        else:
            wrong = call.code != UNSUPPORTED_VERSION
            yield call.last, wrong and not_refused(call, UNSUPPORTED_VERSION)


@initialize.rule("should", only=2)
def lists_versions(t: Transcript) -> Findings:
    """Error -32022 says what was asked and what is supported. Fill in both fields of `data`."""
    for call in t.calls("initialize"):
        for key in ("requested", "supported") if call.code == UNSUPPORTED_VERSION else ():
            missing = dig(call.answer, f"error.data.{key}") in (None, [])
            yield call.last, missing and Flaw(f"It lacks data.{key}.", "error", "data", key)


def _methods(t: Transcript) -> list[Raw]:
    return objects(t.greeting.get("authMethods"))


def _statuses(t: Transcript) -> list[tuple[Event, Raw]]:
    answers = [(call.last, call.result) for call in t.calls("auth/status") if call.ok]
    return answers + [(event, event.params) for event in t.named("auth/status_update")]


@auth.rule("should", needs="sign-in", at="id methodId")
def method_ids_unique(t: Transcript) -> Findings:
    """Sign-in methods have distinct ids. The client names its choice by id alone."""
    if t.handshake:
        key = "id" if t.version == 1 else "methodId"
        yield t.handshake.last, repeated(strings(_methods(t), key))


auth.gate(
    "terminal-gate",
    "A terminal sign-in method is offered",
    "auth.terminal",
    lambda t: [
        t.handshake.last for m in _methods(t) if t.handshake and m.get("type") == "terminal"
    ],
    kind="terminal",
)


@auth.rule("should", at="code")
def required_has_methods(t: Transcript) -> Findings:
    """An agent that demands sign-in offers a way to do it. List one in `authMethods`."""
    for call in t.sent:
        if call.code == AUTH_REQUIRED and t.client_offers("auth.terminal"):
            yield call.last, not _methods(t) and "It answered -32000, but has no authMethods."


auth.accepts(
    "must",
    "sign-in",
    "An advertised method can be used to sign in. Implement each method that you list.",
    needs="sign-in",
)
auth.refuses(
    "should",
    "unknown-method",
    None,
    "Signing in by a method that was not advertised fails. Check the id against your list.",
    needs="sign-in",
)


def _after(t: Transcript, methods: tuple[str, ...], wants_sign_in: bool, fault: str) -> Findings:
    latest = ""
    changes = ("authenticate", "auth/login", "logout", "auth/logout")
    for call in t.calls(*changes, "session/new"):
        if call.method != "session/new":
            latest = call.method if call.ok else latest
        elif latest in methods and call.response:
            yield call.last, (call.code == AUTH_REQUIRED) != wants_sign_in and fault


@auth.rule("should", needs="sign-in", at="code")
def sign_in_takes_effect(t: Transcript) -> Findings:
    """After a sign-in, `session/new` no longer gets -32000. Answer only once it has worked."""
    return _after(t, ("authenticate", "auth/login"), False, "It still demands a sign-in.")


auth.accepts(
    "must", "logout", "An advertised logout succeeds. Implement it, or drop it.", needs="logout"
)


auth.accepts(
    "should",
    "logout-repeatable",
    "Logging out twice succeeds. The client's aim is met, so return an empty result.",
    needs="logout",
    only=2,
)


@auth.rule("must", only=2, page="schema", at="name")
def variables_unique(t: Transcript) -> Findings:
    """A terminal sign-in names each variable once. Merge them before listing them."""
    for method in _methods(t):
        if t.handshake and (names := strings(method.get("env"), "name")):
            yield t.handshake.last, repeated(names)


@auth.rule("note", needs="logout")
def logout_takes_effect(t: Transcript) -> Findings:
    """After a logout, `session/new` gets -32000. Forget the credentials; a key in the
    environment is a fair reason not to."""
    return _after(t, ("logout", "auth/logout"), True, "No sign-in was demanded.")


auth.shape(
    "result-shape",
    "Sign-in and logout results match",
    *(f"{method} result" for method in ("authenticate", "auth/login", "logout", "auth/logout")),
    needs="sign-in",
)
auth.shape("status-shape", "Auth statuses match", "auth/status result", "auth/status_update")


@auth.rule("must", needs="auth status", page="schema")
def status_answered(t: Transcript) -> Findings:
    """`auth/status` works, signed in or not. Exempt it from the check that answers -32000."""
    for call in t.calls("auth/status"):
        if call.response:
            yield call.response, not_accepted(call, is_plain=False)


@auth.rule("should", needs="auth status", page="schema", at="state")
def status_read_only(t: Transcript) -> Findings:
    """Asking for the status twice gives the same state. Do not sign in or out while answering."""
    for first, second in zip(t.sent, t.sent[1:], strict=False):
        if first.method == second.method == "auth/status":
            before, after = first.result.get("state"), second.result.get("state")
            if before and after and before != "unknown":
                yield second.last, before != after and f"{show(before)} became {show(after)}."


@auth.rule("must", needs="auth status", page="schema")
def status_has_no_secrets(t: Transcript) -> Findings:
    """A status holds no credential. Describe the account; never show its key."""

    def is_secret(text: str) -> object:
        # A value that merely has a secret-sounding name may be a setting, so look for long ones.
        return KEY.search(text) or any(len(each) >= 20 and each in text for each in t.secrets)

    for event, _ in _statuses(t):
        fault = holding(event.message, is_secret, "It holds a credential.")
        yield event, bool(fault.path) and fault


@auth.rule("should", needs="auth status", page="schema", at="accounts")
def active_account_marked(t: Transcript) -> Findings:
    """Of several accounts, those in use are marked. Set `active` on them."""
    for event, status in _statuses(t):
        accounts = objects(status.get("accounts"))
        if len(accounts) > 1 and status.get("state") == "authenticated":
            yield event, not any(each.get("active") for each in accounts) and "None is active."


@auth.rule("should", page="schema", at="method")
def status_update_advertised(t: Transcript) -> Findings:
    """`auth/status_update` comes only from an agent with `auth.status`. Advertise it."""
    for event in t.named("auth/status_update"):
        yield event, not t.offers("auth status") and "The agent did not advertise auth.status."


@auth.rule("should", needs="auth status", page="schema", at="state")
def status_update_on_change(t: Transcript) -> Findings:
    """`auth/status_update` is sent only on a change. Compare it with the last one sent."""
    last = None
    for event in t.named("auth/status_update"):
        state = show(string(event.params.get("state")))
        yield event, f"It repeats the status {state}." if event.params == last else None
        last = event.params
