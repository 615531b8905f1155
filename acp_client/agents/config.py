"""The config file, and what an agent's name means.

The file names commands to run, so it is never looked for in the working directory. Each entry is
read by itself: a bad one is an error only for whoever asks for it.
"""

from __future__ import annotations

import logging
import os
import re
import shutil
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from ..base.paths import is_url, user_folder
from ..base.text import as_text, did_you_mean, excerpt, printable, shown_words
from ..errors import ConfigError
from .builtin import COMMANDS
from .entry import AgentEntry, read_entry, read_ms, read_path, unknown_key
from .installed import installed_entry, installed_names
from .source import parse_toml, read_file

if TYPE_CHECKING:
    from ..host.judge import Rule
    from ..host.permissions import Policy
    from .registry import Registry

__all__ = ["VARIABLE", "AgentEntry", "Config", "default_path", "load_config"]

logger = logging.getLogger("acp_client")

VARIABLE = "ACP_CLIENT_CONFIG"

_KEYS = ("timeout_ms", "registry", "agents", "rules")
_WARNED_PROBLEMS = 20


@attrs.frozen
class Config:
    path: Path
    timeout_ms: float | None = None
    registry: str | None = attrs.field(default=None, repr=False)
    """A file or URL that is read only for a name that nothing on this machine answers to."""
    entries: dict[str, AgentEntry] = attrs.Factory(dict)
    """As written, in the file's order."""
    broken: dict[str, str] = attrs.Factory(dict)
    """What is wrong with each of the other entries."""
    rules: tuple[Rule, ...] = ()
    """For every agent, after its entry's own."""

    def policy(self, name: str | None, given: Policy | None) -> Policy | None:
        """Return `given` under the file's rules for that agent."""
        entry = self.entries.get(name or "")
        if not (rules := (entry.rules if entry else ()) + self.rules):
            return given
        from ..host.rules import under

        return under(rules, given)

    @cached_property
    def listed(self) -> Registry:
        """The registry's agents, read once. There are none unless a registry was named."""
        from .registry import Registry, load_registry

        return Registry() if self.registry is None else load_registry(self.registry)

    def entry(self, name: str) -> AgentEntry:
        """Return the agent of that name, with a command or a URL."""
        if name in self.broken:
            raise ConfigError(printable(f"[agents.{name}] in {self.path}: {self.broken[name]}"))
        entry = self.entries.get(name) or AgentEntry(name)
        if entry.command or entry.url:
            return entry
        if own := installed_entry(name):
            return attrs.evolve(entry, command=own.command, env={**own.env, **entry.env})
        command = COMMANDS.get(name)
        if self.registry and not (command and shutil.which(command[0])):
            if listed := self.listed.entries.get(name):
                return attrs.evolve(entry, command=listed.command, env={**listed.env, **entry.env})
            if name in self.listed.unusable and not command:
                raise ConfigError(f"The registry's {name}: {self.listed.unusable[name]}")
        if command is None:
            raise ConfigError(printable(self._unknown(name)))
        return attrs.evolve(entry, command=command)

    def _unknown(self, name: str) -> str:
        names = [*self.entries, *COMMANDS, *installed_names(), *self.listed.entries]
        known = list(dict.fromkeys(names))
        if name in self.entries:
            return f"[agents.{name}] in {self.path} has no command or url, nor has the registry."
        # Only the first word is repeated, since a command line may hold a key.
        first, *rest = name.split() or [""]
        [shown] = shown_words([first])
        text = f"There is no agent named {excerpt(shown, 80) + ' ...' * bool(rest)!r}."
        if not rest and re.match(r"[^/\\]*(://|:[0-9]+(/|$))", first):
            text += " A URL begins with ws://, wss://, http:// or https://."
        elif rest or os.path.dirname(first) or shutil.which(first):
            text += (
                ' To run a command, pass an argv list such as ["opencode", "acp"], or put the '
                "command after -- on the command line."
            )
        elif hint := did_you_mean(first, known):
            text += f" {hint}"
        return f"{text}\nThe names are: {excerpt(', '.join(known), 1000)}. Add more in {self.path}."


def default_path() -> Path:
    return user_folder("config") / "config.toml"


def load_config(
    path: str | os.PathLike[str] | Config | None = None, *, registry: str | None = None
) -> Config:
    """Read the named file, or else the one in `ACP_CLIENT_CONFIG`, or else the user's own.

    `registry` takes the place of the file's.
    """
    if isinstance(path, Config):
        return path
    named = path if path is not None else os.environ.get(VARIABLE) or None
    file = default_path() if named is None else Path(os.path.expanduser(named)).absolute()
    # A relative HOME would lead into the working directory.
    if named is None and not (file.is_absolute() and os.path.lexists(file)):
        return Config(file, registry=registry)
    text = read_file(file)
    document = parse_toml(text, file)
    try:
        config = _read_config(document, text, file, registry)
    except ValueError as error:
        raise ConfigError(printable(f"{file}: {error}")) from None
    if "rule" in document:  # to go on without them would let through what they deny
        raise ConfigError(printable(f"{file}: {unknown_key('rule', _KEYS)}"))
    problems = [unknown_key(key, _KEYS) for key in document if key not in _KEYS]
    problems += [f"[agents.{name}]: {cause}" for name, cause in config.broken.items()]
    if problems:
        lines = "\n  ".join(map(printable, problems[:_WARNED_PROBLEMS]))
        logger.warning("Ignored in %s (%d in all):\n  %s", file, len(problems), lines)
    return config


def _read_config(
    document: dict[str, Any], text: str, file: Path, named_registry: str | None
) -> Config:
    timeout_ms, registry, tables, rules = (document.get(key) for key in _KEYS)
    if timeout_ms is not None:
        timeout_ms = read_ms("timeout_ms", timeout_ms)
    if registry is not None and not is_url(as_text(registry)):
        registry = read_path("registry", registry, file.parent)
    if not isinstance(tables, dict | None):
        raise ValueError("Each agent must be a table of its own, headed [agents.NAME].")
    registry = named_registry or registry
    config = Config(file, timeout_ms, registry, rules=_read_rules(rules, text, "rules"))
    for name, table in (tables or {}).items():
        try:
            entry = read_entry(name, table, file.parent)
            rules = _read_rules(table.get("rules"), text, "agents", name, "rules")
            entry = attrs.evolve(entry, rules=rules)
            if not (
                entry.command or entry.url or name in COMMANDS or registry or installed_entry(name)
            ):
                raise ValueError("It needs a command or a url, since no built-in has its name.")
            config.entries[name] = entry
        except ValueError as error:
            config.broken[name] = str(error)
    return config


def _read_rules(tables: object, text: str, *keys: str) -> tuple[Rule, ...]:
    if tables is None:
        return ()
    from .rules_file import read_rules

    return read_rules(tables, text, keys)
