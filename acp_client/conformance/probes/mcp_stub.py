"""An MCP server with no tools. Run as a program, it notes how it was started.

The agent runs it with whatever environment it likes, so it uses the standard library alone.
"""

import json
import os
import sys
from typing import Any

VARIABLE = "ACP_CHECK_SECRET"


def answer(request: Any) -> bytes | None:
    if not isinstance(request, dict) or "id" not in request or "method" not in request:
        return None
    results = {
        "initialize": {
            "protocolVersion": (request.get("params") or {}).get("protocolVersion", "2025-06-18"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "acp-client-check", "version": "1"},
        },
        "tools/list": {"tools": []},
        "ping": {},
    }
    response = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] in results:
        response["result"] = results[request["method"]]
    else:
        response["error"] = {"code": -32601, "message": "Method not found"}
    return json.dumps(response).encode()


def main() -> None:
    log, *args = sys.argv[1:]
    for line in sys.stdin.buffer:
        if not os.path.exists(log):
            with open(f"{log}.{os.getpid()}", "w", encoding="utf-8") as draft:
                json.dump({"args": args, "secret": os.environ.get(VARIABLE)}, draft)
            os.replace(draft.name, log)
        if line.strip() and (response := answer(json.loads(line))):
            sys.stdout.buffer.write(response + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
