"""Every probe. The first runs alone, and the longest of the others start first."""

from ...errors import ConfigError
from ..harness.settings import CheckOptions
from . import mcp, sessions, settings, tools, turns, unstable, wire
from .base import Probe

__all__ = ["LOGOUT", "PROBES", "Probe", "choose"]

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
    Probe("keys", (turns.keys,), only=2),
    Probe("archive", (unstable.archive,)),
    Probe("fork", (unstable.fork,)),
    Probe("options", (unstable.options,)),
    Probe("items", (tools.items,), only=2),
    Probe("content", (turns.content,)),
    Probe("partial", (tools.partial,)),
    Probe("elicitation", (tools.elicitation,)),
    Probe("settings", (settings.settings,)),
    Probe("hang-up", (turns.hang_up,), local=True),
    Probe("errors", (wire.errors,)),
    Probe("rpc", (wire.rpc,)),
    Probe("versions", (wire.versions,)),
    Probe("early", (wire.early,), local=True),
    Probe("older", (wire.older,), only=2, local=True),
    Probe("retry", (wire.retry,), only=2, local=True),
    LOGOUT,
)


def choose(options: CheckOptions, is_remote: bool) -> tuple[list[Probe], dict[str, str]]:
    """Return the probes to run, and why any that was asked for by name cannot."""
    names, named = [probe.name for probe in PROBES], options.get("probes")
    for name in [named] if isinstance(named, str) else named or ():
        if isinstance(named, str) or name not in names:
            raise ConfigError(f"probes must be a list of these: {', '.join(names)}. Got {name!r}.")
    wanted = {p: _obstacle(p, options, is_remote) for p in PROBES if p.name in (named or names)}
    unfit = {probe.name: why for probe, why in wanted.items() if why and named}
    if all(wanted.values()):
        raise ConfigError(" ".join(f"The {n} probe cannot run. {why}" for n, why in unfit.items()))
    return [probe for probe, why in wanted.items() if not why], unfit


def _obstacle(probe: Probe, options: CheckOptions, is_remote: bool) -> str:
    if probe.only not in (None, options.get("protocol_version", 1)):
        return f"It needs --protocol-version {probe.only}."
    if probe.local and is_remote:
        return "It has no meaning over a network."
    if probe is LOGOUT and not options.get("allow_logout"):
        return "It signs the agent out, so it needs --allow-logout."
    return ""
