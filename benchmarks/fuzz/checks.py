"""What must hold for every target, whatever its input."""

import contextlib
import logging
from collections.abc import Iterator

from acp_client import printable


def check_message(error: Exception) -> None:
    text = str(error)
    assert printable(text) == text, f"An error's message is not safe to print: {text!r}"
    text.encode()


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.caught: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.caught.append(record.exc_info[1])


@contextlib.contextmanager
def raising_what_is_logged() -> Iterator[None]:
    """The library survives its own internal errors and logs them, but each is a finding."""
    logger, collector = logging.getLogger("acp_client"), _Collector()
    logger.addHandler(collector)
    try:
        yield
    finally:
        logger.removeHandler(collector)
        if collector.caught:
            raise collector.caught[0]
