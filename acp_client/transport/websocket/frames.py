"""A WebSocket's bytes to lines, one for each text message. No I/O.

However the bytes are cut into reads, the same lines come out, and no more than one message's limit
is ever held.
"""

from websockets.exceptions import PayloadTooBig
from websockets.frames import Close, CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State


class Frames:
    def __init__(self, max_bytes: int) -> None:
        self.reply = b""
        """A pong or a closing frame that is owed. Only the latest ping needs an answer."""
        self.close: Close | None = None
        """The server's closing frame, or the one that its broken framing deserves."""
        self.is_broken = False
        self._protocol = Protocol(Side.CLIENT, max_size=max_bytes)
        self._protocol.debug = False  # it would log what is sent, secrets too
        self._is_text = False
        self._message = bytearray()

    @property
    def overflowed(self) -> bool:
        return isinstance(self._protocol.parser_exc, PayloadTooBig)

    def feed(self, data: bytes) -> bytes:
        """Return the messages that `data` completes, each on one line."""
        protocol, messages = self._protocol, []
        protocol.receive_data(data)
        self.is_broken |= protocol.parser_exc is not None
        self.close = protocol.close_sent if self.is_broken else protocol.close_rcvd
        for frame in protocol.events_received():
            assert isinstance(frame, Frame)
            if (message := self._whole_text(frame)) is None:
                continue
            try:
                message.decode()
            except UnicodeDecodeError:
                self.close = Close(CloseCode.INVALID_DATA, "A text is not UTF-8")
                self.is_broken = True
                protocol.fail(self.close.code, self.close.reason)
                break
            messages.append(message.replace(b"\n", b" "))  # JSON may be laid out on several lines
        self.reply = next(filter(None, reversed(protocol.data_to_send())), self.reply)
        return b"\n".join([*messages, b""])

    def texts(self, messages: list[bytes]) -> bytes:
        """Return the bytes that send `messages`, unless a close has begun."""
        for message in messages if self._protocol.state is State.OPEN else ():
            self._protocol.send_text(message.decode(errors="replace").encode())
        return b"".join(self._protocol.data_to_send())

    def goodbye(self) -> bytes:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
        return b"".join(self._protocol.data_to_send())

    def _whole_text(self, frame: Frame) -> bytes | None:
        if frame.opcode is Opcode.TEXT and frame.fin:
            return bytes(frame.data)
        if frame.opcode is Opcode.TEXT or frame.opcode is Opcode.BINARY:
            self._is_text = frame.opcode is Opcode.TEXT
        elif frame.opcode is not Opcode.CONT:
            return None
        if self._is_text:
            self._message += frame.data
            if frame.fin:
                message, self._message = bytes(self._message), bytearray()
                return message
        return None
