"""Where each optional feature is advertised, in the `initialize` result of each version."""

from typing import Literal

from .raw import dig

Feature = Literal[
    "load",
    "resume",
    "list",
    "close",
    "delete",
    "title",
    "additional_directories",
    "system_prompt",
    "system_prompt_override",
    "image",
    "audio",
    "embedded_context",
    "mcp_stdio",
    "mcp_http",
    "mcp_sse",
    "mcp_acp",
    "logout",
    "auth_status",
    "steer",
    "fork",
    "archive",
    "status",
    "options",
    "providers",
    "quota",
]

_SESSION_V1 = "agentCapabilities.sessionCapabilities"
_SESSION_V2 = "capabilities.session"
ALWAYS = "protocolVersion"

PATHS: dict[Feature, tuple[str, str]] = {
    "load": ("agentCapabilities.loadSession", _SESSION_V2),
    "resume": (f"{_SESSION_V1}.resume", _SESSION_V2),
    "list": (f"{_SESSION_V1}.list", _SESSION_V2),
    "close": (f"{_SESSION_V1}.close", _SESSION_V2),
    "delete": (f"{_SESSION_V1}.delete", f"{_SESSION_V2}.delete"),
    "title": (f"{_SESSION_V1}.title", f"{_SESSION_V2}.title"),
    "additional_directories": (
        f"{_SESSION_V1}.additionalDirectories",
        f"{_SESSION_V2}.additionalDirectories",
    ),
    "system_prompt": (f"{_SESSION_V1}.systemPrompt", f"{_SESSION_V2}.systemPrompt"),
    "system_prompt_override": (
        f"{_SESSION_V1}.systemPrompt.mode.override",
        f"{_SESSION_V2}.systemPrompt.mode.override",
    ),
    "image": ("agentCapabilities.promptCapabilities.image", f"{_SESSION_V2}.prompt.image"),
    "audio": ("agentCapabilities.promptCapabilities.audio", f"{_SESSION_V2}.prompt.audio"),
    "embedded_context": (
        "agentCapabilities.promptCapabilities.embeddedContext",
        f"{_SESSION_V2}.prompt.embeddedContext",
    ),
    "mcp_stdio": (ALWAYS, f"{_SESSION_V2}.mcp.stdio"),
    "mcp_http": ("agentCapabilities.mcpCapabilities.http", f"{_SESSION_V2}.mcp.http"),
    "mcp_sse": ("agentCapabilities.mcpCapabilities.sse", f"{_SESSION_V2}.mcp.sse"),
    "mcp_acp": ("agentCapabilities.mcpCapabilities.acp", f"{_SESSION_V2}.mcp.acp"),
    "logout": ("agentCapabilities.auth.logout", "authMethods"),
    "auth_status": ("agentCapabilities.auth.status", "capabilities.auth.status"),
    "steer": ("_meta.steering.supported", "_meta.steering.supported"),
    "fork": (f"{_SESSION_V1}.fork", f"{_SESSION_V2}.fork"),
    "archive": (f"{_SESSION_V1}.archive", f"{_SESSION_V2}.archive"),
    "status": (f"{_SESSION_V1}.status", f"{_SESSION_V2}.status"),
    "options": (f"{_SESSION_V1}.options", f"{_SESSION_V2}.options"),
    "providers": ("agentCapabilities.providers", "capabilities.providers"),
    "quota": ("agentCapabilities.quota", "capabilities.quota"),
}


def is_advertised(result: object, path: str) -> bool:
    found = dig(result, path)
    return isinstance(found, dict) or bool(found)  # an empty object means yes
