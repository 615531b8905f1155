"""The work of the rows that time the command and the conformance rules."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import orjson

from acp_client.recording import FORMAT, VERSION

from .cache import ROOT
from .script import Raw, Script, Work
from .workloads import an_edit, chunk, tokens


def _printed(script: Script, folder: Path, subcommand: str, texts: list[str]) -> Work:
    job = script.save(folder).job
    job |= {"arguments": [subcommand, "--", *job["agent"]], "find": r"\S+"}
    return Work.finding(job, "".join(texts).split())


def prompt(folder: Path, size: int) -> Work:
    script, texts = Script(), list(itertools.islice(tokens(), size))
    for text in texts:
        script.update(chunk(text))
    return _printed(script, folder, "prompt", texts)


def chat(folder: Path, size: int) -> Work:
    script, texts = Script(), list(itertools.islice(tokens(), size))
    for text in texts:
        script.update(chunk(text))
        script.end_round()
    return _printed(script, folder, "chat", texts)


def usage(folder: Path, size: int) -> Work:
    return Work.finding({"arguments": ["--help"], "find": "Commands:"}, ["Commands:"])


def check(folder: Path, size: int) -> Work:
    """Only a conformant agent gives the exit status 0, so there is no output to look for."""
    agent = [sys.executable, str(ROOT / "fixtures" / "reference_agent")]
    return Work.finding({"arguments": ["check", "--", *agent], "find": "(?!)"}, [])


def _traffic() -> Iterator[tuple[str, Raw]]:
    session, words = {"sessionId": "session"}, tokens()
    yield "out", {"id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    yield "in", {"id": 1, "result": {"protocolVersion": 1}}
    yield "out", {"id": 2, "method": "session/new", "params": {"cwd": "/project", "mcpServers": []}}
    yield "in", {"id": 2, "result": session}
    for id in itertools.count(3):
        params = {**session, "prompt": [{"type": "text", "text": "Go on"}]}
        yield "out", {"id": id, "method": "session/prompt", "params": params}
        for update in (*an_edit(id, words), *map(chunk, itertools.islice(words, 40))):
            yield "in", {"method": "session/update", "params": {**session, "update": update}}
        yield "in", {"id": id, "result": {"stopReason": "end_turn"}}


def transcript(folder: Path, size: int) -> Work:
    path = folder / "recording.jsonl"
    with path.open("wb") as file:
        file.write(orjson.dumps({"format": FORMAT, "version": VERSION}) + b"\n")
        for index, (direction, fields) in enumerate(itertools.islice(_traffic(), size)):
            entry = {"t": index / 100, "dir": direction, "message": {"jsonrpc": "2.0", **fields}}
            file.write(orjson.dumps(entry) + b"\n")
    return Work.finding({"recording": str(path)}, [str(size)])
