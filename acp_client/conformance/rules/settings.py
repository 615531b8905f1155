"""Modes, config options and commands."""

from collections.abc import Iterator

from ...errors import INVALID_PARAMS
from ..traffic.events import Event
from ..traffic.raw import Json, dig, obj, objects, show, string, strings
from ..traffic.transcript import Transcript
from .base import Area, Findings, repeated

mode = Area("mode", page="session-modes", only=1)
config = Area("config", page="session-config-options")
command = Area("command", page="slash-commands")

_SETUP = ("session/new", "session/load", "session/resume")
_SET = "session/set_config_option"


def option_id(option: Json) -> str:
    return string(option.get("id", option.get("configId")))


def values_of(option: Json) -> list[str]:
    """The values of a select, grouped or not."""
    entries = objects(option.get("options"))
    grouped = [value for group in entries for value in strings(group.get("options"), "value")]
    return strings(entries, "value") + grouped


def _lists(t: Transcript, key: str, kind: str) -> list[tuple[Event, str, list[Json]]]:
    """Each list that results and updates gave under `key`, with its session, in order."""
    bodies = [(call.last, call.result) for call in t.calls(*_SETUP, _SET)]
    bodies += [(event, event.update) for event in t.updates(kind)]
    return [
        (event, event.session or string(body.get("sessionId")), objects(body[key]))
        for event, body in sorted(bodies, key=lambda pair: pair[0].index)
        if type(body.get(key)) is list
    ]


def _option_lists(t: Transcript) -> list[tuple[Event, str, list[Json]]]:
    return _lists(t, "configOptions", "config_option_update")


def _selects(t: Transcript) -> Iterator[tuple[Event, Json]]:
    for event, _, options in _option_lists(t):
        yield from ((event, each) for each in options if each.get("type") == "select")


def _modes(t: Transcript) -> Iterator[tuple[Event, Json, list[str]]]:
    for call in t.calls(*_SETUP):
        if modes := obj(call.result.get("modes")):
            yield call.last, modes, strings(modes.get("availableModes"), "id")


@mode.rule("should")
def current_is_available(t: Transcript) -> Findings:
    """The current mode is one of the available ones. List it in `availableModes`."""
    for event, modes, ids in _modes(t):
        current = modes.get("currentModeId")
        yield event, current not in ids and f"{show(current)} is not listed."


@mode.rule("should")
def ids_unique(t: Transcript) -> Findings:
    """Modes have distinct ids. The client names its choice by id alone."""
    return ((event, repeated(ids)) for event, _, ids in _modes(t))


mode.accepts("must", "can-be-set", "An advertised mode can be set. Implement `session/set_mode`.")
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


@mode.rule("should")
def update_is_available(t: Transcript) -> Findings:
    """A mode update names an available mode. The client has no name to show for any other."""
    refused = {string(call.params.get("modeId")) for call in t.probed("mode.unknown-refused")}
    known = {name for _, _, ids in _modes(t) for name in ids} | refused
    for event in t.updates("current_mode_update"):
        current = string(event.update.get("currentModeId"))
        yield event, current not in known and f"{show(current)} is not listed."


@mode.rule("should", page="session-config-options")
def agrees_with_option(t: Transcript) -> Findings:
    """`modes` and the option of category `mode` agree. Derive both from one value."""
    for event, modes, ids in _modes(t):
        for option in objects(dig(event.message, "result.configOptions")):
            if option.get("category") == "mode" and set(values_of(option)) == set(ids):
                one, other = modes.get("currentModeId"), option.get("currentValue")
                yield event, one != other and f"One says {show(one)}, the other {show(other)}."


@mode.rule("note", page="session-config-options")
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
    lambda t: [event for event, _, each in _option_lists(t) if "boolean" in strings(each, "type")],
    only=1,
)


@config.rule("should", v2="must")
def option_ids_unique(t: Transcript) -> Findings:
    """Options have distinct ids. The client names an option by id alone."""
    return ((event, repeated(map(option_id, each))) for event, _, each in _option_lists(t) if each)


@config.rule("should", v2="must")
def values_unique(t: Transcript) -> Findings:
    """A select's values are distinct, across groups too. Prefix them with their group."""
    return ((event, repeated(values_of(option))) for event, option in _selects(t))


@config.rule("should", v2="must")
def current_is_listed(t: Transcript) -> Findings:
    """A select's current value is one of its values. Add an entry for a custom setting."""
    for event, option in _selects(t):
        current = option.get("currentValue")
        yield event, current not in values_of(option) and f"{show(current)} is not listed."


config.accepts("must", "can-be-set", f"A select can be set to a listed value. Implement `{_SET}`.")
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


@config.rule("should")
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
    for event, session, options in _option_lists(t):
        now = {option_id(option): option.get("currentValue") for option in options}
        before = latest.get(session, {})
        same = all(name in before and before[name] == value for name, value in now.items())
        if before and same and event.form == form and event.method not in _SETUP:
            lost = before.keys() - now.keys()
            yield event, bool(lost) and f"{show(min(lost))} is missing."
        latest[session] = now


@config.rule("must")
def result_is_complete(t: Transcript) -> Findings:
    """Setting an option returns all of them. The client replaces its list with yours."""
    return _complete(t, "response")


@config.rule("should")
def update_is_complete(t: Transcript) -> Findings:
    """`config_option_update` has all the options. The client replaces its list with yours."""
    return _complete(t, "notification")


def _commands(t: Transcript) -> Iterator[tuple[Event, list[str]]]:
    for event, _, commands in _lists(t, "availableCommands", "available_commands_update"):
        if commands:
            yield event, strings(commands, "name")


command.shape("shape", "`available_commands_update` matches", "available_commands_update")


@command.rule("should", v2="must")
def names_unique(t: Transcript) -> Findings:
    """Commands have distinct names. Let one source win when two define the same."""
    return ((event, repeated(names)) for event, names in _commands(t))


@command.rule("note", v2="must")
def no_spaces(t: Transcript) -> Findings:
    """A command's name is one word. What follows the first space is its input."""
    for event, names in _commands(t):
        spaced = [name for name in names if name.split() != [name]]
        yield event, bool(spaced) and f"{show(spaced[0])} is not."


@command.rule("note")
def no_slash(t: Transcript) -> Findings:
    """A command's name has no leading slash. The client adds it."""
    for event, names in _commands(t):
        slashed = [name for name in names if name.startswith("/")]
        yield event, bool(slashed) and f"{show(slashed[0])} has one."
