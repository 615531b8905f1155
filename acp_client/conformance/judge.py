"""Applies every rule to every transcript. No I/O, and time linear in the traffic."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from ..errors import AUTH_REQUIRED
from ..recording import Record
from .reports.evidence import Excerpter
from .reports.report import Report
from .reports.results import Evidence, Failure, Measures, ProbeResult, RuleResult, Verdict
from .rules import LEVELS, RULES, Level, Rule
from .rules.turns import longest_gap
from .traffic.raw import obj, show, string, strings
from .traffic.schemas import require_jsonschema
from .traffic.transcript import Medium, Transcript

_SHOWN_FAILURES = 3


def transcripts_of(records: Iterable[Record]) -> list[Transcript]:
    """Split a recording where its client started the agent again."""
    found = [Transcript("recording", "recording")]
    for record in records:
        sent = obj(record.message) if record.direction == "out" else {}
        if sent.get("method") == "initialize" and (first := found[-1].sent[:1]):
            # Asking again on the same connection takes a new id.
            is_new = sent.get("id") == first[0].request.message["id"]
            found += [Transcript(f"connection {len(found) + 1}", "recording")] * is_new
        found[-1].add(record.t, record.direction == "in", record.raw)
    return found


def find_failures(records: Iterable[Record], side: str = "both") -> list[Failure]:
    """Return every failure in a recording's lines, in their order."""
    require_jsonschema()
    found, start = [], 0
    for t in transcripts_of(records):
        clean = functools.cache(Excerpter(t).clean)
        for rule in RULES if side != "client" else ():
            if t.version in rule.levels and not _exemption(
                rule, t if t.handshake else None, t.medium
            ):
                found += [
                    Failure(
                        index=start + event.index,
                        rule=rule.id,
                        level=rule.levels[t.version],
                        side="agent",
                        message=clean(fault),
                        field="",
                        summary=rule.summary,
                        advice=rule.advice,
                        url="",
                    )
                    for event, fault in rule.check(t)
                    if fault
                ]
        start += len(t.events)
    return sorted(found, key=lambda failure: failure.index)


def obstacles(transcripts: Sequence[Transcript], version: int) -> list[str]:
    """Say what kept the agent from being judged. With any of this, it is not conformant."""
    greeted = [t for t in transcripts if t.handshake]
    calls = [call for t in transcripts for call in t.calls("initialize")]
    if not calls and transcripts[0].medium == "recording":
        return ["The recording has no initialize request."]
    if not greeted:
        return [f"The agent was never initialized. {calls[0].outcome if calls else ''}".strip()]
    # One probe asks for a version that does not exist, and may be given any.
    usual = [t for t in greeted if t.name != "versions"]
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


def judge(
    transcripts: Sequence[Transcript],
    version: int,
    medium: Medium,
    probes: Sequence[ProbeResult] = (),
    level: Level = "must",
) -> Report:
    excerpter = functools.cache(Excerpter)
    greeted = next((t for t in transcripts if t.handshake and t.version == version), None)
    results = tuple(
        _apply(rule, transcripts, version, level, _exemption(rule, greeted, medium), excerpter)
        for rule in RULES
        if version in rule.levels
    )
    blockers = [
        f"The {p.name} probe was stopped. {p.detail}" for p in probes if p.outcome == "overran"
    ]
    blockers += obstacles(transcripts, version) or no_turn(transcripts)
    if not blockers and probes and all(p.outcome != "finished" for p in probes):
        why = probes[0].detail.partition("\n")[0]
        blockers = [f"No probe got to its end. {why}".strip()]
    known = greeted or next((t for t in transcripts if t.handshake), transcripts[0])
    info = obj(known.greeting.get("info") or known.greeting.get("agentInfo"))
    name = f"{string(info.get('name'))[:100]} {string(info.get('version'))[:40]}"
    clean = excerpter(known).clean
    return Report(
        agent=" ".join(clean(name).split()) or "an unnamed agent",
        protocol_version=version,
        transport=medium,
        level=level,
        rules=results,
        blockers=tuple(map(clean, blockers)),
        probes=tuple(probes),
        measures=_measures(transcripts),
    )


def _exemption(rule: Rule, greeted: Transcript | None, medium: Medium) -> str:
    if rule.media is not None and medium not in rule.media:
        return f"It has no meaning over this transport ({medium})."
    if rule.needs is not None and greeted and not greeted.offers(rule.needs):
        return f"The agent does not advertise {rule.needs}."
    return ""


def _apply(
    rule: Rule,
    transcripts: Sequence[Transcript],
    version: int,
    level: Level,
    exemption: str,
    excerpter: Callable[[Transcript], Excerpter],
) -> RuleResult:
    seen = failures = 0
    passed: list[Evidence] = []
    failed: dict[str, Evidence] = {}
    for t in transcripts if not exemption else ():
        if t.version != version and not rule.id.startswith("initialize."):
            continue
        for event, fault in rule.check(t):
            seen += 1
            if fault:
                failures += 1
                if len(failed) < _SHOWN_FAILURES and fault not in failed:
                    failed[fault] = excerpter(t).evidence(event, fault)
            elif not passed:
                passed.append(excerpter(t).evidence(event, ""))
    verdict: Verdict = "fail" if failures else "pass" if seen else "not_exercised"
    return RuleResult(
        id=rule.id,
        level=rule.levels[version],
        verdict="not_applicable" if exemption else verdict,
        summary=rule.summary,
        advice=rule.advice,
        page=rule.page,
        reason=exemption or ("" if seen else "Nothing in the traffic put it to the test."),
        observations=seen,
        failures=failures,
        evidence=tuple(failed.values() or passed),
        required=LEVELS.index(rule.levels[version]) <= LEVELS.index(level),
    )


def _measures(transcripts: Sequence[Transcript]) -> Measures:
    turns = [turn for t in transcripts for turn in t.turns if turn.end and not turn.queued]
    hellos = [t.handshake for t in transcripts if t.handshake]
    cancels = [x.last.t - x.cancel.t for x in turns if x.cancel and x.stop_reason == "cancelled"]
    return Measures(
        messages=sum(len(t.events) for t in transcripts),
        startup_seconds=hellos[0].last.t - hellos[0].request.t if hellos else None,
        cancel_seconds=max(cancels, default=None),
        silence_seconds=max((longest_gap(turn)[0] for turn in turns), default=None),
    )
