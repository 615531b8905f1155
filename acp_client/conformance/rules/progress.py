"""Plans, usage, notices and compaction."""

from ...protocol.raw import dig, obj, objects, show, string, strings
from ..traffic.transcript import Transcript
from .base import Area, Findings, relative

plan = Area("plan", page="agent-plan")
usage = Area("usage", page="schema")
notice = Area("notice", page="schema")
compaction = Area("compaction", page="schema")

_NAMED_PLANS = ("plan_update", "plan_removed")
_COMPACTION = ("compaction_update", "compaction_summary_chunk")

plan.shape("shape", "`plan` matches", "plan", only=1)
plan.shape("update-shape", "`plan_update` and `plan_removed` match", *_NAMED_PLANS)
plan.gate("gate", "Plans with ids are sent", "plan", lambda t: t.updates(*_NAMED_PLANS), only=1)


# The specification says MUST, but an agent is also free to drop entries from its plan.
@plan.rule("should", at="entries")
def lists_all_entries(t: Transcript) -> Findings:
    """A plan update lists every entry. It replaces the plan, so send the unchanged ones too."""
    for turn in t.turns:
        latest: dict[str, set[str]] = {}
        for event in turn.updates:
            if event.kind in ("plan", "plan_update"):
                body = obj(event.update.get("plan")) or event.update
                name = string(body.get("planId"))
                now = set(strings(objects(body.get("entries")), "content"))
                if before := latest.get(name):
                    only_change = len(now) == 1 and now < before
                    yield event, only_change and f"Only one of {len(before)} entries is left."
                latest[name] = now


@plan.rule("note", at="planId")
def removes_known_plan(t: Transcript) -> Findings:
    """`plan_removed` names a plan that was sent. Use its `planId`."""
    known = set()
    for event in t.updates(*_NAMED_PLANS):
        key = event.session, string(event.update.get("planId", dig(event.update, "plan.planId")))
        if event.kind == "plan_removed":
            yield event, key not in known and f"There is no plan {show(key[1])}."
        known.add(key)


@plan.rule("must", page="schema", at="path")
def absolute_path(t: Transcript) -> Findings:
    """A plan file's path is absolute. Resolve it against the session's `cwd`."""
    for event in t.updates("plan_update"):
        if path := dig(event.update, "plan.path"):
            yield event, relative(path)


@plan.rule("note", only=1, at="sessionUpdate")
def prefers_plan_update(t: Transcript) -> Findings:
    """A client that has `plan` gets `plan_update`. Keep the older `plan` for the others."""
    for event in t.live("plan", "plan_update") if t.client_offers("plan") else ():
        yield event, event.kind == "plan" and "The older kind was sent."


usage.shape("shape", "`usage_update` matches", "usage_update")


@usage.rule("note", at="used")
def within_window(t: Transcript) -> Findings:
    """`used` is no more than `size`. Report the tokens now in context, not a running total."""
    for event in t.updates("usage_update"):
        used, size = event.update.get("used"), event.update.get("size")
        if type(used) is int and type(size) is int:
            yield event, used > size and f"{used} of {size} tokens are used."


@usage.rule("should", at="amount")
def cost_is_cumulative(t: Transcript) -> Findings:
    """A session's cost never falls. Report its total, not that of the last turn."""
    totals: dict[str, tuple[object, float]] = {}
    for event in t.updates("usage_update", "user_message", "user_message_chunk"):
        amount, currency = dig(event.update, "cost.amount"), dig(event.update, "cost.currency")
        if event.replayed:
            totals.pop(event.session, None)
        elif type(amount) in (int, float):
            unit, before = totals.get(event.session, (currency, amount))
            yield event, unit == currency and amount < before and f"{before} became {amount}."
            totals[event.session] = currency, amount


notice.shape("shape", "`notice` matches", "notice")
notice.gate("gate", "Notices are sent", "session.notices", lambda t: t.updates("notice"), only=1)
compaction.shape("shape", "Compaction updates match", *_COMPACTION)
compaction.gate(
    "gate",
    "Compaction is reported",
    "session.compaction",
    lambda t: t.updates(*_COMPACTION),
    only=1,
)


@compaction.rule("should", at="compactionId")
def chunks_while_running(t: Transcript) -> Findings:
    """Summary chunks come while their compaction is in progress. Announce it first, end it last."""
    running: dict[tuple[str, str], bool] = {}
    for event in t.live(*_COMPACTION):
        key = event.session, string(event.update.get("compactionId"))
        if event.kind == "compaction_summary_chunk":
            yield event, not running.get(key) and f"{show(key[1])} is not in progress."
        elif "status" in event.update or key not in running:
            running[key] = event.update.get("status") not in ("completed", "failed", "cancelled")
