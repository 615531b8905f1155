"""Tool calls, and asking permission for them."""

import re
from collections.abc import Iterator

from ...protocol.raw import Raw, dig, obj, objects, show, string, strings
from ..traffic.events import TOOL_KINDS, Event, Exchange
from ..traffic.transcript import Transcript
from .base import Area, Findings, relative, repeated

tool = Area("tool", page="tool-calls")
permission = Area("permission", page="tool-calls")

FINAL = ("completed", "failed", "cancelled")
PERMISSION = "session/request_permission"


def subject_of(params: Raw) -> Raw:
    """The tool call that a permission request is about."""
    return obj(params.get("toolCall") or dig(params, "subject.toolCall"))


def reports(t: Transcript) -> list[tuple[Event, Raw]]:
    """All that was said about tool calls, in updates and in permission requests, in order."""
    found = [(event, event.update) for event in t.updates(*TOOL_KINDS)]
    found += [(event, subject_of(event.params)) for event in t.named(PERMISSION)]
    return sorted((pair for pair in found if pair[1]), key=lambda pair: pair[0].index)


def contents(t: Transcript, kind: str) -> Iterator[tuple[Event, Raw]]:
    found = [(event, item) for event, body in reports(t) for item in objects(body.get("content"))]
    found += [(e, block) for e in t.updates("tool_call_content_chunk") for block in e.blocks]
    return ((event, item) for event, item in found if item.get("type") == kind)


def _lives(t: Transcript) -> list[list[tuple[Event, Raw]]]:
    """The live reports of each tool call. In v1, a `tool_call` begins a new life."""
    lives: list[list[tuple[Event, Raw]]] = []
    current: dict[tuple[str, str], list[tuple[Event, Raw]]] = {}
    for event, body in reports(t):
        key = event.session, string(body.get("toolCallId"))
        if not event.replayed:
            if key not in current or (event.kind == "tool_call" and _is_over(current[key])):
                lives.append(current.setdefault(key, []) if key not in current else [])
                current[key] = lives[-1]
            current[key].append((event, body))
    return lives


def _is_over(life: list[tuple[Event, Raw]]) -> bool:
    return life[-1][1].get("status") in FINAL


tool.shape("call-shape", "`tool_call` matches", "tool_call", only=1)
tool.shape("update-shape", "Tool call updates match", "tool_call_update", "tool_call_content_chunk")


@tool.rule("should", only=1, at="toolCallId")
def id_unique(t: Transcript) -> Findings:
    """A tool call's id is new in its session. Send changes as `tool_call_update`."""
    seen = set()
    for event in t.live("tool_call"):
        key = event.session, string(event.update.get("toolCallId"))
        yield event, key in seen and f"{show(key[1])} was announced already."
        seen.add(key)


@tool.rule("should", only=1, at="toolCallId")
def announced_first(t: Transcript) -> Findings:
    """An update is for a tool call that the client knows. Send `tool_call` first."""
    seen = set()
    for event, body in reports(t):
        key = event.session, string(body.get("toolCallId"))
        if event.kind == "tool_call_update":
            yield event, key not in seen and f"{show(key[1])} was never announced."
        seen.add(key)


@tool.rule("should", at="status")
def status_moves_forward(t: Transcript) -> Findings:
    """A finished tool call does not become pending or running again. Start a new one to retry."""
    for life in _lives(t):
        ended = None
        for event, body in life:
            if status := body.get("status"):
                reopened = status in ("pending", "in_progress") or (
                    t.version == 2 and status != ended
                )
                back = ended is not None and reopened
                yield event, back and f"It went from {ended} to {show(status)}."
                ended = status if status in FINAL else ended


