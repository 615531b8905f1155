"""The variables that make opencode ask, and that keep all which its own settings deny.

opencode follows the last rule that matches, and lays `OPENCODE_PERMISSION` over its config files.
A plain "ask" there would undo a user's "deny", so their rules are read and said again after it.

It passes on no question from a subagent, which would wait for ever. So subagents only read, and
those that we cannot hold to that, or whose job is to edit, are not offered to the model.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

import orjson

from ..base.limits import MIB
from ..protocol.raw import Raw, obj

_TOOLS = ("edit", "bash", "webfetch", "websearch")
_FILES = ("opencode.json", "opencode.jsonc")
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
# What its plan mode denies. Any rule of the user's, and so ours, would override that.
_PLAN = {"edit": {"*": "deny", "*.opencode/plans/*.md": "ask"}}


def saved_settings(environment: Mapping[str, str], cwd: str) -> list[str]:
    """Return the text of each config file that opencode would read, the weakest first."""
    texts = []
    for path in _config_paths(environment, cwd):
        if os.path.isfile(path):
            try:
                with open(path, encoding="utf-8-sig", errors="replace") as file:
                    texts.append(file.read(MIB))
            except OSError:  # nor can opencode read it
                pass
    return texts


def asking_variables(environment: Mapping[str, str], saved: list[str]) -> dict[str, str]:
    """Return what to add to `environment`, given the texts of the config files. No I/O."""
    inline_text = environment.get("OPENCODE_CONFIG_CONTENT", "")
    inline, given = _parse(inline_text), _parse(environment.get("OPENCODE_PERMISSION", ""))
    config: Raw = {}
    for layer in (*map(_parse, saved), inline):
        config = _merged(config, layer)
    shared = _rules(config, given)
    own = obj(config.get("agent"))
    subagents = ["explore", *(name for name in own if obj(own[name]).get("mode") == "subagent")]
    variables = {"OPENCODE_PERMISSION": orjson.dumps(given | _asking(subagents, shared)).decode()}
    agents: Raw = {}
    for name in dict.fromkeys(("plan", "general", "explore", *own)):
        rules = _rules(own.get(name), {})
        if name in ("general", *subagents):
            agents[name] = {"permission": {f"{tool}*": "deny" for tool in (*_TOOLS, "task")}}
        elif name == "plan":
            agents[name] = {"permission": _asking(subagents, _PLAN, shared, rules)}
        elif rules:
            agents[name] = {"permission": _asking(subagents, shared, rules)}
    if inline or not inline_text.strip():  # what we cannot parse, we must not replace
        content = _merged(inline, {"agent": agents})
        variables["OPENCODE_CONFIG_CONTENT"] = orjson.dumps(content).decode()
    return variables


def _config_paths(environment: Mapping[str, str], cwd: str) -> Iterator[str]:
    join = os.path.join
    home = environment.get("HOME") or os.path.expanduser("~")
    shared = join(environment.get("XDG_CONFIG_HOME") or join(home, ".config"), "opencode")
    yield from (join(shared, name) for name in ("config.json", *_FILES))
    yield join(cwd, environment.get("OPENCODE_CONFIG", ""))
    project = [os.path.abspath(cwd)]
    while not os.path.exists(join(project[-1], ".git")):
        if (parent := os.path.dirname(project[-1])) == project[-1]:
            break
        project.append(parent)
    folders = [*reversed(project), *(join(folder, ".opencode") for folder in (*project, home))]
    folders += filter(None, [environment.get("OPENCODE_CONFIG_DIR"), "/etc/opencode"])
    yield from (join(folder, name) for folder in folders for name in _FILES)


def _parse(text: str) -> Raw:
    """Read JSON that may have comments and trailing commas."""
    if not text:
        return {}
    for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[]}])"):
        text = re.sub(f"{_STRING}|{extra}", r"\1", text, flags=re.S)
    try:
        return obj(orjson.loads(text))
    except orjson.JSONDecodeError:  # opencode says what is wrong with it
        return {}


def _merged(under: Raw, over: Raw, depth: int = 8) -> Raw:
    result = under | over
    for key in over if depth else ():
        if isinstance(under.get(key), dict) and isinstance(over[key], dict):
            result[key] = _merged(under[key], over[key], depth - 1)
    return result


def _rules(config: object, over: Raw) -> Raw:
    """Return the permissions of a config, or of one agent in it, with its older `tools` table."""
    tools, rules = obj(obj(config).get("tools")), obj(config).get("permission")
    older = {
        "edit" if tool in ("write", "patch") else tool: "allow" if is_on else "deny"
        for tool, is_on in tools.items()
    }
    return _merged(older, _merged({"*": rules} if isinstance(rules, str) else obj(rules), over))


def _asking(subagents: list[str], *layers: Raw) -> dict[str, dict[str, str]]:
    """Say what `layers` say, with "ask" wherever they do not deny, and leave only `subagents`."""
    # A key that the user has keeps its place in a merge. One that is new comes last, and wins.
    result = {
        f"{tool}*": {
            pattern: "deny" if action == "deny" else "ask"
            for pattern, action in _patterns(tool, layers).items()
        }
        for tool in _TOOLS
    }
    starts = _patterns("task", layers).items()
    result["task*"] = {"*": "deny"} | {
        name: action for name in subagents for key, action in starts if fnmatchcase(name, key)
    }
    return result


def _patterns(tool: str, layers: Iterable[Raw]) -> Raw:
    """Return the action for each pattern that `layers` have for a tool, the strongest last."""
    patterns = {"*": "allow"}
    for key, rule in (item for layer in layers for item in layer.items()):
        if fnmatchcase(tool, key):
            for pattern, action in (rule if isinstance(rule, dict) else {"*": rule}).items():
                patterns.pop(pattern, None)
                patterns[pattern] = action
    return patterns
