"""A view that is rebuilt from events alone equals the state, however late it reads them."""

import base64
import random
import typing

import attrs
import pytest

from acp_client import Limits, SessionState, models
from acp_client.protocol.dialect import Dialect
from acp_client.protocol.intake import fold_setup, fold_unstable
from acp_client.protocol.v2 import DialectV2
from acp_client.state import events
from acp_client.state.view import StateView
from acp_client.testing import CallTool, Say, ScriptedAgent
from fixtures.scripts import client_of, text, update

SMALL = Limits(history_entries=12, history_bytes=900, terminal_output_bytes=30)
BOOKKEEPING = {"size", "pack_at", "parts", "announced", "_own_content"}
# Every public attribute that is not named here has to be reported as a setting.
NOT_SETTINGS = {"entries", "messages", "tool_calls", "terminals", "dropped", "questions"}
NOT_SETTINGS |= {"history", "mode_state", "reported_activity", "background_tool_calls"}
PROPERTIES = [name for name, it in vars(SessionState).items() if isinstance(it, property)]
SETTINGS = sorted(
    name
    for name in [*PROPERTIES, *vars(SessionState(SMALL))]
    if not name.startswith("_") and name not in NOT_SETTINGS
)


def picture(entries, settings, questions):
    def plain(entry):
        names = [field.name for field in attrs.fields(type(entry)) if field.name not in BOOKKEEPING]
        values = [getattr(entry, name) for name in names]
        return [list(v) if isinstance(v, tuple) else v for v in values], getattr(entry, "text", "")

    return [repr(it) for it in (*map(plain, entries), *map(settings.get, SETTINGS), *questions)]


def picture_of_state(state):
    return picture(
        state.entries, {name: getattr(state, name) for name in SETTINGS}, state.questions
    )


def picture_of_view(view):
    return picture(view.entries.values(), view.settings, view.questions.values())


def some_update(chance):
    def one(*values):
        return chance.choice(values)

    def some(**fields):
        return {key: value for key, value in fields.items() if chance.random() < 0.5}

    key, words = one(*"abc"), one("", "é", "word ", "x" * 300)
    block = one(text(words), text(words), {"type": "resource_link", "name": key, "uri": key})
    item = one(
        {"type": "content", "content": block},
        {"type": "diff", "path": f"/{key}", "newText": words},
        {"type": "terminal", "terminalId": one(*"abc")},
    )
    call = some(
        status=one("pending", "in_progress", "completed", "failed", None),
        kind=one("edit", "read"),
        content=one([], [item], [item] * 3, None),
        locations=one([], [{"path": f"/{one(*'xyz')}"}]),
        rawInput=one({"path": one(*"xyz")}, None),
        _meta={"terminal_output": {"data": words}},
    )
    data = base64.b64encode(("é" * chance.randrange(25)).encode()).decode()
    values = [{"value": value, "name": value, "description": words} for value in "abc"]
    option = {"type": "select", "name": "", "currentValue": key, "options": values}
    plan = [{"content": words, "priority": "low", "status": "pending"}]
    anchor = {"type": "tool_call", "toolCallId": key, "position": "after"}
    work = [{"type": "tool_call", "toolCallId": key}]
    tag, fields = one(
        *[
            (f"{role}_chunk", {"content": block, **some(messageId=key)})
            for role in ("agent_message", "agent_message", "agent_thought", "user_message")
        ],
        (one("agent_message", "user_message"), {"messageId": key, **some(content=[block, block])}),
        ("tool_call", {"toolCallId": key, "title": words, **call}),
        ("tool_call_update", {"toolCallId": key, **call}),
        ("tool_call_content_chunk", {"toolCallId": key, "content": item}),
        ("terminal_output_chunk", {"terminalId": key, "data": one(data, "?x")}),
        (
            "terminal_update",
            {"terminalId": key, **some(output={"data": data}, exitStatus={"exitCode": 1})},
        ),
        (
            "compaction_update",
            {"compactionId": key, "status": "completed", **some(summary=[block])},
        ),
        ("compaction_summary_chunk", {"compactionId": key, "content": block}),
        ("plan", {"entries": plan}),
        ("plan_update", {"plan": {"type": "items", "planId": key, "entries": plan}}),
        ("plan_removed", {"planId": key}),
        ("available_commands_update", {"availableCommands": [{"name": key, "description": ""}]}),
        ("current_mode_update", {"currentModeId": key}),
        ("config_option_update", {"configOptions": [{**option, "id": one("mode", "model")}]}),
        ("session_info_update", some(title=one(key, None), updatedAt=key)),
        (
            "usage_update",
            {"used": len(words), "size": 9, **some(cost=one({"amount": 1, "currency": key}, None))},
        ),
        ("notice", {"severity": "info", "title": key}),
        ("state_update", {"state": one("idle", "running"), **some(background=one([], work))}),
        ("subagent_update", {"sessionId": key, **some(title=key, description=words)}),
        ("prompt_suggestions_update", {"suggestions": [{"prompt": [block]}]}),
        ("cursor_update", {"cursorId": key, **some(anchor=anchor, capabilities={"fork": {}})}),
    )
    return {"sessionUpdate": tag, **fields}


