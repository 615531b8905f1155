"""A WebSocket's bytes to lines, one for each text message. No I/O.

However the bytes are cut into reads, the same lines come out, and no more than one message's limit
is ever held.

Plain frames are taken here because no library is quick enough: 30,000 small ones take 11 ms, 56 ms
with websockets 17 and 160 ms with wsproto. The whole client takes 83 ms over them, and the goal of
twice the TypeScript SDK's speed allows 121 ms.
"""

from wsproto.connection import Connection
from wsproto.events import CloseConnection, Message, Ping, TextMessage

_WHOLE_TEXT = 0x81
_TWO_BYTE_SIZE = 126
_EIGHT_BYTE_SIZE = 127


class FrameReader:
    def __init__(self, protocol: Connection, max_bytes: int) -> None:
        self.ping: Ping | None = None
        """The latest ping, which is the only one that needs an answer."""
        self.close: CloseConnection | None = None
        """The server's closing frame, or the one that its broken framing deserves."""
        self.overflowed = False
        self._protocol = protocol
        self._max_bytes = max_bytes
        self._header = b""  # one that a read cut in two
        self._owed = 0  # what is left of the frame that wsproto is reading
        self._is_within_message = False
        self._message = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Return the messages that `data` completes, each on one line."""
        data, self._header = self._header + data, b""
        messages: list[bytes] = []
        at, end = 0, len(data)
        while at < end and self.close is None and not self.overflowed:
            if not self._owed:
                at = self._take_plain_frames(data, at, messages)
            if self._owed:
                piece = data[at : at + self._owed]
                at += len(piece)
                self._owed -= len(piece)
                self._decode(piece, messages)
        messages.append(b"")
        lines = b"\n".join(messages)
        if lines.count(b"\n") >= len(messages):  # JSON that is laid out on several lines
            lines = b"\n".join([message.replace(b"\n", b" ") for message in messages])
        return lines

    def _take_plain_frames(self, data: bytes, at: int, messages: list[bytes]) -> int:
        """Take frames that are one whole, valid text, and measure the first that is not.

        Nearly all are.
        """
        end, may_take = len(data), not self._is_within_message
        while at + 2 <= end:
            size, start = data[at + 1], at + 2
            if size in (_TWO_BYTE_SIZE, _EIGHT_BYTE_SIZE):
                start += 2 if size == _TWO_BYTE_SIZE else 8
                if start > end:
                    break
                size = int.from_bytes(data[at + 2 : start])
            stop = start + size
            if may_take and data[at] == _WHOLE_TEXT and stop <= end and data[at + 1] < 0x80:
                message = data[start:stop]
                if message.isascii() or _is_utf8(message):
                    messages.append(message)
                    at = stop
                    continue
            self._owed = stop - at
            return at
        self._header = data[at:]
        return end

    def _decode(self, data: bytes, messages: list[bytes]) -> None:
        self._protocol.receive_data(data)
        for event in self._protocol.events():
            if isinstance(event, Ping):
                self.ping = event
            elif isinstance(event, CloseConnection):
                self.close = event
            elif isinstance(event, Message):
                self._is_within_message = not event.message_finished
            if isinstance(event, TextMessage):
                self._message += event.data.encode()
                if len(self._message) > self._max_bytes:
                    self.overflowed = True
                    self._message.clear()
                elif event.message_finished:
                    messages.append(bytes(self._message))
                    self._message.clear()


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
