"""The work of the rows that time what only we have: events, tracking, tools, rules and the rest."""

import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import attrs
import orjson

from . import workloads
from .script import Script, Work, chunk

TRACKED_TURNS = 10
RULED_REQUESTS = 1_000
_EDITS_IN_A_TURN = 5
_CHUNK_CHARACTERS = 16


def events(folder: Path, size: int) -> Work:
    # Events may join chunks, so there is one text to tally.
    return attrs.evolve(workloads.chunks(folder, size, task="events"), count=1)


def tapped(build: Callable[[Path, int], Work], folder: Path, size: int) -> Work:
    work = build(folder, size)
    tap = [sys.executable, "-m", "acp_client", "tap", "--record", str(folder / "tap.jsonl"), "--"]
    return attrs.evolve(work, job=work.job | {"agent": [*tap, *work.job["agent"]]})


def _project(root: Path, size: int) -> list[Path]:
    chance = random.Random(size)
    files = [root / f"p{n // 400}" / f"m{n // 12}" / f"f{n}.py" for n in range(size)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(chance.randbytes(chance.randint(50, 2000)).hex("\n", 30))
    (root / ".gitignore").write_text("*.pyc\nbuild/\n.venv/\n")
    for file in files[::100]:
        file.with_suffix(".pyc").touch()
    return files


def _repository(root: Path, size: int) -> list[Path]:
    files = _project(root, size)
    time.sleep(1.1)  # or git would read the newest files again at every status
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "All"]):
        subprocess.run([*git, *arguments], cwd=root, check=True, capture_output=True)
    return files


def git_status(folder: Path, size: int) -> Work:
    _repository(folder, size)
    argv = ["git", "-C", str(folder), "--no-optional-locks", "status", "--porcelain"]
    return Work.finding({"argv": argv, "times": TRACKED_TURNS, "find": r"\S+"}, [])


def tracked_turns(folder: Path, size: int) -> Work:
    script, chance, names = Script(), random.Random(0), []
    files = _repository(root := folder / "project", size)
    for _ in range(TRACKED_TURNS):
        edited = chance.sample(files, min(size, _EDITS_IN_A_TURN))
        for file in edited:
            script.edit(file)
        script.end_round()
        names += sorted(file.name for file in edited)
    job = script.save(folder, cwd=str(root), task="tracked", session={"track_changes": True}).job
    return Work.finding(job, names)


def restart(folder: Path, size: int) -> Work:
    return workloads.interleaved(folder, size, size, task="restart")


def tool_calls(folder: Path, size: int, over_acp: bool = False, characters: int = 100) -> Work:
    script = Script(mcp_over_acp=over_acp)
    for number in range(size):
        script.call_tool("look_up", {"key": f"key {number}", "size": characters}, f"key {number}.")
    return script.save(folder, tools=True)


def large_tool_results(folder: Path, size: int) -> Work:
    return tool_calls(folder, 10, characters=size)


def typed_answers(folder: Path, size: int, reasons: int = 3) -> Work:
    script, words, texts = Script(), workloads.tokens(), []
    for _ in range(size):
        given = [next(words) for _ in range(reasons)]
        answer = f"```json\n{orjson.dumps({'approve': True, 'reasons': given}).decode()}\n```"
        for start in range(0, len(answer), _CHUNK_CHARACTERS):
            script.update(chunk(answer[start : start + _CHUNK_CHARACTERS]))
        script.end_round()
        texts += given
    return Work.finding(script.save(folder, task="typed").job, texts)


def large_typed_answer(folder: Path, size: int) -> Work:
    return typed_answers(folder, 1, reasons=size)


def rules(folder: Path, size: int) -> Work:
    """Each request is about a file of its own, and only the last rule covers it."""
    script, path = Script(), folder / "rules.toml"
    denials = (f'action = "deny"\npaths = ["secret{n}/**", "*.key{n}"]' for n in range(size - 1))
    allowance = 'action = "allow"\nkinds = ["edit"]\npaths = ["src/**"]'
    path.write_text("".join(f"[[rules]]\n{rule}\n" for rule in (*denials, allowance)))
    for number in range(RULED_REQUESTS):
        place = {"path": str(folder / "src" / f"part_{number % 20}" / f"module_{number}.py")}
        script.ask(toolCallId=f"call_{number}", title="Edit", kind="edit", locations=[place])
    return script.save(folder, rules=str(path))


def sandboxed(folder: Path, size: int) -> Work:
    _project(folder, size)
    (folder / ".env").touch()
    return workloads.chunks(folder, 1, sandbox={"write": [str(folder)], "hide": [".env", "*.pem"]})
