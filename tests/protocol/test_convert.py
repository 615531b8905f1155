import copy
import json
import logging
import pickle
from pathlib import Path

import attrs
import pytest
from hypothesis import given, settings, strategies as st

from acp_client import models
from acp_client.protocol import _read, wire
from acp_client.protocol.convert import (
    UPDATE_DECODERS,
    DecodeError,
    decode,
    decode_as,
    decode_update,
    encode,
)
from acp_client.protocol.unstable import models as unstable_models
from fixtures import official_schema
from fixtures.schema_examples import REWRITTEN_IN_V2, Examples

TRACES = sorted(Path(official_schema.__file__).with_name("traces").glob("*.jsonl"))
TEXT = {"type": "text", "text": "hi"}


def model_for(name, version, unstable=False):
    names = [f"{name}V2", name] if version == 2 else [name]
    spaces = [unstable_models, models] if unstable else [models]
    return next(getattr(s, n) for n in names for s in spaces if n in s.__all__)


def unknowns(value):
    if isinstance(value, models.Unknown):
        return [value.raw]
    if attrs.has(type(value)):
        value = attrs.astuple(value, recurse=False)
    if isinstance(value, dict):
        value = list(value.values())
    return [raw for v in value for raw in unknowns(v)] if isinstance(value, list | tuple) else []


def update(kind, /, **fields):
    return decode_update({"sessionUpdate": kind, **fields})


def payloads_of(trace):
    """The method, part and payload of each message that is not an error."""
    methods = {}
    for line in trace.read_text(encoding="utf-8").splitlines():
        entry = json.loads(line)
        message, outgoing = entry.get("message", {}), entry.get("dir") == "out"
        if "method" in message:
            methods[outgoing, message.get("id")] = message["method"]
            yield outgoing, message["method"], "params", message.get("params") or {}
        elif "result" in message:
            yield outgoing, methods[not outgoing, message["id"]], "result", message["result"] or {}


@pytest.mark.parametrize("trace", TRACES, ids=lambda path: path.stem)
def test_what_real_agents_send_decodes(trace):
    received = [rest for outgoing, *rest in payloads_of(trace) if not outgoing]
    hello = next(raw for method, _, raw in received if method == "initialize")
    version = 2 if "info" in hello else 1
    kinds = wire.schema(version)["$defs"]["SessionUpdate"]
    for method, part, raw in received:
        name = wire.definition(version, method, part)
        if name is None or (version == 2 and '"configId"' in json.dumps(raw)):
            continue
        if version == 2:
            raw = {key: value for key, value in raw.items() if key not in REWRITTEN_IN_V2}
        for unknown in unknowns(decode_as(model_for(name, version), raw)):
            assert json.dumps(unknown["sessionUpdate"]) not in json.dumps(kinds)


