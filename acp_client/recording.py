"""Writes a connection's traffic as timed JSON Lines, and reads it back.

A header line names the format and its version. Each later line has `t`, `dir`, and the line that
crossed the wire: as `message` if it is a bare JSON object, else as `text`, or as `base64` if it is
not UTF-8. A line's bytes are kept exactly unless it holds something to mask.
"""

from __future__ import annotations

import base64
import contextlib
import json
import logging
import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import Any, Literal

import attrs
import orjson
import trio

from .base.text import MASK, as_text, excerpt, is_secret_name, mask as mask_text
from .errors import AcpError

logger = logging.getLogger("acp_client")

FORMAT = "acp-client-recording"
VERSION = 1

Direction = Literal["in", "out"]

_HEADER = orjson.dumps({"format": FORMAT, "version": VERSION}) + b"\n"
_SPLICED = re.compile(rb'\{"t":(\d+\.\d+),"dir":"(in|out)","message":(\{.*\})\}', re.S)
_PRIVATE_KEY = re.compile(rb'"(?:env|headers|accounts?)"')
_PERSONAL = ("name", "email", "organization")
_REMEMBERED_SECRETS = 256  # every line is searched for each, and the agent can name new ones
_BOM = b"\xef\xbb\xbf"


class RecordingError(AcpError, ValueError):
    """A file is not a recording, is damaged, or has a newer format."""


@attrs.frozen
class Record:
    """One line of traffic. `out` is from the client to the agent."""

    t: float
    """Seconds since the recording began."""
    direction: Direction
    message: object | None
    """The parsed line, or None if it is not strictly JSON."""
    raw: bytes
    """The line without its newline."""


