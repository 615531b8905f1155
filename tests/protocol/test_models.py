import pickle
import subprocess
import sys
import typing

import attrs
import pytest
from jsonschema import Draft202012Validator, ValidationError

from acp_client import models
from acp_client.protocol import wire
from acp_client.protocol.unstable import models as unstable_models
from fixtures import official_schema

LAZINESS = """
import sys
from acp_client import models
from acp_client.protocol import convert

def built():
    parts = tuple(f"acp_client.{p}" for p in ("models.", "protocol.unstable", "protocol.wire"))
    print(*sorted(name.rpartition(".")[2] for name in sys.modules if name.startswith(parts)))

built()
text = {"type": "text", "text": "hi"}
convert.decode_update({"sessionUpdate": "agent_message_chunk", "content": text})
built()
"""


def test_a_text_chunk_builds_only_its_own_module():
    output = subprocess.check_output([sys.executable, "-c", LAZINESS], text=True)
    assert output.splitlines() == ["_layout", "_layout _text"]


@pytest.mark.parametrize("space", [models, unstable_models])
def test_every_name_loads_and_its_annotations_resolve(space):
    assert set(space.__all__) <= set(dir(space))
    for name in space.__all__:
        value = getattr(space, name)
        if isinstance(value, type) and attrs.has(value):
            assert typing.get_type_hints(value).keys() >= attrs.fields_dict(value).keys()


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'ToolCal'"):
        _ = models.ToolCal


def test_unions_work_with_isinstance_and_tags_are_class_variables():
    assert isinstance(models.IdleStateUpdate(), models.SessionUpdate)
    assert not isinstance(models.TextContent(text=""), models.SessionUpdate)
    assert models.IdleStateUpdate.session_update == "state_update"
    assert (models.IdleStateUpdate.state, models.AuthMethodAgent.type) == ("idle", "agent")


def test_unset_is_falsy_and_survives_pickling():
    assert not models.UNSET
    assert pickle.loads(pickle.dumps(models.SessionInfoUpdate())).title is models.UNSET


def test_credentials_stay_out_of_a_repr():
    header = models.HttpHeader(name="Authorization", value="hunter2")
    variable = models.EnvVariable(name="KEY", value="hunter2")
    provider = unstable_models.SetProviderRequest(
        provider_id="p", api_type="openai", base_url="u", headers={"key": "hunter2"}
    )
    assert "hunter2" not in repr([header, variable, provider])


def test_a_method_leads_to_its_definitions_and_its_side():
    assert wire.definition(1, "session/update", "params") == "SessionNotification"
    assert wire.definition(2, "session/update", "params") == "UpdateSessionNotification"
    assert wire.definition(1, "session/update", "result") is None
    assert wire.definition(1, "session/fork", "result") is None
    assert wire.definition(1, "session/fork", "result", True) == "ForkSessionResponse"
    assert (wire.side(1, "fs/read_text_file"), wire.side(2, "fs/read_text_file")) == (
        "client",
        None,
    )
    assert wire.side(1, "mcp/message", True) == "client"
    assert wire.side(1, "mcp/message", True, notification=True) == "agent"
    with pytest.raises(ValueError, match="use 1 or 2"):
        wire.schema(3)


@pytest.mark.parametrize("version", [1, 2])
def test_the_root_schema_can_be_used_as_it_is(version):
    root = Draft202012Validator(wire.schema(version, unstable=True))
    assert root.is_valid({"jsonrpc": "2.0", "id": 1, "result": {}})
    assert not root.is_valid({"id": 1})


@pytest.mark.parametrize(
    "message",
    [
        {"id": 1, "result": 42},
        {"id": 1, "result": {"stopReason": "bored"}},
        {"id": 1, "error": {"code": "1", "message": ""}},
        {"id": 1},
        {"method": "session/update", "params": {"sessionId": "s", "update": {}}},
        {"id": 1, "method": "session/cancel", "params": {"sessionId": "s"}},
        {"method": "session/nap", "params": {}},
    ],
)
def test_validation_judges_a_message_by_its_own_definition(message):
    good = {"jsonrpc": "2.0", "id": 1, "result": {"stopReason": "end_turn"}}
    official_schema.validate(1, good, "session/prompt")
    with pytest.raises(ValidationError):
        official_schema.validate(1, {"jsonrpc": "2.0", **message}, "session/prompt")
