import pickle
import sys
from pathlib import Path

import psutil
import pytest

from acp_client import AcpError, AuthRequired, NotSupported, open_client, sign_in_here
from acp_client.testing import ScriptedAgent, SendNotification
from fixtures.processes import write_program
from fixtures.scripts import client_of

# It signs in by writing a file, which only a process started afterwards notices.
TERMINAL_AGENT = """
import json, os, sys
token, variable = sys.argv[1:3]
if sys.argv[3:] == ["--login"]:
    open(token, "w").write(os.environ[variable])
    sys.exit()
signed_in = os.path.exists(token)
method = {"type": "terminal", "id": "tty", "name": "T", "args": ["--login"], "env": {variable: "1"}}
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        answer = {"result": {"protocolVersion": 1, "authMethods": [method]}}
    elif signed_in:
        answer = {"result": {"sessionId": "s"}}
    else:
        answer = {"error": {"code": -32000, "message": "Sign in"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.mark.parametrize("version", [1, 2])
async def test_signing_in_and_out(version):
    async with client_of(ScriptedAgent(auth=True), protocol_version=version) as client:
        with pytest.raises(AuthRequired) as caught:
            await client.new_session()
        (method,) = pickle.loads(pickle.dumps(caught.value)).methods
        assert method.id in str(caught.value)
        with pytest.raises(NotSupported, match=method.id):
            await client.authenticate("other")
        await client.authenticate(method.id)
        assert (await client.auth_status()).state == "authenticated"
        session = await client.new_session()
        await client.logout()
        with pytest.raises(AuthRequired):
            await session.prompt("go")


async def test_an_announced_status_is_kept_and_an_unknown_state_reads_as_unknown():
    seen = []
    agent = ScriptedAgent([SendNotification("auth/status_update", {"state": "novel"})])
    async with client_of(agent, handlers={"auth/status_update": seen.append}) as client:
        await (await client.new_session()).prompt("go")
        assert (client.last_auth_status.state, seen) == ("unknown", [{"state": "novel"}])


async def test_a_terminal_sign_in_restarts_the_agent(tmp_path):
    (tmp_path / "agent.py").write_text(TERMINAL_AGENT)
    write_program(tmp_path / "my-agent", [sys.executable, str(tmp_path / "agent.py")])
    argv, env = ["my-agent", tmp_path / "token", "LOGIN"], {"PATH": str(tmp_path)}
    async with open_client(argv, env=env, sign_in=sign_in_here) as client:
        first = psutil.Process(client.pid)
        with pytest.raises(AuthRequired):
            await client.new_session()
        await client.authenticate("tty")
        assert (await client.new_session()).id == "s"
        second = psutil.Process(client.pid)
    assert not first.is_running()
    assert not second.is_running()


@pytest.mark.parametrize(
    ("variable", "handler", "complaint"),
    [
        ("LOGIN", None, "sign_in="),
        ("LOGIN", lambda command: 1, "status 1"),
        ("LD_PRELOAD", sign_in_here, "LD_PRELOAD"),
    ],
)
async def test_a_terminal_sign_in_that_cannot_go_ahead(tmp_path, variable, handler, complaint):
    argv = [sys.executable, "-c", TERMINAL_AGENT, tmp_path / "token", variable]
    async with open_client(argv, sign_in=handler) as client:
        with pytest.raises(AcpError, match=complaint):
            await client.authenticate("tty")
        assert not client.closed
    assert not (tmp_path / "token").exists()


@pytest.mark.parametrize(
    ("meta", "is_whole", "program"),
    [
        ({"type": "terminal", "args": ["login"]}, False, None),
        ({"terminal-auth": {"command": Path(sys.executable).name, "args": ["login"]}}, True, None),
        ({"terminal-auth": {"command": "other", "args": ["login"]}}, True, "other"),
    ],
)
async def test_a_terminal_method_may_be_given_in_meta(tmp_path, meta, is_whole, program):
    method = {"id": "tty", "name": "T", "_meta": meta}
    source = TERMINAL_AGENT.replace("for line in", f"method = {method!r}\nfor line in")
    argv, seen = [sys.executable, "-c", source, str(tmp_path / "token"), "X"], []
    async with open_client(argv, sign_in=lambda command: seen.append(command.argv) or 0) as client:
        await client.authenticate("tty")
    assert seen == [[program or argv[0], "login"] if is_whole else [*argv, "login"]]
