import logging
import math

import pytest

from acp_client import open_client
from acp_client.base.timeouts import VARIABLE, Timeouts, parse_ms
from acp_client.testing import ScriptedAgent

NEVER_STARTED = ["no-such-agent"]


@pytest.mark.parametrize("option", ["timeout_ms", "tool_timeout_ms", "deadline_ms"])
@pytest.mark.parametrize(
    ("value", "error"),
    [
        (0, ValueError),
        (-1, ValueError),
        (math.nan, ValueError),
        (True, TypeError),
        ("5", TypeError),
    ],
)
async def test_a_bad_value_is_refused_where_it_is_passed(option, value, error):
    wanted = rf"{option} .*{value!r}.*math\.inf"
    with pytest.raises(error, match=wanted):
        open_client(NEVER_STARTED, **{option: value})
    agent = ScriptedAgent()
    async with open_client(agent.transport()) as client:
        session = await client.new_session()
        for call in (client.new_session, session.prompt, client.request, session.request):
            with pytest.raises(error, match=wanted):
                await call("x", **{option: value})
    assert agent.methods == ["initialize", "session/new"]


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match=r"'timeout'.*timeout_ms"):
        open_client(NEVER_STARTED, timeout=5)


def test_headers_for_a_local_agent_are_refused():
    with pytest.raises(ValueError, match="headers"):
        open_client(NEVER_STARTED, headers={"Authorization": "x"})


@pytest.mark.parametrize(("text", "ms"), [(" 1500 ", 1500), ("0.5", 0.5), ("OFF", math.inf)])
def test_written_values(text, ms):
    assert parse_ms("x", text) == ms


@pytest.mark.parametrize("text", ["30s", "0", "-5", "nan"])
def test_a_malformed_variable_is_logged_and_passed_over(text, monkeypatch, caplog):
    monkeypatch.setenv(VARIABLE, text)
    with caplog.at_level(logging.WARNING):
        assert Timeouts().with_environment().silence.ms == 900_000
    assert VARIABLE in caplog.text


@pytest.mark.parametrize(("ms", "startup"), [(5000, 5000), (900_000, 120_000), (math.inf, 120_000)])
def test_start_up_follows_the_timeout_up_to_two_minutes(ms, startup):
    timeouts = Timeouts().override("set here", timeout_ms=ms, deadline_ms=1).for_startup()
    assert timeouts.silence.ms == timeouts.deadline.ms == startup


def test_each_option_is_inherited_by_itself():
    client = Timeouts().override("client", timeout_ms=1, tool_timeout_ms=50, activity="session")
    call = client.override("session", deadline_ms=9).for_call({"timeout_ms": 20, "activity": None})
    assert [s.source for s in (call.silence, call.tool, call.deadline)] == [
        "set on the call",
        "client",
        "session",
    ]
    assert call.activity == "session"
    assert call.for_call({"timeout_ms": 99}).tool.ms == 99
