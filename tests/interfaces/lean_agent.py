"""An agent that starts in milliseconds and keeps nothing, for tests that need many processes.

It echoes each prompt, and notes it in the file named by its argument. "stall" gets one chunk and
ends only when cancelled. With MUTE in its environment it answers nothing.
"""

import json
import os
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(text):
    for path in sys.argv[1:]:
        with open(path, "a") as file:
            file.write(f"{text}\n")


if "SIGN_IN" in os.environ:
    sys.exit()
SIGN_IN = {"type": "terminal", "id": "here", "name": "Here", "env": {"SIGN_IN": "1"}}
stalled = {}
for line in sys.stdin:
    message = json.loads(line)
    method, params, id = message.get("method"), message.get("params"), message.get("id")
    if "MUTE" in os.environ:
        note(os.getpid())
    elif method == "initialize":
        send(id=id, result={"protocolVersion": 1, "authMethods": [SIGN_IN]})
    elif method == "session/new":
        send(id=id, result={"sessionId": f"{os.getpid()}-{id}"})
    elif method == "session/prompt":
        session, (block,) = params["sessionId"], params["prompt"]
        note(block["text"])
        update = {"sessionUpdate": "agent_message_chunk", "content": block}
        send(method="session/update", params={"sessionId": session, "update": update})
        if block["text"] == "stall":
            stalled[session] = id
        else:
            send(id=id, result={"stopReason": "end_turn"})
    elif method == "session/cancel" and params["sessionId"] in stalled:
        send(id=stalled.pop(params["sessionId"]), result={"stopReason": "cancelled"})
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "Method not found"})
