"""How the common agents are started once they are installed, and where they keep their state.

None of these commands downloads anything.
"""

import os
from collections.abc import Mapping, Sequence

COMMANDS: dict[str, tuple[str, ...]] = {
    "claude": ("claude-agent-acp",),
    "codex": ("codex-acp",),
    "copilot": ("copilot", "--acp"),
    "fast-agent": ("fast-agent-acp",),
    "gemini": ("gemini", "--acp"),
    "goose": ("goose", "acp"),
    "kimi": ("kimi", "acp"),
    "opencode": ("opencode", "acp"),
    "qwen": ("qwen", "--acp"),
}

_CONFIG = ("XDG_CONFIG_HOME", ".config")
_DATA = ("XDG_DATA_HOME", ".local/share")
_LOGS = ("XDG_STATE_HOME", ".local/state")
_CACHE = ("XDG_CACHE_HOME", ".cache")

# Each is a variable that may name a folder, that folder's usual place in the home, and the rest.
_STATE: dict[str, tuple[tuple[str, str, str], ...]] = {
    "claude": (("CLAUDE_CONFIG_DIR", ".claude", ""), ("CLAUDE_CONFIG_DIR", "", ".claude.json")),
    "codex": (("CODEX_HOME", ".codex", ""),),
    "copilot": (("COPILOT_HOME", ".copilot", ""),),
    "fast-agent": (("FAST_AGENT_HOME", ".fast-agent", ""),),
    "gemini": (("GEMINI_CLI_HOME", "", ".gemini"),),
    "goose": tuple((*base, "goose") for base in (_CONFIG, _DATA, _LOGS)),
    "kimi": (("KIMI_SHARE_DIR", ".kimi", ""),),
    "opencode": tuple((*base, "opencode") for base in (_CONFIG, _DATA, _LOGS, _CACHE)),
    "qwen": (("QWEN_HOME", ".qwen", ""),),
}

_PACKAGES = {"opencode-ai": "opencode", "gemini-cli": "gemini", "qwen-code": "qwen"}
_GATEWAYS = frozenset(
    ["devcontainer", "docker", "docker-compose", "kubectl", "nerdctl", "podman", "ssh", "wsl"]
)


def known_name(argv: Sequence[str]) -> str:
    """Return the name of the known agent that `argv` starts, also under npx, or else ""."""
    programs = {command[0]: name for name, command in COMMANDS.items()} | _PACKAGES
    return next((programs[word] for word in map(_program, argv) if word in programs), "")


def state_paths(argv: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Return where the known agent that `argv` names must be able to write."""
    home = environment.get("HOME") or os.path.expanduser("~")
    return [
        os.path.normpath(os.path.join(environment.get(variable) or os.path.join(home, usual), rest))
        for variable, usual, rest in _STATE.get(known_name(argv), ())
    ]


def runs_elsewhere(argv: Sequence[str]) -> bool:
    """Say whether `argv` starts its agent in a container or on another machine."""
    first = argv[1:2] if _program(argv[0]) == "sudo" else argv[:1]
    return any(_program(word) in _GATEWAYS for word in first)


def _program(word: str) -> str:
    """Return "codex-acp" for `/bin/codex-acp`, `codex-acp.cmd` or `@scope/codex-acp@2.1`."""
    return os.path.splitext(os.path.basename(word).partition("@")[0])[0].lower()
