"""The variables that make opencode ask, and that keep all which its own settings deny.

opencode follows the last rule that matches, and lays `OPENCODE_PERMISSION` over its config files.
A plain "ask" there would undo a user's "deny", so their rules are read and said again after it.
"""

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import orjson

from ..base.limits import MIB

_TOOLS = ("edit", "bash", "webfetch", "websearch")
_FILES = ("opencode.json", "opencode.jsonc")
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
# What its own agents deny. Any rule of the user's, and so ours, would override that.
_BUILT_IN: dict[str, dict[str, Any]] = {
    "plan": {"edit": {"*": "deny", "*.opencode/plans/*.md": "ask"}},
    "explore": {"edit": "deny"},
}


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
    config: dict[str, Any] = {}
    for layer in (*map(_parse, saved), inline):
        config = _merged(config, layer)
    shared = _rules(config, given)
    variables = {"OPENCODE_PERMISSION": orjson.dumps(given | _asking(shared)).decode()}
    own = {name: _rules(agent, {}) for name, agent in _table(config.get("agent")).items()}
    agents = {
        name: {"permission": _asking(_BUILT_IN.get(name, {}), shared, own.get(name, {}))}
        for name in (*_BUILT_IN, *filter(own.get, own))
    }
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


def _parse(text: str) -> dict[str, Any]:
    """Read JSON that may have comments and trailing commas."""
    if not text:
        return {}
    for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[]}])"):
        text = re.sub(f"{_STRING}|{extra}", r"\1", text, flags=re.S)
    try:
        return _table(orjson.loads(text))
    except orjson.JSONDecodeError:  # opencode says what is wrong with it
        return {}


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _merged(under: dict[str, Any], over: dict[str, Any], depth: int = 8) -> dict[str, Any]:
    result = under | over
    for key in over if depth else ():
        if isinstance(under.get(key), dict) and isinstance(over[key], dict):
            result[key] = _merged(under[key], over[key], depth - 1)
    return result


def _rules(config: object, over: dict[str, Any]) -> dict[str, Any]:
    """Return the permissions of a config, or of one agent in it, with its older `tools` table."""
    tools, rules = _table(_table(config).get("tools")), _table(config).get("permission")
    older = {
        "edit" if tool in ("write", "patch") else tool: "allow" if is_on else "deny"
        for tool, is_on in tools.items()
    }
    return _merged(older, _merged({"*": rules} if isinstance(rules, str) else _table(rules), over))


def _asking(*layers: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Say for each tool what `layers` say, with "ask" wherever they do not deny."""
    result = {}
    for tool in _TOOLS:
        patterns = {"*": "ask"}
        for key, rule in (item for layer in layers for item in layer.items()):
            if fnmatchcase(tool, key):
                for pattern, action in (rule if isinstance(rule, dict) else {"*": rule}).items():
                    patterns.pop(pattern, None)
                    patterns[pattern] = "deny" if action == "deny" else "ask"
        # A key that the user has keeps its place in a merge. One that is new comes last, and wins.
        result[f"{tool}*"] = patterns
    return result
