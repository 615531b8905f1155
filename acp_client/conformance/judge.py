"""Applies every rule to every transcript. No I/O, and time linear in the traffic."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from ..protocol.raw import obj, string
from ..recording import Record
from .obstacles import blockers_of
from .reports.evidence import Excerpter, field_of
from .reports.report import Report
from .reports.results import Evidence, Failure, Measures, ProbeResult, RuleResult, Verdict
from .rules import LEVELS, Level, Rule, Side, rules_for
from .rules.turns import longest_gap
from .traffic.fields import dotted
from .traffic.schemas import require_jsonschema
from .traffic.transcript import Medium, Transcript

_SHOWN_FAILURES = 3


def transcripts_of(records: Iterable[Record], name: str = "") -> list[Transcript]:
    """Split a recording where its client started the agent again."""
    found = [Transcript(name or "recording", "recording")]
    for record in records:
        sent = obj(record.message) if record.direction == "out" else {}
        first = found[-1].sent[:1] if sent.get("method") == "initialize" else ()
        # Asking again on the same connection takes a new id.
        if first and sent.get("id") == first[0].request.message["id"]:
            label = f"{name}, connection {len(found) + 1}".removeprefix(", ")
            found.append(Transcript(label, "recording"))
        found[-1].add(record.t, record.direction == "in", record.raw)
    return found


def find_failures(records: Iterable[Record], side: Side = "both") -> list[Failure]:
    """Return every failure in a recording's lines, in their order."""
    require_jsonschema()
    rules, found, start = rules_for(side), [], 0
    for t in transcripts_of(records):
        clean = functools.cache(Excerpter(t).clean)
        for rule in rules:
            if t.version in rule.levels and not _exemption(rule, t):
                found += [
                    Failure(
                        index=start + event.index,
                        rule=rule.id,
                        level=rule.levels[t.version],
                        side=rule.side,
                        message=clean(fault),
                        field=clean(dotted(field_of(rule, event, fault))),
                        summary=rule.summary,
                        advice=rule.advice_on(fault),
                        url=rule.url(t.version),
                    )
                    for event, fault in rule.check(t)
                    if fault
                ]
        start += len(t.events)
    return sorted(found, key=lambda failure: failure.index)


def judge(
    transcripts: Sequence[Transcript],
    version: int,
    medium: Medium,
    probes: Sequence[ProbeResult] = (),
    level: Level = "must",
    side: Side = "agent",
) -> Report:
    excerpter = functools.cache(Excerpter)
    greeted = [t for t in transcripts if t.handshake]
    known = next((t for t in greeted if t.version == version), (greeted or transcripts)[0])
    # A run is of one version, but a folder of recordings may hold both.
    versions = {version, *(t.version for t in greeted if medium == "recording")}
    results = tuple(
        _apply(rule, transcripts, known, versions, level, excerpter)
        for rule in rules_for(side)
        if not versions.isdisjoint(rule.levels)
    )
    clean = excerpter(known).clean
    hello = next((call.params for call in known.calls("initialize")), {})

    def name(info: object, otherwise: str) -> str:
        given = f"{string(obj(info).get('name'))[:100]} {string(obj(info).get('version'))[:40]}"
        return " ".join(clean(given).split()) or otherwise

    return Report(
        agent=name(known.greeting.get("info", known.greeting.get("agentInfo")), "an unnamed agent"),
        client=name(hello.get("info", hello.get("clientInfo")), "an unnamed client"),
        side=side,
        protocol_version=version,
        transport=medium,
        level=level,
        rules=results,
        blockers=tuple(map(clean, blockers_of(transcripts, version, probes, side))),
        probes=tuple(probes),
        measures=_measures(transcripts),
    )


def _exemption(rule: Rule, t: Transcript) -> str:
    if rule.media is not None and t.medium not in rule.media:
        return f"It has no meaning over this transport ({t.medium})."
    if rule.needs is not None and t.handshake and not t.offers(rule.needs):
        return f"The agent does not advertise {rule.needs}."
    return ""


def _apply(
    rule: Rule,
    transcripts: Sequence[Transcript],
    known: Transcript,
    versions: set[int],
    level: Level,
    excerpter: Callable[[Transcript], Excerpter],
) -> RuleResult:
    """`known` speaks for the agent on connections that did not get as far as a greeting."""
    seen = failures = 0
    passed: list[Evidence] = []
    failed: dict[str, Evidence] = {}
    exemptions, failing = [], set()
    judged = versions.intersection(rule.levels)
    for t in transcripts:
        if t.version not in judged and (len(versions) > 1 or not rule.id.startswith("initialize.")):
            continue
        exemptions.append(_exemption(rule, t if t.handshake else known))
        for event, fault in () if exemptions[-1] else rule.check(t):
            seen += 1
            if fault:
                failures += 1
                failing.add(t.version)
                if len(failed) < _SHOWN_FAILURES and fault not in failed:
                    failed[fault] = excerpter(t).evidence(rule, event, fault)
            elif not passed:
                passed.append(excerpter(t).example(event))
    version = min(failing & judged or judged, key=lambda each: LEVELS.index(rule.levels[each]))
    exemption = exemptions[0] if exemptions and all(exemptions) else ""
    verdict: Verdict = "fail" if failures else "pass" if seen else "not_exercised"
    return RuleResult(
        id=rule.id,
        level=rule.levels[version],
        verdict="not_applicable" if exemption else verdict,
        summary=rule.summary,
        advice=next((each.advice for each in failed.values()), rule.advice),
        page=rule.page,
        url=rule.url(version),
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