@pytest.mark.parametrize("unstable", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_every_message_survives_a_round_trip(version, unstable):
    examples = Examples(version, unstable)
    stable = wire.schema(version)["$defs"]
    for name, body in examples.defs.items():
        if "x-method" not in body or name == "ProxySuccessorResponse":
            continue
        if unstable and stable.get(name) == body and name not in unstable_models.__all__:
            continue
        form = model_for(name, version, unstable)
        for _ in range(45 if body["x-method"] == "session/update" and not unstable else 5):
            raw = examples.of(name)
            model = decode_as(form, copy.deepcopy(raw))
            assert unstable or not unknowns(model)
            assert pickle.loads(pickle.dumps(model)) == model
            encoded = encode(model)
            if version == 2 and encoded.get("mcpServers") == []:
                del encoded["mcpServers"]
            assert encoded == raw, name
        official_schema.validator(version, name, unstable).validate(encode(model))


@pytest.mark.parametrize("version", [1, 2])
def test_unstable_updates_decode_through_their_own_union(version):
    examples = Examples(version, unstable=True)
    seen = set()
    for _ in range(30):
        raw = examples.of("SessionUpdate")
        model = decode_as(unstable_models.SessionUpdate, raw)
        assert encode(model) == raw
        seen.add(type(model))
    assert {unstable_models.CursorUpdate, unstable_models.PromptSuggestionsUpdate} <= seen
    assert models.Unknown not in seen


def test_a_text_chunk_decodes():
    assert update("agent_message_chunk", content=TEXT, messageId="m", extra=1) == (
        models.AgentMessageChunk(content=models.TextContent(text="hi"), message_id="m")
    )


def test_a_tool_call_has_defaults_and_its_update_has_none():
    call = update("tool_call", toolCallId="t", title="Run")
    assert (call.kind, call.status, call.content, call.locations) == ("other", "pending", [], [])
    change = update("tool_call_update", toolCallId="t", status=None)
    assert (change.kind, change.status, change.content) == (None, None, None)


def test_a_diff_is_told_from_its_v2_namesake_by_its_path():
    old = {"type": "diff", "path": "/a", "newText": ""}
    new = {"type": "diff", "changes": [{"operation": "add", "path": "/a"}]}
    assert update("tool_call_update", toolCallId="t", content=[old, new]).content == [
        models.Diff(path="/a", new_text=""),
        models.DiffV2(changes=[models.DiffAddChange(path="/a")]),
    ]


def test_unknown_values_and_content_stay_in_a_tool_call():
    item = {"type": "hologram", "depth": 3}
    call = update("tool_call", toolCallId="t", title="x", kind="teleport", content=[item])
    assert (call.kind, call.content) == ("teleport", [models.Unknown(item)])
    assert encode(call)["content"] == [item]


@pytest.mark.parametrize(
    "raw",
    [
        {"sessionUpdate": "weather", "rain": True},
        {"sessionUpdate": "state_update", "state": "dreaming"},
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": 5}},
        {"sessionUpdate": "agent_message_chunk", "content": {"text": "no tag"}},
        {"sessionUpdate": "usage_update", "used": True, "size": 1},
        {"sessionUpdate": "plan"},
        {"sessionUpdate": ["plan"]},
        {},
        "plan",
        None,
    ],
)
def test_an_unknown_or_malformed_update_keeps_its_payload(raw):
    assert decode_update(raw) == models.Unknown(raw)


def test_unknown_kinds_do_not_grow_the_decoder_table():
    before = set(UPDATE_DECODERS)
    raw = {"sessionUpdate": "weather"}
    assert UPDATE_DECODERS["weather"](raw) == models.Unknown(raw)
    assert set(UPDATE_DECODERS) == before


def test_a_patch_tells_absent_from_null_and_bad_input_erases_nothing():
    patch = update("session_info_update", title=None, updatedAt=5)
    assert (patch.title, patch.updated_at, patch.meta) == (None, models.UNSET, models.UNSET)
    assert encode(patch) == {"sessionUpdate": "session_info_update", "title": None}


def test_a_bad_optional_field_is_salvaged_and_logged_without_its_value(caplog):
    with caplog.at_level(logging.INFO, "acp_client"):
        call = update("tool_call", toolCallId="t", title="x", status=["secret"])
    assert call.status == "pending"
    assert caplog.messages == [
        "ignored a malformed field: update.status: expected a string, got an array"
    ]


def test_bad_items_are_skipped_and_logged(caplog):
    good = {"content": "a", "priority": "low", "status": "pending"}
    with caplog.at_level(logging.INFO, "acp_client"):
        plan = update("plan", entries=[5, good, {}])
    assert [entry.content for entry in plan.entries] == ["a"]
    assert "2 malformed item(s)" in caplog.text
    assert update("plan", entries="none").entries == []


def test_null_is_an_empty_list_but_a_bad_argument_is_never_dropped():
    request = {"sessionId": "s", "command": "rm"}
    assert decode(models.CreateTerminalRequest, request | {"args": None}).args == []
    with pytest.raises(DecodeError, match=r"args\[1\]: expected a string, got an integer"):
        decode(models.CreateTerminalRequest, request | {"args": ["-i", 5]})


def test_a_broken_terminal_method_is_not_taken_for_an_agent_method():
    method = {"id": "a", "name": "A"}
    assert decode_as(models.AuthMethod, method) == models.AuthMethodAgent(id="a", name="A")
    assert isinstance(decode_as(models.AuthMethod, method | {"type": "new"}), models.Unknown)
    with pytest.raises(DecodeError, match="args"):
        decode_as(models.AuthMethod, method | {"type": "terminal", "args": 5})


@pytest.mark.parametrize(
    ("form", "raw", "message"),
    [
        (models.NewSessionResponse, {}, "NewSessionResponse.sessionId: is missing"),
        (models.NewSessionResponse, None, "NewSessionResponse: expected an object, got null"),
        (models.Cost, {"amount": "1"}, "Cost.amount: expected a number, got a string"),
        (models.Error, {"code": True}, "Error.code: expected an integer, got a boolean"),
        (models.Error, {"code": 1.5}, "Error.code: expected an integer, got a number"),
        (models.Usage, {"totalTokens": -1}, "Usage.totalTokens: expected an integer of 0 or more"),
        (list[models.ContentBlock], [{"type": "text"}], "value[0].text: is missing"),
        (list[models.Cost] | None, [5], "value[0]: expected an object, got an integer"),
        (models.ToolKind, 5, "value: expected a string, got an integer"),
        (str, 5, "value: expected a string, got an integer"),
    ],
)
def test_an_error_names_the_place_and_the_cause(form, raw, message):
    for _ in range(2):
        with pytest.raises(DecodeError) as caught:
            decode_as(form, raw)
        assert str(pickle.loads(pickle.dumps(caught.value))).startswith(message)


def test_an_integral_float_is_an_integer():
    used = update("usage_update", used=3.0, size=9).used
    assert (used, type(used)) == (3, int)


def test_encoding_omits_what_is_empty_unless_it_is_required():
    server = models.McpServerStdio(name="n", command="/c")
    assert encode(models.NewSessionRequest(cwd="/", mcp_servers=[server])) == {
        "cwd": "/",
        "mcpServers": [{"name": "n", "command": "/c", "args": [], "env": []}],
    }


def test_encoding_leaves_the_callers_own_json_alone():
    block = {"type": "text", "text": "hi", "sessionUpdate": 1}
    request = models.PromptRequest(session_id="s", prompt=[block], meta={"a": None})
    assert encode(request) == {"sessionId": "s", "prompt": [block], "_meta": {"a": None}}


def test_what_is_not_a_model_is_refused():
    with pytest.raises(TypeError, match="not a model"):
        decode(complex, 1)
    with pytest.raises(TypeError, match="takes a model"):
        encode({})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["sessionUpdate", "type", "text", "x"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def assert_decodes_as_the_reference_does(raw):
    try:
        expected = _read.read("SessionUpdate", raw, "update")
    except DecodeError:
        expected = models.Unknown(raw)
    # The reprs differ where equality does not: True, 1 and 1.0.
    assert repr(decode_update(raw)) == repr(expected)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(JSON)
def test_no_json_value_makes_decode_update_raise(raw):
    assert_decodes_as_the_reference_does(raw)


@pytest.mark.parametrize("version", [1, 2])
def test_the_fast_path_agrees_with_the_reference_whichever_value_is_damaged(version):
    examples = Examples(version)
    for _ in range(25):
        raw = examples.of("SessionUpdate")
        assert encode(UPDATE_DECODERS[raw["sessionUpdate"]](raw)) == raw
        for parent, key in list(places(raw)):
            original = parent[key]
            for damage in (None, True, -1, 2.0, "text", [], {}):
                parent[key] = damage
                assert_decodes_as_the_reference_does(raw)
            if isinstance(parent, dict):
                del parent[key]
                assert_decodes_as_the_reference_does(raw)
            parent[key] = original
