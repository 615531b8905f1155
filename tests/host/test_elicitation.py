import datetime

import pytest
import trio

from acp_client.testing import Elicit, ScriptedAgent, SendNotification
from fixtures.scripts import after_turn, ask, client_of

METHOD = "elicitation/create"
FIELDS = {
    "name": {"type": "string", "minLength": 2, "default": "Ada"},
    "colour": {"type": "string", "oneOf": [{"const": "red", "title": "Red"}]},
    "day": {"type": "string", "format": "date"},
    "at": {"type": "string", "format": "date-time"},
    "age": {"type": "integer", "minimum": 0},
    "ok": {"type": "boolean"},
    "tags": {"type": "array", "maxItems": 1, "items": {"type": "string", "enum": ["a", "b"]}},
}
FORM = ask(
    METHOD,
    mode="form",
    message="Who?",
    requestedSchema={"type": "object", "properties": FIELDS, "required": ["name"]},
)


def visit(url):
    return ask(METHOD, mode="url", message="Go", url=url, elicitationId="e")


@pytest.mark.parametrize("version", [1, 2])
async def test_a_form_is_answered_however_long_the_person_takes(version, autojump_clock):
    async def fill_in(form):
        await trio.sleep(100)
        return {**form.defaults, "tags": ["a"], "ok": form.agent_name == "scripted-agent"}

    options = {"elicit_form": fill_in, "timeout_ms": 10_000, "protocol_version": version}
    agent, _, _ = await after_turn([FORM], **options)
    content = {"name": "Ada", "tags": ["a"], "ok": True}
    assert agent.answers(METHOD) == [{"action": "accept", "content": content}]


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": "A"},
        {"name": 1},
        {"colour": "blue"},
        {"day": "tomorrow"},
        {"day": "01/02/2030"},
        {"day": datetime.datetime(2030, 1, 2, 3)},
        {"at": "2030-02-30T10:00:00Z"},
        {"name": datetime.date(2030, 1, 2)},
        {"age": -1},
        {"age": 1.5},
        {"age": True},
        {"ok": "yes"},
        {"tags": ["c"]},
        {"tags": ["a", "b"]},
        {"extra": 1},
    ],
    ids=str,
)
async def test_an_answer_that_breaks_the_schema_is_not_sent(wrong):
    problems = []

    def fill_in(form):
        problems.extend([form.problems({}), form.problems({"name": "Ada", **wrong})])
        return {"name": "Ada", **wrong}

    agent, _, _ = await after_turn([FORM], elicit_form=fill_in)
    assert [list(found) for found in problems] == [["name"], list(wrong)]
    assert agent.answers(METHOD)[0]["code"] == -32603


@pytest.mark.parametrize(
    ("field", "given", "sent"),
    [
        ("day", "2030-01-02", "2030-01-02"),
        ("day", " 20300102 ", "2030-01-02"),
        ("day", "2030-W01-3", "2030-01-02"),
        ("day", datetime.date(2030, 1, 2), "2030-01-02"),
        ("at", "2030-01-02T03:04:05.5Z", "2030-01-02T03:04:05.5Z"),
        ("at", "2030-01-02 03:04+0530", "2030-01-02T03:04:00+05:30"),
        ("at", "20300102t0304z", "2030-01-02T03:04:00+00:00"),
        ("at", datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC), "2030-01-02T00:00:00+00:00"),
        ("at", "2030-01-02 03:04", datetime.datetime(2030, 1, 2, 3, 4).astimezone().isoformat()),
    ],
)
async def test_a_date_is_sent_in_the_format_of_the_schema(field, given, sent):
    agent, _, _ = await after_turn([FORM], elicit_form=lambda _: {"name": "Ada", field: given})
    assert agent.answers(METHOD)[0]["content"] == {"name": "Ada", field: sent}


async def test_a_mode_without_a_handler_is_neither_advertised_nor_served():
    agent, _, _ = await after_turn([visit("https://a.test"), FORM], elicit_form=lambda _: "decline")
    assert agent.params("initialize")[0]["clientCapabilities"]["elicitation"] == {"form": {}}
    refused, declined = agent.answers(METHOD)
    assert (refused["code"], declined) == (-32602, {"action": "decline"})


async def test_a_visit_completes_only_when_the_agent_says_so():
    seen = []
    done = [SendNotification("elicitation/complete", {"elicitationId": key}) for key in "xee"]
    agent = ScriptedAgent(turns=[[visit("https://example.com/a")], done])
    async with client_of(agent, elicit_url=lambda r: seen.append(r) or "accept") as client:
        session = await client.new_session()
        await session.prompt("go")
        assert (seen[0].host, seen[0].warnings) == ("example.com", [])
        assert not seen[0].completion.done()
        await session.prompt("go")
        assert seen[0].completion.result(0) is None


@pytest.mark.parametrize(
    ("url", "warning"),
    [
        ("http://example.com", "not encrypted"),
        ("https://xn--pple-43d.test", "imitate"),
        ("https://bank.test@other.test", "@"),
        ("javascript:alert(1)", None),
        ("https://a.test/\x1b[2J", None),
    ],
)
async def test_a_doubtful_url_is_flagged_or_refused(url, warning):
    seen = []
    agent, _, _ = await after_turn([visit(url)], elicit_url=lambda r: seen.append(r) or "decline")
    if warning is None:
        assert (seen, agent.answers(METHOD)[0]["code"]) == ([], -32602)
    else:
        assert warning in seen[0].warnings[0]
        assert seen[0].completion.cancelled()


async def test_cancelling_the_turn_cancels_the_form():
    async def fill_in(form):
        await session.cancel()
        await trio.sleep_forever()

    agent = ScriptedAgent([Elicit("Who?")])
    async with client_of(agent, elicit_form=fill_in) as client:
        session = await client.new_session()
        assert (await session.prompt("go")).stop_reason == "cancelled"
    assert agent.answers(METHOD) == [{"action": "cancel"}]
