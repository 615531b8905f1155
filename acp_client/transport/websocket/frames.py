"""A WebSocket's bytes to lines, one for each text message. No I/O.

However the bytes are cut into reads, the same lines come out, and no more than one message's limit
is ever held.
"""

from websockets.exceptions import PayloadTooBig
from websockets.frames import Close, CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State

_WHOLE_TEXT = 0x81
_TWO_BYTE_SIZE, _EIGHT_BYTE_SIZE = 126, 127


class Frames:
    def __init__(self, max_bytes: int) -> None:
        self.reply = b""
        """A pong or a closing frame that is owed. Only the latest ping needs an answer."""
        self.close: Close | None = None
        """The server's closing frame, or the one that its broken framing deserves."""
        self.is_broken = False
        self._protocol = Protocol(Side.CLIENT, max_size=max_bytes)
        self._protocol.debug = False  # it would log what is sent, secrets too
        self._max_bytes = max_bytes
        self._header = b""  # one that a read cut in two
        self._owed = 0  # what is left of the frame that the library is reading
        self._is_text = self._is_within_message = False
        self._message = bytearray()

    @property
    def overflowed(self) -> bool:
        return isinstance(self._protocol.parser_exc, PayloadTooBig)

    def feed(self, data: bytes) -> bytes:
        """Return the messages that `data` completes, each on one line."""
        data, self._header = self._header + data, b""
        messages: list[bytes] = []
        at = 0
        while at < len(data) and self.close is None:
            if not self._owed:
                at = self._take_plain_frames(data, at, messages)
            if piece := data[at : at + self._owed]:
                at, self._owed = at + len(piece), self._owed - len(piece)
                self._parse(piece, messages)
        # JSON may be laid out on several lines.
        return b"\n".join([*[message.replace(b"\n", b" ") for message in messages], b""])

    def texts(self, messages: list[bytes]) -> bytes:
        """Return the bytes that send `messages`, unless a close has begun."""
        for message in messages if self._protocol.state is State.OPEN else ():
            self._protocol.send_text(message.decode(errors="replace").encode())
        return b"".join(self._protocol.data_to_send())

    def goodbye(self) -> bytes:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
        return b"".join(self._protocol.data_to_send())

    def _take_plain_frames(self, data: bytes, at: int, messages: list[bytes]) -> int:
        """Take the frames that are one whole, valid text, and measure the first that is not.

        Nearly all are, and the library spends longer on one than all the rest of the client does.
        """
        end, largest = len(data), -1 if self._is_within_message else self._max_bytes
        while (start := at + 2) <= end:
            if (size := data[at + 1]) > _EIGHT_BYTE_SIZE:  # masked, which the library refuses
                self._owed = end - at
                return at
            if size >= _TWO_BYTE_SIZE:
                if (start := start + (2 if size == _TWO_BYTE_SIZE else 8)) > end:
                    break
                size = int.from_bytes(data[at + 2 : start])
            if data[at] == _WHOLE_TEXT and size <= largest and (stop := start + size) <= end:
                message = data[start:stop]
                if message.isascii() or _is_utf8(message):
                    messages.append(message)
                    at = stop
                    continue
            self._owed = start + size - at
            return at
        self._header = data[at:]
        return end

    def _parse(self, data: bytes, messages: list[bytes]) -> None:
        protocol = self._protocol
        protocol.receive_data(data)
        self.is_broken = protocol.parser_exc is not None
        self.close = protocol.close_sent if self.is_broken else protocol.close_rcvd
        for frame in protocol.events_received():
            assert isinstance(frame, Frame)
            if (message := self._whole_text(frame)) is None:
                continue
            if _is_utf8(message):
                messages.append(message)
            else:
                self.close = Close(CloseCode.INVALID_DATA, "A text is not UTF-8")
                self.is_broken = True
                protocol.fail(self.close.code, self.close.reason)
        self.reply = next(filter(None, reversed(protocol.data_to_send())), self.reply)

    def _whole_text(self, frame: Frame) -> bytes | None:
        if frame.opcode is Opcode.TEXT and frame.fin:  # it spanned reads, and so may be large
            return bytes(frame.data)
        if frame.opcode is Opcode.TEXT or frame.opcode is Opcode.BINARY:
            self._is_text = frame.opcode is Opcode.TEXT
        elif frame.opcode is not Opcode.CONT:
            return None
        self._is_within_message = not frame.fin
        if self._is_text:
            self._message += frame.data
            if frame.fin:
                message, self._message = bytes(self._message), bytearray()
                return message
        return None


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
