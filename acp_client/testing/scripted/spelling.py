"""How a scripted agent words the same thing in v1 and in v2. No I/O."""

from __future__ import annotations

from ...base.version import __version__
from ...protocol.features import ALWAYS, PATHS, Feature
from ...protocol.raw import Raw
from ...state.tool_reports import FileDiff
from ..script.script import Script
from .store import SavedSession

AUTH_METHOD = "scripted"

_FEATURES: tuple[Feature, ...] = (
    *("load", "resume", "list", "close", "delete", "title", "additional_directories"),
    *("system_prompt", "system_prompt_override", "image", "audio", "embedded_context"),
    *("mcp_stdio", "mcp_http", "mcp_sse", "auth_status", "logout"),
)
_IF_SCRIPTED: dict[str, Feature] = {
    "_session/steering": "steer",
    "session/archive": "archive",
    "session/fork": "fork",
    "session/options": "options",
}
"""Features that it does not have by itself, by the method whose steps supply them."""
_FLAGS_IN_V1 = ("load", "image", "audio", "embedded_context", "mcp_http", "mcp_sse")
_CATEGORIES = ("mode", "model", "thought_level")


def initialize_result(script: Script, version: int) -> Raw:
    info = {"name": script.name, "version": __version__}
    result: Raw = {"protocolVersion": version}
    if version == 1:
        method = {"id": AUTH_METHOD}
        result |= {"agentInfo": info, "agentCapabilities": {}}
    else:
        method = {"type": "agent", "methodId": AUTH_METHOD}
        result |= {"info": info, "capabilities": {"session": {}}}
    result["authMethods"] = [{**method, "name": "Scripted sign-in"}] if script.auth else []
    absent = {*script.without, *([] if script.auth else ["logout"])}
    if "system_prompt" in absent:
        absent.add("system_prompt_override")
    if version == 2:
        absent.add("mcp_sse")
    scripted = [feature for method, feature in _IF_SCRIPTED.items() if method in script.methods]
    for feature in (*_FEATURES, *scripted):
        path = PATHS[feature][version - 1]
        if feature not in absent and path != ALWAYS:
            *parents, last = path.split(".")
            holder = result
            for key in parents:
                holder = holder.setdefault(key, {})
            is_flag = feature == "steer" or (version == 1 and feature in _FLAGS_IN_V1)
            holder.setdefault(last, True if is_flag else {})
    return result


def config_options(
    script: Script, session: SavedSession, version: int, booleans: bool
) -> list[Raw]:
    options = []
    for key, values in script.config.items():
        option: Raw = {"id" if version == 1 else "configId": key, "name": key.capitalize()}
        if key in _CATEGORIES:
            option["category"] = key
        if not isinstance(values, bool):
            choices = [{"value": value, "name": value.capitalize()} for value in values]
            current = session.config.get(key, values[0])
            options.append(option | {"type": "select", "currentValue": current, "options": choices})
        elif booleans:
            current = session.config.get(key, values)
            options.append(option | {"type": "boolean", "currentValue": current})
    return options


def modes(script: Script, session: SavedSession) -> Raw:
    """Return the v1 twin of the option called `mode`, as a part of a setup result."""
    values = script.config.get("mode", False)
    if isinstance(values, bool):
        return {}
    offered = [{"id": value, "name": value.capitalize()} for value in values]
    current = session.config.get("mode", values[0])
    return {"modes": {"currentModeId": current, "availableModes": offered}}


def update(v1: Raw, version: int, plan_ids: bool) -> Raw:
    kind = v1["sessionUpdate"]
    if kind == "plan" and plan_ids:
        plan = {"type": "items", "planId": "plan", "entries": v1["entries"]}
        return {"sessionUpdate": "plan_update", "plan": plan}
    if version == 2 and kind in ("tool_call", "tool_call_update"):
        content = {"content": [_tool_content(c) for c in v1["content"]]} if "content" in v1 else {}
        return {**v1, "sessionUpdate": "tool_call_update", **content}
    return v1


def permission_params(call: Raw, version: int) -> Raw:
    if version == 1:
        return {"toolCall": call}
    return {"title": call["title"], "subject": {"type": "tool_call", "toolCall": call}}


def _tool_content(v1: Raw) -> Raw:
    if v1["type"] != "diff":
        return v1
    path, old = v1["path"], v1.get("oldText")
    change = FileDiff(path, "added" if old is None else "modified", None, old, v1["newText"])
    return {
        "type": "diff",
        "changes": [{"operation": "add" if old is None else "modify", "path": path}],
        "patch": {"format": "git_patch", "text": f"diff --git {path} {path}\n{change.diff()}"},
    }
