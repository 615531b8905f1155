"""`acp-client info`: what an agent says that it can do, and each timer with its source."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

import click

from ... import models
from ...base.timeouts import Setting, Timeouts
from ...protocol.features import PATHS
from ..base.ending import complete
from ..base.output import json_line, write
from ..base.table import print_table
from ..flags import opening
from ..flags.subcommand import AgentCommand
from ..flags.target import agent_flags, read_target

if TYPE_CHECKING:
    from ...api.client import Client


@click.command("info", cls=AgentCommand, shared=agent_flags(without=["sign_in"]))
@click.option("--json", "as_json", is_flag=True, help="Write one line of JSON.")
def command(as_json: bool, **given: Any) -> None:
    """Start an agent, and show its capabilities and the timers in force."""
    target = read_target(given)

    async def main() -> dict[str, Any]:
        async with opening.signed_in(target) as client:
            return _facts(client)

    facts = complete(main)
    if as_json:
        write(sys.stdout, json_line(facts))
    else:
        _show(facts)


def _facts(client: Client) -> dict[str, Any]:
    info = client.agent_info
    return {
        "name": info and info.name,
        "version": info and info.version,
        "protocol_version": client.protocol_version,
        "capabilities": {feature: client.supports(feature) for feature in PATHS},
        "sign_in": {m.id: m.name for m in client.auth_methods if not isinstance(m, models.Unknown)},
        "timers": _timers(client.timeouts),
    }


def _timers(timeouts: Timeouts) -> dict[str, dict[str, object]]:
    def entry(option: str, setting: Setting) -> dict[str, object]:
        source = setting.source if setting.option == option else f"from {setting}"
        return {"value": "off" if setting.ms == math.inf else setting.ms, "source": source}

    settings = {
        "timeout_ms": timeouts.silence,
        "startup_timeout_ms": timeouts.startup,
        "tool_timeout_ms": timeouts.tool,
        "deadline_ms": timeouts.deadline,
    }
    return {option: entry(option, setting) for option, setting in settings.items()} | {
        "activity": {"value": timeouts.activity, "source": timeouts.activity_source}
    }


def _show(facts: dict[str, Any]) -> None:
    capabilities = facts["capabilities"]
    methods = [f"{key} ({name})" for key, name in facts["sign_in"].items()]
    print_table(
        [
            ("agent", f"{facts['name'] or 'unnamed'} {facts['version'] or ''}"),
            ("protocol", str(facts["protocol_version"])),
            ("supports", ", ".join(key for key in capabilities if capabilities[key]) or "-"),
            ("lacks", ", ".join(key for key in capabilities if not capabilities[key]) or "-"),
            *(("sign-in", method) for method in methods or ["-"]),
            *((key, f"{t['value']} ({t['source']})") for key, t in facts["timers"].items()),
        ]
    )
