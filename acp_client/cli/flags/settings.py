"""The flags that say how each session is set up, and the `Settings` that they come to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import attrs
import click

from ...api.options import SessionOptions

if TYPE_CHECKING:
    from ...models import McpServer


@attrs.frozen
class Settings:
    model: str | None = None
    mode: str | None = None
    system_prompt: str | None = None
    mcp_servers: tuple[McpServer, ...] = ()

    def over(self, others: Settings) -> Settings:
        """Return these settings, with `others` for whatever they leave open."""
        given = {key: value for key, value in attrs.asdict(self, recurse=False).items() if value}
        return attrs.evolve(others, **given)

    @property
    def options(self) -> SessionOptions:
        """All but the model, which is no option of a session."""
        keys = ("mode", "system_prompt", "mcp_servers")
        return cast(SessionOptions, {key: getattr(self, key) for key in keys if getattr(self, key)})


def settings_flags() -> list[click.Option]:
    return [
        click.Option(["--model"], help="The model, by its id or its name."),
        click.Option(["--mode"], help="The agent's mode, by its id."),
        click.Option(["--system-prompt"], metavar="TEXT", help="Add to the agent's system prompt."),
        click.Option(
            ["--mcp"],
            multiple=True,
            metavar="[NAME=]COMMAND|URL|FILE",
            help='Give the agent an MCP server, or the "mcpServers" of a JSON file. Repeatable.',
        ),
    ]


def read_settings(given: dict[str, Any]) -> Settings:
    """Check the values of `settings_flags`."""
    servers = []
    if given["mcp"]:
        from .mcp import read_servers

        servers = read_servers(given["mcp"])
    return Settings(given["model"], given["mode"], given["system_prompt"], tuple(servers))
