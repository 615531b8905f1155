"""What the command makes of real agents' turns."""

import shlex
import sys

SERVER = """
import json, sys
tool = {"name": "spell", "description": "Spell a word.", "inputSchema": {
    "type": "object", "properties": {"word": {"type": "string"}}}}
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "words", "version": "1"}},
    "tools/list": {"tools": [tool]},
    "tools/call": {"content": [{"type": "text", "text": "k-i-w-i"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def test_a_named_session_goes_on_without_the_permissions_that_it_had(real, model):
    flags = ["--name", "n", "--permissions", "allow", "--progress"]
    first = real.command("prompt", "Quince [[mock:run expr 40 + 2]]", *flags)
    assert (first.returncode, "    42" in first.stderr) == (0, True)
    seen = len(model.seen())
    second = real.command("prompt", "[[mock:write a.txt]]", "--name", "n")
    assert (second.returncode, "Refused: " in second.stderr) == (3, True)
    assert "Quince" in model.seen()[seen:] and "a.txt" not in real.files()


def test_an_empty_turn_is_no_success(real):
    done = real.command("prompt", "[[mock:empty]]")
    assert (done.returncode, "nothing to show" in done.stderr) == (1, True)


def test_an_mcp_server_is_called(real, model, tmp_path):
    (server := tmp_path / "server.py").write_text(SERVER)
    flags = [
        "--mcp",
        f"words={shlex.join([sys.executable, str(server)])}",
        "--permissions",
        "allow",
    ]
    assert real.command("prompt", "[[mock:call spell]]", *flags).returncode == 0
    assert "k-i-w-i" in model.seen()
