"""What can keep traffic from being judged. With any of it, the verdict is not conformant."""

from collections.abc import Sequence

from ..errors import AUTH_REQUIRED
from ..protocol.raw import show, string, strings
from .reports.results import ProbeResult
from .rules import Side
from .traffic.transcript import Transcript


def blockers_of(
    transcripts: Sequence[Transcript], version: int, probes: Sequence[ProbeResult], side: Side
) -> list[str]:
    if side == "client":
        spoke = any(not event.inbound for t in transcripts for event in t.events)
        return [] if spoke else ["The recording has no message from the client."]
    found = [
        f"The {p.name} probe was stopped. {p.detail}" for p in probes if p.outcome == "overran"
    ]
    found += obstacles(transcripts, version) or no_turn(transcripts)
    if not found and probes and all(p.outcome != "finished" for p in probes):
        why = probes[0].detail.partition("\n")[0]
        return [f"No probe got to its end. {why}".strip()]
    return found


def obstacles(transcripts: Sequence[Transcript], version: int) -> list[str]:
    """Say what kept the agent from getting as far as a session."""
    greeted = [t for t in transcripts if t.handshake]
    calls = [call for t in transcripts for call in t.calls("initialize")]
    if not calls and transcripts[0].medium == "recording":
        return ["The recording has no initialize request."]
    if not greeted:
        return [f"The agent was never initialized. {calls[0].outcome if calls else ''}".strip()]
    # Two probes ask for other versions, and may be given any.
    usual = [t for t in greeted if t.name.removesuffix(".jsonl") not in ("versions", "older")]
    said = usual[0].greeting.get("protocolVersion") if usual else version
    if usual and (usual[0].version != version or (type(said) is int and said not in (1, 2))):
        shape = usual[0].version
        advice = f" Check it with --protocol-version {shape}." * (shape != version)
        return [
            f"Version mismatch: asked for v{version}, the agent gave version {show(said)} in a"
            f" v{shape} result.{advice}"
        ]
    setups = [c for t in usual for c in t.calls("session/new") if c.purpose in ("", "session.new")]
    setups = [call for call in setups if call.is_settled]
    if setups and not any(string(call.result.get("sessionId")) for call in setups):
        if setups[0].code != AUTH_REQUIRED:
            return [f"No session could be made. {setups[0].outcome}"]
        methods = usual[0].sign_in_methods()
        names = ", ".join(map(show, strings(methods, "id") + strings(methods, "methodId")))
        other = f", or pass --sign-in with one of {names}" if names else ""
        return [f"The agent wants a sign-in. Sign in with its own command{other}."]
    return []


def no_turn(transcripts: Sequence[Transcript]) -> list[str]:
    turns = [turn for t in transcripts for turn in t.turns]
    turns = [turn for turn in turns if turn.call.purpose in ("", "step", "prompt.text")]
    settled = [turn for turn in turns if turn.is_settled]
    if settled and not any(turn.completed for turn in turns):
        call = settled[0].call
        return [f"No turn was completed. {'' if call.ok else call.outcome}".strip()]
    return []