class Recorder:
    """Give `tap` to a connection. `mask` hides the secrets that the connection knows of."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        mask: Callable[[str], str] = str,
        append: bool = False,
    ) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._started_at = trio.current_time()
        self._masker = Masker(mask)
        self._waiting: list[bytes] = []
        self._file = open(path, "ab" if append else "wb", opener=_open_privately)  # noqa: SIM115
        self._add(_HEADER)

    def tap(self, direction: Direction, line: bytes) -> None:
        t = trio.current_time() - self._started_at
        line, is_object = self._masker.clean(direction, line)
        if is_object and line[:1] + line[-1:] == b"{}" and not (b"\n" in line or b"\r" in line):
            key, value = b"message", line
        else:
            try:
                key, value = b"text", orjson.dumps(line.decode())
            except UnicodeDecodeError:
                key, value = b"base64", b'"%s"' % base64.b64encode(line)
        self._add(b'{"t":%.6f,"dir":"%s","%s":%s}\n' % (t, direction.encode(), key, value))

    async def aclose(self) -> None:
        self._flush()
        with contextlib.suppress(OSError):  # a failed write has been logged
            self._file.close()

    def _add(self, entry: bytes) -> None:
        if not self._waiting:
            # One write for all that one pass of the event loop brings.
            self._token.run_sync_soon(self._flush)
        self._waiting.append(entry)

    def _flush(self) -> None:
        entries, self._waiting = self._waiting, []
        if not self._file.closed:
            try:
                self._file.write(b"".join(entries))
                self._file.flush()
            except OSError as error:
                logger.error("The recording stops here: %s", error)
                with contextlib.suppress(OSError):
                    self._file.close()


def _open_privately(path: str, flags: int) -> int:
    fd = os.open(os.path.expanduser(path), flags & ~os.O_TRUNC, 0o600)
    try:
        if stat.S_ISREG(os.fstat(fd).st_mode):
            os.chmod(fd if os.chmod in os.supports_fd else path, 0o600)
            if flags & os.O_TRUNC:
                os.ftruncate(fd, 0)
    except OSError:
        os.close(fd)
        raise
    return fd


class Masker:
    """Masks by position in a message, and remembers what it found there in case it is echoed."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask_known = mask
        self._found: dict[str, None] = {}

    def clean(self, direction: Direction, line: bytes) -> tuple[bytes, bool]:
        """Return the line to record, and whether it is a JSON object."""
        try:
            message = orjson.loads(line)
            # An escape can hide a secret from a search of the line.
            text = "\0".join(_strings(message)) if b"\\" in line else line.decode()
            if direction == "out" or _PRIVATE_KEY.search(line) or self._text(text) != text:
                masked = self._masked(message, direction)
                line = line if masked == message else orjson.dumps(masked)
        except (ValueError, TypeError, RecursionError):
            return self._clean_noise(direction, line), False
        return line, isinstance(message, dict)

    def _clean_noise(self, direction: Direction, line: bytes) -> bytes:
        text = line.decode(errors="surrogateescape")
        # A message may follow a banner, or be JSON only to a lenient parser.
        with contextlib.suppress(ValueError, RecursionError):
            start = text.index('{"')
            message, end = json.JSONDecoder(strict=False).raw_decode(text, start)
            if (masked := self._masked(message, direction)) != message:
                text = text[:start] + json.dumps(masked) + text[end:]
        return self._text(text).encode(errors="surrogateescape")

    def _text(self, text: str) -> str:
        return self._mask_known(mask_text(text, self._found) if self._found else text)

    def _masked(self, message: Any, direction: Direction) -> Any:
        return _map_strings(self._by_position(message, direction == "out"), self._text, self._text)

    def _by_position(self, value: Any, is_ours: bool) -> Any:
        """`is_ours` is set where any variable or header may be a credential, whatever its name."""
        if isinstance(value, list):
            return [self._by_position(item, is_ours) for item in value]
        if not isinstance(value, dict):
            return value
        masked = {}
        for key, item in value.items():
            if key in ("env", "headers"):
                masked[key] = self._pairs(item, is_ours)
            elif key in ("account", "accounts") and isinstance(item, dict | list):
                masked[key] = self._accounts(item)
            elif is_ours and key != "idempotencyKey" and is_secret_name(key):
                masked[key] = self._hide(self._by_position(item, is_ours))
            else:
                masked[key] = self._by_position(item, is_ours or key == "authMethods")
        return masked

    def _pairs(self, pairs: Any, is_ours: bool) -> Any:
        def hide(name: object, value: Any) -> Any:
            return self._hide(value) if is_ours or is_secret_name(str(name)) else value

        if isinstance(pairs, dict):
            return {name: hide(name, value) for name, value in pairs.items()}
        if not isinstance(pairs, list):
            return pairs
        return [
            {**pair, "value": hide(pair.get("name"), pair["value"])}
            if isinstance(pair, dict) and "value" in pair
            else pair
            for pair in pairs
        ]

    def _accounts(self, accounts: Any) -> Any:
        for account in accounts if isinstance(accounts, list) else [accounts]:
            for key in _PERSONAL if isinstance(account, dict) else ():
                self._hide(account.get(key))
        return _map_strings(accounts, lambda text: MASK, str)

    def _hide(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # An agent may echo the token of "Bearer TOKEN" by itself.
        for secret in (value, value.removeprefix("Bearer ").removeprefix("Basic ")):
            self._found[secret] = None
        while len(self._found) > _REMEMBERED_SECRETS:
            del self._found[next(iter(self._found))]
        return MASK


def _map_strings(value: Any, of_value: Callable[[str], str], of_key: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {of_key(key): _map_strings(item, of_value, of_key) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, of_value, of_key) for item in value]
    return of_value(value) if isinstance(value, str) else value


def _strings(message: object) -> list[str]:
    values, strings = [message], []
    for value in values:
        if type(value) is str:
            strings.append(value)
        elif type(value) is dict:
            strings += value
            values += value.values()
        elif type(value) is list:
            values += value
    return strings


def read_recording(path: str | os.PathLike[str]) -> Iterator[Record]:
    """Yield a recording's lines as they are read. A last line that was cut short is passed over."""
    name = excerpt(os.fspath(path), 1000)
    offset = t = 0.0
    cut: RecordingError | None = None
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            if not (line := line.removeprefix(_BOM).strip()):
                continue
            if cut is not None:
                raise cut
            try:
                record = _read_line(line, offset, name)
            except RecordingError:
                raise
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                cut = RecordingError(
                    f"Line {number} of {name} is damaged, or the file is not a recording: each "
                    'line must be UTF-8 JSON with "t", "dir" and "message".'
                )
                if not (isinstance(error, orjson.JSONDecodeError) and _is_a_beginning(line)):
                    raise cut from None
                continue
            if record is None:
                offset = t  # a restarted agent's times begin again
            else:
                t = record.t
                yield record
    if cut is not None:
        logger.warning("The last line of %s was cut short, and is passed over.", name)


def _is_a_beginning(line: bytes) -> bool:
    # After a power cut, a file may end in zeros.
    start = line.rstrip(b"\0")[:4]
    return b'{"t"'.startswith(start) or _HEADER.startswith(start)


def _read_line(line: bytes, offset: float, name: str) -> Record | None:
    """Return a line's record, or None for a header."""
    if spliced := _SPLICED.fullmatch(line):
        with contextlib.suppress(ValueError):
            direction: Direction = "in" if spliced[2] == b"in" else "out"
            raw = spliced[3]
            return Record(offset + float(spliced[1]), direction, orjson.loads(raw), raw)
    entry = orjson.loads(line)
    if entry.get("format") == FORMAT:
        if entry["version"] != VERSION:
            raise RecordingError(
                f"{name} has recording format {excerpt(as_text(entry['version']))}, "
                "and this release "
                f"reads format {VERSION}. Upgrade acp-client-sdk to open it."
            )
        return None
    if entry["dir"] not in ("in", "out"):
        raise ValueError(entry["dir"])
    if "message" in entry:
        message = entry["message"]
        raw = orjson.dumps(message)
    else:
        text = entry.get("text")
        raw = base64.b64decode(entry["base64"], validate=True) if text is None else text.encode()
        try:
            message = orjson.loads(raw)
        except ValueError:
            message = None
    return Record(offset + entry["t"], entry["dir"], message, raw)
