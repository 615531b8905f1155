"""An agent process that says what a file holds, and exits. It imports only what is built in."""

import os
import select
import sys

LATEST_REQUEST = b'{"jsonrpc":"2.0","id":0,'
_PATIENCE_SECONDS = 0.2


def is_response(line: bytes) -> bool:
    """Say whether a line answers whatever the client asked last."""
    return line.startswith(LATEST_REQUEST) and b'"method"' not in line


def _next_request() -> bytes:
    while select.select([0], [], [], _PATIENCE_SECONDS)[0] and (heard := os.read(0, 2**20)):
        for line in reversed(heard.splitlines()):
            head, _, rest = line.partition(b',"method":')
            if rest and b'"id":' in head:
                return head.partition(b'"id":')[2]
    return b"0"


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        for line in file:
            said = line.replace(b"0,", _next_request() + b",", 1) if is_response(line) else line
            sys.stdout.buffer.write(said)
            sys.stdout.flush()
