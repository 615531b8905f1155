"""Modes, config options and commands."""

from collections.abc import Iterator

from ...errors import INVALID_PARAMS
from ...protocol.raw import Raw, dig, obj, objects, show, string, strings
from ..traffic.events import Event
from ..traffic.fields import Flaw
from ..traffic.transcript import Transcript
from .base import ORDERED, Area, Findings, repeated

mode = Area("mode", page="session-modes", only=1)
config = Area("config", page="session-config-options")
command = Area("command", page="slash-commands")

SETUP = ("session/new", "session/load", "session/resume", "session/fork", "session/options")
_SET = "session/set_config_option"


def option_id(option: Raw) -> str:
    return string(option.get("id", option.get("configId")))


def values_of(option: Raw) -> list[str]:
    """The values of a select, grouped or not."""
    entries = objects(option.get("options"))
    grouped = [value for group in entries for value in strings(group.get("options"), "value")]
    return strings(entries, "value") + grouped


def current_values(body: Raw) -> Raw:
    return {
        option_id(each): each.get("currentValue") for each in objects(body.get("configOptions"))
    }


def _session_of(event: Event, body: Raw) -> str:
    """A fork's result is about the new session, and that of `session/options` about none."""
    if event.method == "session/options":
        return ""
    return (event.form == "response" and string(body.get("sessionId"))) or event.session


def _lists(t: Transcript, key: str, kind: str) -> list[tuple[Event, str, list[Raw]]]:
    """Each list that results and updates gave under `key`, with its session, in order."""
    bodies = [(call.last, call.result) for call in t.calls(*SETUP, _SET)]
    bodies += [(event, event.update) for event in t.updates(kind)]
    return [
        (event, _session_of(event, body), objects(body[key]))
        for event, body in sorted(bodies, key=lambda pair: pair[0].index)
        if type(body.get(key)) is list
    ]


def option_lists(t: Transcript) -> list[tuple[Event, str, list[Raw]]]:
    return _lists(t, "configOptions", "config_option_update")


def command_lists(t: Transcript) -> list[tuple[Event, str, list[Raw]]]:
    return _lists(t, "availableCommands", "available_commands_update")


def _selects(t: Transcript) -> Iterator[tuple[Event, Raw]]:
    for event, _, options in option_lists(t):
        yield from ((event, each) for each in options if each.get("type") == "select")


def _modes(t: Transcript) -> Iterator[tuple[Event, Raw, list[str]]]:
    for call in t.calls(*SETUP):
        if modes := obj(call.result.get("modes")):
            yield call.last, modes, strings(modes.get("availableModes"), "id")


@mode.rule("should", at="currentModeId")
def current_is_available(t: Transcript) -> Findings:
    """The current mode is one of the available ones. List it in `availableModes`."""
    for event, modes, ids in _modes(t):
        current = modes.get("currentModeId")
        yield event, current not in ids and f"{show(current)} is not listed."


@mode.rule("should", at="id configId")
def ids_unique(t: Transcript) -> Findings:
    """Modes have distinct ids. The client names its choice by id alone."""
    return ((event, repeated(ids)) for event, _, ids in _modes(t))


mode.accepts("must", "can-be-set", "An advertised mode can be set. Accept every listed id.")
mode.refuses(
    "should",
    "unknown-refused",
    INVALID_PARAMS,
    "An unknown mode gets -32602. Check the id against `availableModes`.",
    page="error",
)
mode.shape(
    "shape", "Mode updates and results match", "current_mode_update", "session/set_mode result"
)


@mode.rule("should", at="currentModeId")
def update_is_available(t: Transcript) -> Findings:
    """A mode update names an available mode. The client has no name to show for any other."""
    refused = {string(call.params.get("modeId")) for call in t.probed("mode.unknown-refused")}
    known = {name for _, _, ids in _modes(t) for name in ids} | refused
    for event in t.updates("current_mode_update"):
        current = string(event.update.get("currentModeId"))
        yield event, current not in known and f"{show(current)} is not listed."


@mode.rule("should", page="session-config-options", at="currentModeId")
def agrees_with_option(t: Transcript) -> Findings:
    """`modes` and the option of category `mode` agree. Derive both from one value."""
    for event, modes, ids in _modes(t):
        for option in objects(dig(event.message, "result.configOptions")):
            if option.get("category") == "mode" and set(values_of(option)) == set(ids):
                one, other = modes.get("currentModeId"), option.get("currentValue")
                yield event, one != other and f"One says {show(one)}, the other {show(other)}."


@mode.rule("note", page="session-config-options", at="configOptions")
def also_an_option(t: Transcript) -> Findings:
    """Modes are offered as a config option too. Newer clients show only `configOptions`."""
    for event, _, _ in _modes(t):
        categories = strings(dig(event.message, "result.configOptions"), "category")
        yield event, "mode" not in categories and "No option has the category mode."


config.shape("shape", "Config updates and results match", "config_option_update", f"{_SET} result")
config.gate(
    "boolean-gate",
    "A boolean option is offered",
    "session.configOptions.boolean",
    lambda t: [event for event, _, each in option_lists(t) if "boolean" in strings(each, "type")],
    only=1,
    kind="boolean",
)


@config.rule("should", v2="must", at="id configId")
def option_ids_unique(t: Transcript) -> Findings:
    """Options have distinct ids. The client names an option by id alone."""
    return ((event, repeated(map(option_id, each))) for event, _, each in option_lists(t) if each)


