"""Reads the text of a config file or a registry, up to a limit, or says why it cannot."""

from pathlib import Path

from ..errors import ConfigError
from ..limits import MIB
from ..text import printable

MAX_BYTES = 8 * MIB


def read_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise ConfigError(printable(f"{path} cannot be read: {error.strerror}.")) from None


def decode(data: bytes, where: str) -> str:
    if len(data) > MAX_BYTES:
        raise ConfigError(printable(f"{where} is over the limit of {MAX_BYTES // MIB} MiB."))
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            printable(f"{where} is not UTF-8 (line {line}). Save it again as UTF-8.")
        ) from None
