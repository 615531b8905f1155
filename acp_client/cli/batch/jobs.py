"""Reads a batch's input. Every line is checked before any is run."""

from __future__ import annotations

import difflib
import hashlib
import os
import re
import unicodedata
from collections import Counter
from typing import IO, Any

import attrs
import orjson

from ...agents.entry import read_ms, unknown_key
from ...agents.source import decode, slip_in
from ...base.limits import MIB
from ...base.text import excerpt
from ...options import SessionOptions
from ..base.ending import BadInput, checking_input

MAX_BYTES = 256 * MIB

_TIMERS = ("timeout_ms", "tool_timeout_ms", "deadline_ms")
_KEYS = ("id", "prompt", "cwd", "model", *_TIMERS)
_LISTED_PROBLEMS = 10
_EXAMPLE = '{"id": "a", "prompt": "Hello"}'


@attrs.define
class Job:
    line: int
    id: str | int
    digest: str
    """Of what is asked. Timers are left out, so raising one does not make a new prompt."""
    prompt: str
    cwd: str | None
    model: str | None
    timers: SessionOptions
    extra: dict[str, object]
    """The line's other keys, which are copied to its result."""

    @property
    def key(self) -> tuple[str, str]:
        return str(self.id), self.digest


def read_jobs(file: IO[bytes], name: str, folder: str) -> list[Job]:
    """Read each line that is not blank. A relative `cwd` starts at `folder`."""
    with checking_input():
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
            job = _read_job(number, line, folder)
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


def _read_job(number: int, line: str, folder: str) -> Job:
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
    absent = [key for key in _KEYS if key not in fields]
    for key in extra:
        if difflib.get_close_matches(key.lower(), absent, 1, 0.8):
            raise ValueError(unknown_key(key, absent))
    try:
        orjson.dumps({"extra": extra})  # as its result will hold it
    except orjson.JSONEncodeError:
        raise ValueError("It is nested too deeply.") from None
    prompt, cwd, model = (_text(fields, key) for key in ("prompt", "cwd", "model"))
    if prompt is None:
        raise ValueError("It has no prompt.")
    cwd, model = cwd and cwd.strip(), model and model.strip()
    if cwd is not None and not os.path.isdir(_resolve(cwd, folder)):
        raise ValueError(f"Its cwd, {excerpt(_resolve(cwd, folder))}, is not a folder.")
    job_id = "" if fields.get("id") is None else fields["id"]
    if type(job_id) not in (str, int):
        raise ValueError("id must be a string or a whole number.")
    timers: Any = {k: read_ms(k, fields[k]) for k in _TIMERS if fields.get(k) is not None}
    # Saving the file again must not make a finished prompt look new.
    asked = [unicodedata.normalize("NFC", prompt).strip(), cwd, model]
    digest = hashlib.sha256(orjson.dumps(asked)).hexdigest()[:16]
    return Job(number, job_id, digest, prompt, cwd and _resolve(cwd, folder), model, timers, extra)


def _text(fields: dict[str, Any], key: str) -> str | None:
    value = fields.get(key)
    if not isinstance(value, str | None):
        raise ValueError(f"{key} must be a string.")
    return value if value and value.strip() else None


def _resolve(cwd: str, folder: str) -> str:
    return os.path.abspath(os.path.join(folder, os.path.expanduser(cwd)))
