import pytest

from acp_client import models
from acp_client.testing import Reply, ScriptedAgent
from fixtures.scripts import client_of


@pytest.mark.parametrize(
    ("fields", "args"),
    [
        ({"_meta": {"type": "terminal", "args": ["--login"]}}, ["--login"]),
        ({"_meta": {"terminal-auth": {"command": "agent", "args": ["login"]}}}, ["login"]),
        ({"type": "terminal", "args": ["own"], "_meta": {"terminal-auth": {"args": []}}}, ["own"]),
        ({"_meta": {"terminal-auth": True}}, None),
    ],
)
async def test_a_terminal_sign_in_that_is_offered_in_meta_has_its_type(fields, args):
    result = {"protocolVersion": 1, "authMethods": [{"id": "a", "name": "A", **fields}]}
    async with client_of(ScriptedAgent(methods={"initialize": [Reply(result)]})) as client:
        (method,) = client.auth_methods
    assert isinstance(method, models.AuthMethodTerminal if args else models.AuthMethodAgent)
    assert (getattr(method, "args", None), method.meta) == (args, fields["_meta"])
