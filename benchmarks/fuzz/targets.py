"""What is fuzzed. Each check takes any bytes, and raises only if it has found a fault of ours."""

import random
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import orjson

from acp_client import ConfigError, load_rules, models
from acp_client.agents.config import load_config
from acp_client.agents.registry import load_registry
from acp_client.base.text import MASK
from acp_client.conformance import check_transcript
from acp_client.protocol import convert
from acp_client.protocol._read import read
from acp_client.protocol._shapes import shape_of
from acp_client.recording import Recorder, RecordingError, read_recording
from acp_client.rpc import salvage
from acp_client.rpc.framing import LineSplitter
from acp_client.typed.answer import read_answer, shape_of_output
from acp_client.typed.shape import Misfit

from ..clients.subject import Verdict
from ..interfaces import INTERFACES
from . import seeds
from .bursts import check_bursts
from .checks import check_message, raising_what_is_logged
from .conversation import converse, converse_through

_LINE_LIMIT = 4000


@attrs.frozen
class Target:
    check: Callable[[Any], None]
    seeds: Callable[[], Iterable[bytes]]
    file_name: str | None = None
    """If the check takes a file, and not bytes."""

    def run(self, data: bytes) -> None:
        with raising_what_is_logged():
            if self.file_name is None:
                return self.check(data)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, self.file_name)
                path.write_bytes(data)
                self.check(path)


def framing(data: bytes) -> None:
    """Any cuts give the lines of the whole, and what is salvaged from them can be used."""
    splitter, chance = LineSplitter(_LINE_LIMIT), random.Random(len(data))
    lines, start = [], 0
    while start < len(data) and not splitter.overflowed:
        size = chance.choice((1, 7, 300, 10_000))
        lines += splitter.feed(data[start : start + size])
        start += size
    whole, lines = data.split(b"\n"), [line[:-1] for line in lines]
    if splitter.overflowed:
        assert lines == whole[: len(lines)] and len(whole[len(lines)]) > _LINE_LIMIT
    else:
        assert [*lines, splitter.finish()] == whole and max(map(len, whole)) <= _LINE_LIMIT
    for line in whole:
        for found in salvage.salvage(line):
            if isinstance(found, dict):
                salvage.scrub(found)
                _check_encodable(found)


def _check_encodable(message: object) -> None:
    values = [message]
    while values:
        value = values.pop()
        if isinstance(value, str):
            value.encode()
        elif isinstance(value, dict | list):
            values += [*value, *value.values()] if isinstance(value, dict) else value


def decoding(data: bytes) -> None:
    """A value is decoded or refused, alike by the reference reader and the compiled one."""
    try:
        name, raw = orjson.loads(data)
    except (ValueError, TypeError):
        return
    if name not in models.__all__:
        return
    form = getattr(models, name)
    if name == "SessionUpdate":
        convert.decode_update(raw)
    shape = shape_of(form)
    assert _decoded(lambda: convert.decode_as(form, raw)) == _decoded(lambda: read(shape, raw, ""))


def _decoded(decode: Callable[[], object]) -> object:
    try:
        return decode()
    except convert.DecodeError as error:
        check_message(error)
        return convert.DecodeError


def config(path: Path) -> None:
    # Only what is written is looked at: resolving a name could fetch a registry's URL.
    try:
        loaded = load_config(path)
    except ConfigError as error:
        return check_message(error)
    for entry in loaded.entries.values():
        assert entry.shown or not (entry.command or entry.url)


def rules(path: Path) -> None:
    try:
        load_rules(path)
    except ConfigError as error:
        check_message(error)


def answer(data: bytes) -> None:
    """What a model wrote gives a value of the type that was asked for, or a complaint to send."""
    text = data.decode(errors="replace")
    for output, kind in ((Verdict, Verdict), (int, int), ({"type": "array"}, list)):
        try:
            assert type(read_answer(text, shape_of_output(output))) is kind
        except Misfit as misfit:
            str(misfit).encode()


def registry(path: Path) -> None:
    """No entry can give its launcher a flag in the place of a package."""
    try:
        loaded = load_registry(str(path))
    except ConfigError as error:
        return check_message(error)
    for entry in loaded.entries.values():
        assert entry.command and entry.shown
        assert not entry.command[1 + (entry.command[0] == "npx")].startswith("-")


def recording(path: Path) -> None:
    """A file is read or refused. Its lines, recorded as traffic, can be read back."""
    try:
        for record in read_recording(path):
            assert isinstance(record.t, float) and isinstance(record.raw, bytes)
    except RecordingError as error:
        check_message(error)
    lines = path.read_bytes().split(b"\n")
    path.unlink()
    recorder = Recorder(path)
    recorder.write("in", [line + b"\n" for line in lines])
    recorder.close()
    for line, record in zip(lines, read_recording(path), strict=True):
        assert record.raw == line or MASK.encode() in record.raw


def transcript(path: Path) -> None:
    """The conformance rules judge any recording that can be read."""
    try:
        check_transcript(path)
    except RecordingError as error:
        check_message(error)


TARGETS = {
    "framing": Target(framing, seeds.messages),
    "client": Target(converse, seeds.agent_output),
    **{
        name: Target(partial(converse_through, name), seeds.agent_output, "output.jsonl")
        for name in INTERFACES
    },
    "bursts": Target(check_bursts, seeds.texts),
    "answer": Target(answer, seeds.answers),
    "rules": Target(rules, seeds.rules, "rules.toml"),
    "decoding": Target(decoding, seeds.payloads),
    "config": Target(config, seeds.configs, "config.toml"),
    "registry": Target(registry, seeds.registries, "registry.json"),
    "recording": Target(recording, seeds.recordings, "recording.jsonl"),
    "transcript": Target(transcript, seeds.recordings, "recording.jsonl"),
}