def change(state, dialect, decoders, chance):
    """Do one of the things that the agent, the user or the client can do to a state."""
    if chance.random() < 0.75:
        raw = some_update(chance)
        item = decoders[raw["sessionUpdate"]](raw)
        state.folder(type(item))(item, chance.choice([5, 50, 1000]))
        if isinstance(item, models.Unknown):
            fold_unstable(state, item.raw)
        elif isinstance(item, models.SubagentUpdate):
            state.describe_subagent(item)
        return
    key, record = chance.choice("abc"), state.history.record
    modes = {"currentModeId": key, "availableModes": [{"id": key, "name": key, "description": key}]}
    legacy = {"currentModelId": key, "availableModels": [{"modelId": key}]}
    outcome = chance.choice(["allowed", "refused", "cancelled"])
    chance.choice(
        [
            lambda: state.end_turn(key) if record else state.begin_turn(key, [], 20),
            lambda: state.end_turn(None) if record else state.begin_turn("/x", [], 2000),
            lambda: state.history.close_tool_calls(
                record.tool_calls if record else [], "cancelled"
            ),
            lambda: state.ask_permission(
                models.ToolCallUpdate(tool_call_id=chance.choice([key, ""]))
            ),
            lambda: state.ask("form", key),
            lambda: [state.close_question(question, outcome) for question in state.questions],
            lambda: state.history.refuse("Write", "edit", key),
            lambda: state.set_title(key),
            lambda: (
                state.close("Crashed", crashed=True, interrupted=True),
                state.end_turn(None),
                state.reopen(SessionState(SMALL)),
            ),
            lambda: state.set_legacy_model(key),
            lambda: state.set_config_value(chance.choice(["mode", "model"]), key, []),
            lambda: state.set_activity(None),
            lambda: fold_setup(state, {"modes": modes, "models": legacy}, dialect),
        ]
    )()


@pytest.mark.parametrize("dialect", [Dialect({}), DialectV2({})], ids=["v1", "v2"])
def test_a_view_made_of_events_always_equals_the_state(dialect, seeds=12):
    kinds = set()
    for seed in range(seeds):
        chance = random.Random(seed)
        state = SessionState(SMALL if seed % 3 else attrs.evolve(SMALL, history_bytes=10**6))
        decoders, told, moments = dialect.update_decoders(state), [], []
        for _ in range(chance.choice([0, 40])):
            change(state, dialect, decoders, chance)
        state.subscribe(lambda event, size, told=told: told.append(event))
        for step in range(150):
            change(state, dialect, decoders, chance)
            if step == 149:
                state.close("Closed", crashed=seed % 2 == 0)
                state.end_turn(None)
            moments.append((len(told), picture_of_state(state)))
        # Only now are the events read, so one that the state had changed since would show.
        view, read = StateView(), 0
        for count, expected in moments:
            for event in told[read:count]:
                view.apply(event)
            read = count
            assert picture_of_view(view) == expected, f"seed {seed}, event {count}"
        assert view.closed and told[-1] == events.SessionEnded("Closed")
        kinds.update(map(type, told))
    assert kinds == set(typing.get_args(events.Event))


def test_a_streamed_message_costs_one_small_event_for_each_chunk():
    state, told = SessionState(Limits()), []
    state.subscribe(lambda event, size: told.append(event))
    fold = state.folder(models.AgentMessageChunk)
    for _ in range(1000):
        fold(models.AgentMessageChunk(content=models.TextContent(text="ab")), 100)
    assert told[2:] == [events.TextAdded(0, "ab")] * 1000


def test_a_listener_may_leave_as_it_is_told():
    state, told = SessionState(Limits()), []

    def leaving(event, size):
        state.unsubscribe(leaving)

    state.subscribe(leaving)
    state.subscribe(lambda event, size: told.append(event))
    state.set_title("a")
    state.set_title("a")
    assert told[1:] == [events.SettingChanged("title", "a")]


async def test_a_client_s_own_doings_are_told_too():
    agent = ScriptedAgent([CallTool("Edit", ask=True), Say("No")])
    told, view = [], StateView()
    async with client_of(agent) as client:
        session = await client.new_session()
        session.state.subscribe(lambda event, size: (told.append(event), view.apply(event)))
        await session.set_title("Named")
        await session.prompt("go")
        assert picture_of_view(view) == picture_of_state(session.state)
    outline = [type(e).__name__ for e in told if type(e).__name__[:4] in ("Turn", "Ques", "Sess")]
    assert outline == ["TurnBegan", "QuestionOpened", "QuestionClosed", "TurnEnded", "SessionEnded"]


async def test_cursors_and_suggestions_are_kept():
    anchor = {"type": "agent_message", "messageId": "m", "position": "after"}
    steps = [
        update("cursor_update", cursorId="c", anchor=anchor),
        update("cursor_update", cursorId="c", capabilities={"fork": {}, "rewind": None}),
        update("cursor_update", cursorId="c"),
        update("cursor_update", cursorId="no anchor"),
        update("prompt_suggestions_update", suggestions=[{"prompt": [text("Next")]}, 5]),
        update("prompt_suggestions_update"),
        Say("a"),
    ]
    async with client_of(ScriptedAgent(steps)) as client:
        session = await client.new_session()
        await session.prompt("go")
    (cursor,) = session.state.cursors.values()
    assert attrs.astuple(cursor) == ("c", "agent_message", "m", "after", {"fork"})
    assert session.state.suggestions == [[models.TextContent(text="Next")]]
