"""The agent that every client is timed against: it plays back bytes that were encoded beforehand.

It parses no JSON while it is timed, and imports little, so that its own cost dilutes no ratio.
A round starts once every session has been prompted. It is a list of steps, each a place, some
bytes to write there and, if they end in a request, what the answer must contain. The place is the
client if it is empty, else `tools` or a file. `$ID` stands for the terminal that was created last,
or the session's MCP server.
"""

import io
import marshal
import os
import sys


def request_id(line: bytes) -> bytes:
    return line.partition(b'"id":')[2].partition(b",")[0].rstrip(b"}\n")


def response(id: bytes, result: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (id, result)


def start_tool_server(request: bytes) -> tuple[int, io.BufferedIOBase]:
    import json
    import subprocess

    [server] = json.loads(request)["params"]["mcpServers"]
    argv, pipe = [server["command"], *server["args"]], subprocess.PIPE
    env = {variable["name"]: variable["value"] for variable in server["env"]}
    process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, env=env)
    assert process.stdin and isinstance(process.stdout, io.BufferedIOBase)
    sink = os.dup(process.stdin.fileno())
    os.write(sink, b'{"jsonrpc":"2.0","id":0,"method":"ping"}\n')
    process.stdout.readline()
    return sink, process.stdout


def main(path: str) -> None:
    with open(path, "rb") as file:
        sessions, initialized, prompted, rounds = marshal.loads(file.read())
    lines, write = sys.stdin.buffer, os.write
    opened = played = 0
    waiting = []
    named = b""
    places = {"": (1, lines)}
    for line in lines:
        if b'"session/prompt"' in line or b'"session/load"' in line:
            waiting.append(response(request_id(line), prompted))
            if len(waiting) < sessions:
                continue
            steps, last = rounds[played % len(rounds)]
            for place, data, expected in steps:
                if place not in places:
                    with open(place, "w") as edited:
                        edited.write(os.urandom(40).hex())
                    continue
                sink, answers = places[place]
                write(sink, data.replace(b"$ID", named) if named else data)
                if not expected:
                    continue
                if expected not in (answer := answers.readline()):
                    sys.exit(f"Expected {expected!r} in the answer, but got {answer[:500]!r}.")
                if expected == b"terminalId":
                    named = answer.partition(expected)[2].split(b'"')[2]
            os.writev(1, (last, b"".join(waiting)))
            played += 1
            waiting.clear()
        elif b'"session/new"' in line:
            if b'"serverId"' in line:
                named = line.partition(b"serverId")[2].split(b'"')[2]
            elif b'"command"' in line:
                places["tools"] = start_tool_server(line)
            write(1, response(request_id(line), b'{"sessionId":"session-%05d"}' % opened))
            opened += 1
        elif b'"session/resume"' in line:
            write(1, response(request_id(line), b"{}"))
        elif b'"initialize"' in line:
            write(1, response(request_id(line), initialized))


if __name__ == "__main__":
    main(sys.argv[1])