@config.rule("should", v2="must", at="value")
def values_unique(t: Transcript) -> Findings:
    """A select's values are distinct, across groups too. Prefix them with their group."""
    return ((event, repeated(values_of(option))) for event, option in _selects(t))


@config.rule("should", v2="must", at="currentValue")
def current_is_listed(t: Transcript) -> Findings:
    """A select's current value is one of its values. Add an entry for a custom setting."""
    for event, option in _selects(t):
        current = option.get("currentValue")
        yield event, current not in values_of(option) and f"{show(current)} is not listed."


config.accepts("must", "can-be-set", "A select can be set to a listed value. Accept them all.")
config.accepts(
    "must",
    "boolean-can-be-set",
    'A boolean option can be set. Accept `type: "boolean"` with a boolean `value`.',
)
config.refuses(
    "should",
    "unknown-option",
    INVALID_PARAMS,
    "An unknown option gets -32602. Check the id against your list.",
    v2="must",
    page="schema",
)
config.refuses(
    "should",
    "unknown-value",
    INVALID_PARAMS,
    "A value that is not listed gets -32602. Check it, and leave the setting as it was.",
    v2="must",
    page="schema",
)


@config.rule("should", at="currentValue")
def takes_effect(t: Transcript) -> Findings:
    """The result shows the value that was set. Build the list after making the change."""
    for call in t.calls(_SET):
        for option in objects(call.result.get("configOptions")):
            if option_id(option) == call.params.get("configId"):
                given = option.get("currentValue")
                yield call.last, given != call.params.get("value") and f"It shows {show(given)}."


def _complete(t: Transcript, form: str) -> Findings:
    """Options may come and go with another's value, so judge only lists that change none."""
    latest: dict[str, dict[str, object]] = {}
    for event, session, options in option_lists(t):
        now = {option_id(option): option.get("currentValue") for option in options}
        before = latest.get(session, {})
        same = all(name in before and before[name] == value for name, value in now.items())
        if before and same and event.form == form and event.method not in SETUP:
            lost = before.keys() - now.keys()
            yield event, bool(lost) and f"{show(min(lost))} is missing."
        latest[session] = now


@config.rule("must", at="configOptions")
def result_is_complete(t: Transcript) -> Findings:
    """Setting an option returns all of them. The client replaces its list with yours."""
    return _complete(t, "response")


@config.rule("should", at="configOptions")
def update_is_complete(t: Transcript) -> Findings:
    """`config_option_update` has all the options. The client replaces its list with yours."""
    return _complete(t, "notification")


@config.rule("should", v2="must", at="configOptions")
def refusal_changes_nothing(t: Transcript) -> Findings:
    """A refused change leaves every option as it was. Validate first, and store afterwards."""
    for before, refused, after in zip(t.sent, t.sent[1:], t.sent[2:], strict=False):
        if after.purpose == "config.refusal-changes-nothing" and after.ok and not refused.ok:
            was, now = current_values(before.result), current_values(after.result)
            for name in was.keys() & now.keys():
                yield after.last, was[name] != now[name] and f"{show(name)} has changed."


@config.rule("should", only=2, on=ORDERED, at="configOptions")
def change_announced(t: Transcript) -> Findings:
    """A change is also sent as `config_option_update`, before its result. Other clients of the
    session learn of it that way."""
    latest: dict[str, Raw] = {}
    for event, session, options in option_lists(t):
        now = current_values({"configOptions": options})
        if event.method == _SET and session in latest:
            yield event, now != latest[session] and "No update with these values came first."
        latest[session] = now


@config.rule("must", only=2, page="session-setup")
def setup_has_lists(t: Transcript) -> Findings:
    """A set-up result has the session's options and commands. It replaces the client's lists, so
    one that is left out is emptied."""
    for call in t.calls("session/resume", "session/fork"):
        first = t.sessions.get(call.request.session)
        keys = ["configOptions"] + ["availableCommands"] * (call.method == "session/resume")
        for key in keys if call.ok and first and first is not call else ():
            if first and first.result.get(key):
                lost = not call.result.get(key)
                yield call.last, lost and Flaw(f"{first.method} had {key}.", "result", key)


def _commands(t: Transcript) -> Iterator[tuple[Event, list[str]]]:
    for event, _, commands in command_lists(t):
        if commands:
            yield event, strings(commands, "name")


command.shape("shape", "`available_commands_update` matches", "available_commands_update")


@command.rule("should", v2="must", at="name")
def names_unique(t: Transcript) -> Findings:
    """Commands have distinct names. Let one source win when two define the same."""
    return ((event, repeated(names)) for event, names in _commands(t))


@command.rule("note", v2="must", at="name")
def no_spaces(t: Transcript) -> Findings:
    """A command's name is one word. What follows the first space is its input."""
    for event, names in _commands(t):
        spaced = [name for name in names if name.split() != [name]]
        yield event, bool(spaced) and f"{show(spaced[0])} is not."


@command.rule("note", at="name")
def no_slash(t: Transcript) -> Findings:
    """A command's name has no leading slash. The client adds it."""
    for event, names in _commands(t):
        slashed = [name for name in names if name.startswith("/")]
        yield event, bool(slashed) and f"{show(slashed[0])} has one."
