"""Reads a batch's input. Every line is checked before any is run."""

from __future__ import annotations

import difflib
import hashlib
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import attrs
import orjson

from ...agents.entry import read_ms, unknown_key
from ...agents.source import decode, slip_in
from ...api.options import SessionOptions
from ...base.limits import MIB, Limits
from ...base.text import excerpt
from ...protocol.raw import is_absolute
from ..base.ending import BadInput
from ..flags.settings import Settings
from ..flags.target import Target

MAX_BYTES = 256 * MIB

_TIMERS = ("timeout_ms", "tool_timeout_ms", "deadline_ms")
_TEXTS = ("prompt", "cwd", "model", "mode", "system_prompt")
_KEYS = ("id", *_TEXTS, "attach", *_TIMERS)
_FLAGS = {
    "agent": "--agent",
    "permissions": "--permissions",
    "rules": "--rules",
    "sandbox": "--sandbox",
    "mcp_servers": "--mcp",
}
_LISTED_PROBLEMS = 10
_EXAMPLE = '{"id": "a", "prompt": "Hello"}'


@attrs.define
class Job:
    line: int
    id: str | int
    digest: str
    """Of its prompt, cwd and model. Results files hold it, so how it is made must not change."""
    prompt: str
    cwd: str | None
    """As it was written."""
    settings: Settings
    attach: tuple[str, ...]
    timers: SessionOptions
    extra: dict[str, object]
    """The line's other keys, which are copied to its result."""


def read_jobs(file: IO[bytes], name: str, targets: Sequence[Target]) -> list[Job]:
    """Read each line that is not blank, for a run on each of `targets`."""
    text = decode(file.read(MAX_BYTES + 1), name, MAX_BYTES)
    if re.match(r"\s*(\[|\{\s*[\r\n])", text):
        raise BadInput(
            f"{name} looks like one JSON document, and a batch is JSON Lines. Give each prompt "
            f"one line, such as {_EXAMPLE}, with no commas or brackets between them."
        )
    jobs: dict[str, Job] = {}
    repeats: Counter[str] = Counter()
    problems = []
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not line.strip():
            continue
        try:
            job = _read_job(number, line)
            _check_paths(job, targets)
            if job.id == "":
                # Not the line's number, which changes when a line is added above it.
                repeats[job.digest] += 1
                job.id = f"{job.digest[:8]}-{repeats[job.digest]}"
            if (first := jobs.setdefault(str(job.id), job)) is not job:
                raise ValueError(f"Line {first.line} has the id {excerpt(str(job.id))!r} too.")
        except ValueError as error:
            problems.append(f"  line {number}: {error}")
            if len(problems) == _LISTED_PROBLEMS:
                break
    if problems:
        form = f"Each prompt takes one line, such as {_EXAMPLE}."
        raise BadInput(
            "\n".join([f"{name} has lines to fix, so nothing was run.", *problems, form])
        )
    if not jobs:
        raise BadInput(f"{name} has no prompts. Each takes one line, such as {_EXAMPLE}.")
    return list(jobs.values())


def _read_job(number: int, line: str) -> Job:
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        advice = slip_in(line[error.pos :])
        if not advice and line.lstrip()[0].isalpha():
            advice = " Put plain text in double quotes."
        raise ValueError(f"It is not JSON: {error.msg}, at column {error.colno}.{advice}") from None
    if not isinstance(value, dict | str):
        raise ValueError("It must be a JSON object or string.")
    fields = {"prompt": value} if isinstance(value, str) else value
    extra = {key: fields.pop(key) for key in list(fields) if key not in _KEYS}
    for key in extra:
        _check_extra(key, [known for known in _KEYS if known not in fields])
    try:
        orjson.dumps({"extra": extra})  # as its result will hold it
    except orjson.JSONEncodeError:
        raise ValueError("It is nested too deeply.") from None
    prompt, cwd, model, mode, system_prompt = (_text(fields, key) for key in _TEXTS)
    if prompt is None:
        raise ValueError("It has no prompt.")
    cwd, model, mode = (text and text.strip() for text in (cwd, model, mode))
    attach = [] if fields.get("attach") in (None, "") else fields["attach"]
    attach = attach if isinstance(attach, list) else [attach]
    if not all(isinstance(path, str) for path in attach):
        raise ValueError("attach must be a file's path, or a list of them.")
    job_id = "" if fields.get("id") is None else fields["id"]
    if type(job_id) not in (str, int):
        raise ValueError("id must be a string or a whole number.")
    timers: Any = {k: read_ms(k, fields[k]) for k in _TIMERS if fields.get(k) is not None}
    # Saving the file again must not make a finished prompt look new.
    asked = [unicodedata.normalize("NFC", prompt).strip(), cwd, model]
    digest = hashlib.sha256(orjson.dumps(asked)).hexdigest()[:16]
    settings = Settings(model, mode, system_prompt)
    return Job(number, job_id, digest, prompt, cwd, settings, tuple(attach), timers, extra)


def _check_extra(key: str, absent: list[str]) -> None:
    """Refuse a key that was meant to have an effect, since as data it would have none."""
    plain = key.strip().lower()
    for word in difflib.get_close_matches(plain, [*absent, *_FLAGS], 1, 0.8):
        # A longer word, such as uid or models, is another word rather than a slip.
        if word in plain and word != plain and word != "prompt":
            return
        if word in _FLAGS:
            raise ValueError(
                f"{key[:60]!r} cannot differ from line to line. Pass {_FLAGS[word]} for the whole "
                "batch or, if it is your own data, give the key another name."
            )
        raise ValueError(unknown_key(key, [word]))


def _check_paths(job: Job, targets: Sequence[Target]) -> None:
    for target in targets:
        folder = folder_of(job, target)
        if job.cwd and target.shares_files and not os.path.isdir(folder):
            raise ValueError(f"Its cwd, {excerpt(folder)}, is not a folder.")
        files = attached(job, folder)
        for file in files:
            if not os.path.isfile(file):
                raise ValueError(f"Its attachment, {excerpt(str(file))}, is not a file.")
        if files and sum(map(os.path.getsize, files)) > (limit := Limits().max_file_bytes):
            raise ValueError(f"Its attachments are over the limit of {limit // MIB} MiB.")


def folder_of(job: Job, target: Target) -> str:
    start = target.folder if target.names_folder or not job.cwd else "."
    named = posixpath.join(start, job.cwd) if job.cwd else start
    if not target.shares_files and is_absolute(named):
        return named
    return os.path.abspath(os.path.join(start, os.path.expanduser(job.cwd or ".")))


def attached(job: Job, folder: str) -> list[Path]:
    return [Path(folder, os.path.expanduser(name)) for name in job.attach]


def _text(fields: dict[str, Any], key: str) -> str | None:
    value = fields.get(key)
    if not isinstance(value, str | None):
        raise ValueError(f"{key} must be a string.")
    return value if value and value.strip() else None
