"""Every probe. The first runs alone, and the longest of the others start first."""

from . import mcp, sessions, tools, turns, wire
from .base import Probe

__all__ = ["LOGOUT", "PROBES", "Probe"]

LOGOUT = Probe("logout", (wire.logout,))
"""It runs last, alone, and only on request."""

PROBES = (
    Probe("handshake", (wire.handshake,)),
    Probe("history", (sessions.history, sessions.restart)),
    Probe("prompts", (turns.prompts,)),
    Probe("tools", (tools.tools,)),
    Probe("refusals", (tools.refusals,)),
    Probe("interrupt", (turns.interrupt,)),
    Probe("subagents", (tools.subagents,)),
    Probe("bare", (tools.bare,)),
    Probe("cancel", (turns.cancel,)),
    Probe("catalogue", (sessions.catalogue,)),
    Probe("mcp", (mcp.mcp,), local=True),
    Probe("framing", (wire.framing,), local=True),
    Probe("queue", (turns.queue,), only=2),
    Probe("items", (tools.items,), only=2),
    Probe("content", (turns.content,)),
    Probe("partial", (tools.partial,)),
    Probe("elicitation", (tools.elicitation,)),
    Probe("settings", (sessions.settings,)),
    Probe("hang-up", (turns.hang_up,), local=True),
    Probe("errors", (wire.errors,)),
    Probe("rpc", (wire.rpc,)),
    Probe("versions", (wire.versions,)),
    Probe("early", (wire.early,), local=True),
    LOGOUT,
)