@tool.rule("should", at="status")
def finishes(t: Transcript) -> Findings:
    """A finished turn leaves no tool call open. Report `completed` or `failed`, refusals too."""
    ended = {
        event: turn
        for turn in t.turns
        if turn.stop_reason == "end_turn" and not dig(turn.last.update, "background")
        for event in turn.updates
        if event.kind in TOOL_KINDS and not turn.cancel
    }
    for life in _lives(t):
        if life[0][0] in ended:
            still = not any(body.get("status") in FINAL for _, body in life)
            name = show(life[0][1].get("toolCallId"))
            yield life[-1][0], still and f"{name} never got a final status."


@tool.rule("note", page="prompt-turn", at="status")
def reports_start(t: Transcript) -> Findings:
    """A tool call is marked `in_progress` when it starts. Until then it seems to be waiting."""
    for life in _lives(t):
        statuses = [body.get("status") for _, body in life]
        if "completed" in statuses[1:]:
            yield life[-1][0], "in_progress" not in statuses and "It was pending until it was done."


@tool.rule("should", at="title")
def has_title(t: Transcript) -> Findings:
    """A tool call has a title. Say in a few words what it does."""
    for life in _lives(t):
        untitled = not any(string(body.get("title")).strip() for _, body in life)
        yield life[0][0], untitled and "It never got one."


@tool.rule("note", at="name")
def has_name(t: Transcript) -> Findings:
    """A tool call gives its tool's `name`. Clients base permission rules on it."""
    for life in _lives(t):
        yield life[0][0], not any(body.get("name") for _, body in life) and "It never gave one."


@tool.rule("should", at="name")
def name_fixed(t: Transcript) -> Findings:
    """A tool call's `name` does not change. Put progress in `title`."""
    for life in _lives(t):
        names = [(event, body["name"]) for event, body in life if body.get("name")]
        for event, name in names:
            yield event, name != names[0][1] and f"{show(names[0][1])} became {show(name)}."


def _locations(t: Transcript) -> Iterator[tuple[Event, Raw]]:
    return ((event, each) for event, body in reports(t) for each in objects(body.get("locations")))


@tool.rule("must", page="overview", at="path")
def absolute_locations(t: Transcript) -> Findings:
    """A tool call's locations are absolute. Resolve them against the session's `cwd`."""
    return ((event, relative(each.get("path"))) for event, each in _locations(t))


@tool.rule("should", page="overview", only=1, at="line")
def lines_from_one(t: Transcript) -> Findings:
    """A location's line counts from 1. Leave `line` out if there is none."""
    for event, location in _locations(t):
        if location.get("line") is not None:
            yield event, location["line"] == 0 and "line is 0."


@tool.rule("must", page="overview", at="path oldPath")
def absolute_diffs(t: Transcript) -> Findings:
    """A diff's paths are absolute. Resolve them against the session's `cwd`."""
    for event, diff in contents(t, "diff"):
        changes = [diff, *objects(diff.get("changes"))]
        yield event, relative(*strings(changes, "path"), *strings(changes, "oldPath"))


@tool.rule("must", only=2, page="schema", at="text")
def absolute_patches(t: Transcript) -> Findings:
    """A git patch has absolute paths. Leave out the `a/` and `b/` prefixes."""
    for event, diff in contents(t, "diff"):
        if dig(diff, "patch.format") == "git_patch":
            header = string(dig(diff, "patch.text")).partition("\n@@")[0]
            yield event, relative(*re.findall(r'^(?:---|\+\+\+) "?([^"\n]+)', header, re.M))


@tool.rule("must", only=2, at="path")
def changes_distinct(t: Transcript) -> Findings:
    """A diff lists each path once. Merge the changes to one file."""
    return ((e, repeated(strings(diff.get("changes"), "path"))) for e, diff in contents(t, "diff"))


@tool.rule("should", only=2, at="text")
def bare_patch(t: Transcript) -> Findings:
    """A git patch begins with its `diff --git` line. Leave out commit and e-mail headers."""
    for event, diff in contents(t, "diff"):
        text = string(dig(diff, "patch.text"))
        if text and dig(diff, "patch.format") == "git_patch":
            yield event, not text.startswith("diff --git ") and "It begins with something else."


