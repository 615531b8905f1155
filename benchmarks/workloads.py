"""The traffic of each row. Every function takes a scratch folder and a size, and is repeatable."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path

from .script import Raw, Script, Work

ENGLISH = (
    "the a of to and in is that it for function returns value when file test we should this "
    'change call error with not `config` "name" first. Then, instead:\n'
)
_OPTIONS = [
    {"optionId": "once", "name": "Allow", "kind": "allow_once"},
    {"optionId": "always", "name": "Always allow", "kind": "allow_always"},
    {"optionId": "no", "name": "Reject", "kind": "reject_once"},
]


def tokens(language: str = ENGLISH) -> Iterator[str]:
    """Yield one to four words at a time, as a model does."""
    words, chance = language.split(" "), random.Random(0)
    while True:
        yield " ".join(chance.choices(words, k=chance.randint(1, 4))) + " "


def chunk(text: str, kind: str = "agent_message_chunk") -> Raw:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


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


def chunks(folder: Path, size: int, **job: object) -> Work:
    script = Script()
    for text in itertools.islice(tokens(), size):
        script.update(chunk(text))
    return script.save(folder, **job)


def mixed(folder: Path, size: int) -> Work:
    script, words = Script(), tokens()
    edits = itertools.chain.from_iterable(_an_edit(n, words) for n in itertools.count())
    for update in itertools.islice(edits, size):
        script.update(update)
    return script.save(folder)


def interleaved(folder: Path, size: int, sessions: int = 200) -> Work:
    script = Script(min(sessions, size))
    for index, text in enumerate(itertools.islice(tokens(), size)):
        script.update(chunk(text), index % sessions)
    return script.save(folder)


def short_turns(folder: Path, size: int) -> Work:
    script = Script()
    for text in itertools.islice(tokens(), size):
        script.update(chunk(text))
        script.end_round()
    return script.save(folder)


def permissions(folder: Path, size: int) -> Work:
    script = Script()
    for number in range(size):
        call = {"toolCallId": f"call_{number}", "title": "Run the tests", "kind": "execute"}
        params = {"toolCall": call, "options": _OPTIONS}
        script.request("session/request_permission", params, expect='"once"')
    script.update(chunk("Done."))
    return script.save(folder)


def large_messages(folder: Path, size: int) -> Work:
    script, text = Script(), source_code(250_000)[: 8 * 2**20]
    for _ in range(size):
        script.update(chunk(text))
    return script.save(folder)
