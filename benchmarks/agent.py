"""The agent that every client is timed against: it plays back bytes that were encoded beforehand.

It parses no JSON and imports only what is built in, so that its own cost dilutes no ratio.
A round starts once every session has been prompted. It is a list of steps, each some bytes to
write and, if they end in a request, what the answer must contain. `$TERMINAL` stands for the
terminal that was created last.
"""

import marshal
import os
import sys


def request_id(line: bytes) -> bytes:
    return line.partition(b'"id":')[2].partition(b",")[0].rstrip(b"}\n")


def response(id: bytes, result: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (id, result)


def main(path: str) -> None:
    with open(path, "rb") as file:
        sessions, initialized, prompted, rounds = marshal.loads(file.read())
    lines, write = sys.stdin.buffer, os.write
    opened = played = 0
    waiting = []
    terminal = b""
    for line in lines:
        if b'"session/prompt"' in line or b'"session/load"' in line:
            waiting.append(response(request_id(line), prompted))
            if len(waiting) < sessions:
                continue
            steps, last = rounds[played % len(rounds)]
            for data, expected in steps:
                write(1, data.replace(b"$TERMINAL", terminal) if terminal else data)
                if not expected:
                    continue
                if expected not in (answer := lines.readline()):
                    sys.exit(f"Expected {expected!r} in the answer, but got {answer[:500]!r}.")
                if expected == b"terminalId":
                    terminal = answer.partition(expected)[2].split(b'"')[2]
            os.writev(1, (last, b"".join(waiting)))
            played += 1
            waiting.clear()
        elif b'"session/new"' in line:
            write(1, response(request_id(line), b'{"sessionId":"session-%05d"}' % opened))
            opened += 1
        elif b'"initialize"' in line:
            write(1, response(request_id(line), initialized))


if __name__ == "__main__":
    main(sys.argv[1])
