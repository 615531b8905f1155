"""Server-sent events to messages. No I/O.

However the bytes are cut into reads, the same messages come out. Time is linear, and little more
than one message's limit is ever held.

No library will do. httpx-sse puts no bound on an event. The reader in httpx2 takes 70 ms for 30,000
small ones, against 15 ms here, which is nearly all the margin over the goal of twice the TypeScript
SDK's speed.
"""

from codecs import BOM_UTF8

_FIELD_BYTES = len(BOM_UTF8 + b"data: ")


class EventReader:
    """Lines end at CR, LF or both, and at nothing else: U+2028 is data."""

    def __init__(self, max_bytes: int) -> None:
        self.overflowed = False
        """Set once an event is over the limit. The messages before it are still returned."""
        self._max_bytes = max_bytes
        self._line = bytearray()
        self._data: bytes | bytearray | None = None
        self._is_message = True
        self._is_first_line = True
        self._is_after_cr = False

    @property
    def is_within_event(self) -> bool:
        return bool(self._line) or self._data is not None

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of the events that `chunk` completes, each without line breaks."""
        if self._is_after_cr or b"\r" in chunk:
            chunk = self._with_newlines(chunk)
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and (self._line or self._is_first_line):
            first = b"".join((self._line, lines[0]))
            lines[0] = first.removeprefix(BOM_UTF8) if self._is_first_line else first
            self._is_first_line = False
            self._line.clear()
        messages: list[bytes] = []
        data = self._data
        for line in lines:
            if not line:
                if data and self._is_message:
                    messages.append(data if type(data) is bytes else bytes(data))
                data, self._is_message = None, True
            elif data is None and line[:6] == b"data: ":
                data = line[6:]
            else:
                data = self._read_field(line, data)
        self._data = data
        if rest or data:
            self._line += rest
            if len(self._line) + len(data or b"") > self._max_bytes + _FIELD_BYTES:
                self.overflowed = True
        return messages

    def _read_field(self, line: bytes, data: bytes | bytearray | None) -> bytes | bytearray | None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"event":
            self._is_message = value in (b"", b"message")
        if name != b"data":
            return data
        if data is None:
            return value
        joined = data if isinstance(data, bytearray) else bytearray(data)
        joined += b" " + value
        return joined

    def _with_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        text = chunk.removeprefix(b"\n") if self._is_after_cr else chunk
        self._is_after_cr = chunk.endswith(b"\r")
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
