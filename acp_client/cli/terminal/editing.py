"""Line editing and history for the chat's prompt, by the standard library's readline.

A read blocks its thread and cannot be called off, so leaving must put the terminal back itself.
History is kept in memory only, since a prompt may hold a secret.
"""

import contextlib
import readline
import sys
import termios

from ..base.output import OutputFailed, write

assert sys.platform != "win32"  # for mypy: the imports above fail there

_BRACKETED_PASTE_OFF = "\x1b[?2004l"


class LineEditor:
    def __init__(self) -> None:
        self._modes = termios.tcgetattr(sys.stdin)
        if "libedit" not in (readline.__doc__ or ""):
            # Python turns this off. With it, a paste of several lines waits for Enter.
            readline.parse_and_bind("set enable-bracketed-paste on")

    def read(self, prompt: str) -> bytes:
        """Return a line as reading stdin would: with its end, or empty after Ctrl-D."""
        try:
            return input(prompt).encode(sys.stdin.encoding, "surrogateescape") + b"\n"
        except UnicodeDecodeError as error:
            return error.object + b"\n"
        except EOFError:
            return b""

    def typed(self) -> bytes:
        """Return what stands on the line that is being read."""
        return readline.get_line_buffer().encode(sys.stdin.encoding, "surrogateescape")

    def abandon(self) -> None:
        """Undo what a read that is still waiting has done to the terminal."""
        with contextlib.suppress(termios.error, OutputFailed):
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, self._modes)
            write(sys.stdout, _BRACKETED_PASTE_OFF)
