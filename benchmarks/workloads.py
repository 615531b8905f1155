"""The traffic of each row. Every function takes a scratch folder and a size, and is repeatable."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path

import attrs
import orjson

from .cache import ROOT
from .script import Raw, Script, Work, chunk

ENGLISH = (
    "the a of to and in is that it for function returns value when file test we should this "
    'change call error with not `config` "name" first. Then, instead:\n'
)
WORLD = (
    "функция возвращает значение 函数 返回 文件 テストを 実行 변경 الملف größer déjà ✅ 🚀 → …\n"
)


def tokens(language: str = ENGLISH) -> Iterator[str]:
    """Yield one to four words at a time, as a model does."""
    words, chance = language.split(" "), random.Random(0)
    while True:
        yield " ".join(chance.choices(words, k=chance.randint(1, 4))) + " "


def source_code(lines: int, seed: int = 0) -> str:
    return "".join(f'    total_{n} = compute("item", {seed + n})\n' for n in range(lines))


def _an_edit(number: int, words: Iterator[str]) -> Iterator[Raw]:
    path, call = f"/project/module_{number}.py", {"toolCallId": f"call_{number}"}
    steps = [{"content": next(words), "priority": "medium", "status": "pending"} for _ in range(4)]
    old, new = source_code(10, number), source_code(12, number + 1)
    diff = {"type": "diff", "path": path, "oldText": old, "newText": new}
    yield chunk(next(words), "agent_thought_chunk")
    yield {"sessionUpdate": "plan", "entries": steps}
    yield chunk(next(words))
    yield {
        "sessionUpdate": "tool_call",
        **call,
        "title": f"Edit {path}",
        "kind": "edit",
        "status": "pending",
        "locations": [{"path": path, "line": 10}],
        "rawInput": {"path": path, "replace_all": False},
    }
    yield {"sessionUpdate": "tool_call_update", **call, "status": "in_progress"}
    yield {"sessionUpdate": "tool_call_update", **call, "status": "completed", "content": [diff]}
    yield chunk(next(words))
    yield chunk(next(words))


def _answer(size: int, language: str = ENGLISH) -> Script:
    script = Script()
    for text in itertools.islice(tokens(language), size):
        script.update(chunk(text))
    return script


def chunks(folder: Path, size: int, language: str = ENGLISH, **job: object) -> Work:
    return _answer(size, language).save(folder, **job)


def recorded(folder: Path, size: int) -> Work:
    return chunks(folder, size, options={"record": str(folder / "recording.jsonl")})


def remote_chunks(folder: Path, size: int, scheme: str) -> Work:
    return _answer(size).save_as_remote(folder, scheme)


def v2_chunks(folder: Path, size: int) -> Work:
    script = Script(version=2)
    script.state("running")
    for text in itertools.islice(tokens(), size):
        script.update({**chunk(text), "messageId": "1"})
    script.state("idle", stopReason="end_turn")
    return script.save(folder)


def chunks_one_by_one(folder: Path, size: int) -> Work:
    script = Script()
    for text in itertools.islice(tokens(), size):
        script.update(chunk(text))
        script.flush()
    return script.save(folder)


def real_traffic(folder: Path, size: int) -> Work:
    """The updates in the v1 recordings of real agents, over and over, with fresh tool call ids."""
    updates = [
        message["params"]["update"]
        for path in sorted((ROOT / "fixtures" / "traces").glob("*.jsonl"))
        if "-v2-" not in path.name
        for line in path.read_bytes().splitlines()
        if (message := orjson.loads(line).get("message", {})).get("method") == "session/update"
    ]
    script = Script()
    for index, update in enumerate(itertools.islice(itertools.cycle(updates), size)):
        if "toolCallId" in update:
            update = {**update, "toolCallId": f"{update['toolCallId']}-{index // len(updates)}"}
        script.update(update)
    return script.save(folder)


def mixed(folder: Path, size: int) -> Work:
    script, words = Script(), tokens()
    edits = itertools.chain.from_iterable(_an_edit(n, words) for n in itertools.count())
    for update in itertools.islice(edits, size):
        script.update(update)
    return script.save(folder)


def interleaved(folder: Path, size: int, sessions: int = 200, **job: object) -> Work:
    script = Script(min(sessions, size))
    for index, text in enumerate(itertools.islice(tokens(), size)):
        script.update(chunk(text), index % sessions)
    return script.save(folder, **job)


def many_sessions(folder: Path, size: int) -> Work:
    return interleaved(folder, 5 * size, size, time_opening=True)


def long_session(folder: Path, size: int) -> Work:
    script, words = Script(), tokens()
    for number in range(size):
        for update in _an_edit(number, words):
            script.update(update)
        script.end_round()
    return script.save(folder)


def short_turns(folder: Path, size: int) -> Work:
    script = Script()
    for text in itertools.islice(tokens(), size):
        script.update(chunk(text))
        script.end_round()
    return script.save(folder)


def permissions(folder: Path, size: int, handler: str = "plain") -> Work:
    script = Script()
    for number in range(size):
        script.ask(toolCallId=f"call_{number}", title="Run the tests", kind="execute")
    return script.save(folder, handler=handler)


def large_messages(folder: Path, size: int) -> Work:
    script, text = Script(), source_code(250_000)[: 8 * 2**20]
    for _ in range(size):
        script.update(chunk(text))
    return script.save(folder)


def replay(folder: Path, size: int) -> Work:
    script = Script()
    for index, text in enumerate(itertools.islice(tokens(), size)):
        script.update(chunk(text, "agent_message_chunk" if index % 50 else "user_message_chunk"))
    # The session's state joins the chunks, so there is one text to tally.
    return attrs.evolve(script.save(folder, task="load"), count=1)


def file_reads(folder: Path, size: int, reads: int) -> Work:
    path, script = folder / "file.py", Script()
    path.write_text(f"{source_code(size // 30)[:size]}# The end")
    for _ in range(reads):
        script.request("fs/read_text_file", {"path": str(path)}, expect="# The end")
    return script.save(folder, options={"files": True})


def small_file_reads(folder: Path, size: int) -> Work:
    return file_reads(folder, 1000, reads=size)


def terminal_output(folder: Path, size: int) -> Work:
    script, terminal = Script(), {"terminalId": "$ID"}
    line = "tests/test_module.py::test_one_of_very_many PASSED"
    command = f"yes {line} | head -c {size}; echo The end"
    script.request("terminal/create", {"command": "sh", "args": ["-c", command]}, "terminalId")
    script.request("terminal/wait_for_exit", terminal, expect='"exitCode":0')
    script.request("terminal/output", terminal, expect="The end")
    script.request("terminal/release", terminal, expect='"result"')
    return script.save(folder, options={"terminals": True})


def search(folder: Path, size: int, method: str, pattern: str) -> Work:
    """A tree of `size` files, in which one in a hundred is a test with a note in it."""
    root, code, wanted = folder / "tree", source_code(40), []
    for number in range(size):
        parent = root / f"package_{number // 1000}" / f"part_{number // 50}"
        if number % 50 == 0:
            parent.mkdir(parents=True)
        if number % 100:
            (parent / f"module_{number}.py").write_text(code)
        else:
            wanted.append(f"test_{number}.py")
            (parent / wanted[-1]).write_text(f"{code}# TODO: check {number}\n")
    (root / ".gitignore").write_text("__pycache__/\n*.log\n/build\n!keep.log\n")
    job = Script().save(folder, cwd=str(root), task="search", method=method, pattern=pattern).job
    return Work.finding(job, sorted(wanted))