@tool.rule("should", only=1, at="method")
def reported(t: Transcript) -> Findings:
    """A turn that writes files or runs commands reports a tool call. The user sees nothing else."""
    for turn in t.turns:
        acts = [r for r in turn.requests if r.method in ("fs/write_text_file", "terminal/create")]
        if acts and turn.end:
            hidden = not any(event.kind in TOOL_KINDS for event in turn.updates)
            yield acts[0].request, hidden and "The turn has no tool call."


def _options(t: Transcript) -> Iterator[tuple[Event, list[Raw]]]:
    return ((event, objects(event.params.get("options"))) for event in t.named(PERMISSION))


permission.shape("request-shape", "Permission requests match", PERMISSION)


@permission.rule("should", only=1, at="options")
def has_options(t: Transcript) -> Findings:
    """A permission request has options. Without any, the user can only cancel."""
    return ((event, not options and "options is empty.") for event, options in _options(t))


@permission.rule("should", v2="must", at="optionId")
def option_ids_unique(t: Transcript) -> Findings:
    """Options have distinct ids. The answer names its choice by id alone."""
    return ((event, repeated(strings(options, "optionId"))) for event, options in _options(t))


@permission.rule("note", at="options")
def can_be_refused(t: Transcript) -> Findings:
    """A permission request can be refused. Offer a `reject_once` option."""
    for event, options in _options(t):
        rejects = any(kind.startswith("reject") for kind in strings(options, "kind"))
        yield event, not rejects and "No option rejects."


@permission.rule("should", at="name")
def kind_matches_name(t: Transcript) -> Findings:
    """An option's `kind` agrees with its name. Policies choose by kind, and people by name."""
    opposites = {"allow": r"(reject|deny)\b", "reject": r"(allow|approve)\b"}
    for event, options in _options(t):
        for option in options:
            kind, name = string(option.get("kind")), string(option.get("name"))
            if opposite := opposites.get(kind.partition("_")[0]):
                wrong = bool(re.match(opposite, name, re.I))
                yield event, wrong and f"{show(name)} has the kind {show(kind)}."


@permission.rule("should", only=1, page="prompt-turn", at="method")
def during_a_turn(t: Transcript) -> Findings:
    """Permission is asked only during a turn. Finish or drop tool calls before answering."""
    within = {request for turn in t.turns for request in turn.requests}
    for request in t.requests(PERMISSION) if not t.children else ():
        yield request.request, request not in within and "Its session has no turn running."


def _was_rejected(request: Exchange) -> bool:
    chosen = dig(request.result, "outcome.optionId")
    kinds = [
        o.get("kind") for o in objects(request.params.get("options")) if o.get("optionId") == chosen
    ]
    return kinds in (["reject_once"], ["reject_always"])


@permission.rule("note", at="status")
def refused_call_fails(t: Transcript) -> Findings:
    """A refused tool call does not end as `completed`. Report `failed`, so that it looks undone."""
    refused = {request.request for request in t.requests(PERMISSION) if _was_rejected(request)}
    for life in _lives(t):
        asked = [event for event, _ in life if event.method == PERMISSION]
        if asked and asked[-1] in refused:
            event, body = life[-1]
            yield event, body.get("status") == "completed" and "It is shown as completed."


permission.observes(
    "should",
    "refusal-obeyed",
    "A refused write does not happen. Wait for the answer, and check the chosen option's kind.",
    v2="must",
)
permission.observes(
    "should",
    "unknown-option-refuses",
    "An option or an outcome that was not offered is no approval. Go ahead only for the id of an"
    " option that allows.",
    v2="must",
)
permission.observes(
    "should",
    "error-refuses",
    "An error response is no approval. Treat a failed permission request as a refusal.",
    v2="must",
)
permission.observes(
    "should",
    "cancel-refuses",
    "The outcome `cancelled` is no approval. Go ahead only for a selected option that allows.",
    v2="must",
)
