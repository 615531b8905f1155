"""Where the agents that `acp-client install` has fetched are kept, and how each is run.

An agent's folder holds its files and a manifest that names them. The manifest is replaced in one
step, and last, so an agent is installed whole or not at all.
"""

from __future__ import annotations

import re
from pathlib import Path

import orjson

from ..base.paths import user_folder
from ..errors import ConfigError
from .entry import AgentEntry, read_entry

MANIFEST = "agent.json"
NAME = re.compile(r"[a-z][a-z0-9-]*")


def home() -> Path:
    return user_folder("data") / "agents"


def installed_names() -> list[str]:
    return sorted(manifest.parent.name for manifest in home().glob(f"*/{MANIFEST}"))


def installed_entry(name: str) -> AgentEntry | None:
    if not NAME.fullmatch(name):
        return None
    folder = home() / name
    try:
        return read_entry(name, orjson.loads((folder / MANIFEST).read_bytes()), folder)
    except OSError:
        return None
    except ValueError:
        raise ConfigError(f"{folder} is damaged. Run `acp-client install {name}` again.") from None
