"""A blocking loop with no timers, types or state: the least that a round trip can cost here."""

import subprocess
import sys
from typing import Any

import orjson

from .tally import Stopwatch, Tally


def main(job: dict[str, Any]) -> None:
    texts: list[str] = []
    with subprocess.Popen(job["agent"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        assert agent.stdin and agent.stdout
        sink, lines = agent.stdin, agent.stdout

        def send(**message: object) -> None:
            sink.write(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
            sink.flush()

        def call(method: str) -> None:
            send(id=1, method=method)
            while "result" not in (message := orjson.loads(lines.readline())):
                if "id" in message:
                    send(id=message["id"], result=message["params"]["options"][0]["optionId"])
                else:
                    texts.append(message["params"]["update"]["content"]["text"])

        call("initialize")
        call("session/new")
        watch = Stopwatch()
        for _ in range(job["turns"]):
            call("session/prompt")
        watch.stop()
        watch.report([Tally(texts)])


if __name__ == "__main__":
    main(orjson.loads(sys.argv[1]))
