"""The work of the rows that time the command and the conformance rules."""

import itertools
import sys
from pathlib import Path

from fixtures.reference_agent.long_recording import write_long_recording

from .cache import ROOT
from .script import Script, Work, chunk
from .workloads import tokens

_COMMAND = [sys.executable, "-m", "acp_client"]


def _printed(script: Script, folder: Path, subcommand: str, texts: list[str]) -> Work:
    job = script.save(folder).job
    job |= {"argv": [*_COMMAND, subcommand, "--", *job["agent"]], "find": r"\S+"}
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
    return Work.finding({"argv": [*_COMMAND, "--help"], "find": "Commands:"}, ["Commands:"])


def check(folder: Path, size: int) -> Work:
    """Only a conformant agent gives the exit status 0, so there is no output to look for."""
    agent = [sys.executable, str(ROOT / "fixtures" / "reference_agent")]
    return Work.finding({"argv": [*_COMMAND, "check", "--", *agent], "find": "(?!)"}, [])


def transcript(folder: Path, size: int) -> Work:
    path = folder / "recording.jsonl"
    write_long_recording(path, size)  # type: ignore[no-untyped-call]
    with path.open("rb") as file:
        return Work.finding({"recording": str(path)}, [str(sum(1 for _ in file))])
