"""Reads text that a person saved, up to a limit, and says why it cannot be read or parsed."""

import os
import re
import tomllib
import unicodedata
from typing import Any

import orjson

from ..base.limits import MIB
from ..base.paths import StrPath
from ..base.text import printable
from ..errors import ConfigError

MAX_BYTES = 8 * MIB

_SLIPS = {
    "```": "Remove the Markdown fence.",
    "#": "A comment is not allowed here.",
    "//": "A comment is not allowed here.",
    "/*": "A comment is not allowed here.",
    "'": "Use double quotes.",
    "\r": "A line must end in LF or CRLF.",
}


def read_file(path: StrPath, limit: int = MAX_BYTES) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return decode(file.read(limit + 1), str(path), limit)
    except OSError as error:
        raise ConfigError(printable(f"{path} cannot be read: {error.strerror}.")) from None


def decode(data: bytes, where: str, limit: int = MAX_BYTES) -> str:
    if len(data) > limit:
        raise ConfigError(printable(f"{where} is over the limit of {limit // MIB} MiB."))
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            printable(f"{where} is not UTF-8 (line {line}). Save it again as UTF-8.")
        ) from None


def parse_json(text: str, where: StrPath) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        advice = slip_in(text[error.pos :])
        raise ConfigError(printable(f"{where} is not valid JSON: {error}.{advice}")) from None


def parse_toml(text: str, file: StrPath) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        advice = _advice(str(error), text)
        raise ConfigError(printable(f"{file} is not valid TOML: {error}.{advice}")) from None


def _advice(error: str, text: str) -> str:
    if "hex value" in error or "Unescaped" in error:
        return " Put a Windows path in single quotes."
    # The error has no attribute for its place before Python 3.14.
    place = re.search(r"at line (\d+), column (\d+)", error)
    if place is None:
        return ""
    rest = text.replace("\r\n", "\n").split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
    if "Invalid value" in error and rest[:1].isalpha():
        return " Put text in quotes, and write true and false in lower case."
    return "" if rest.startswith(("#", "'")) else slip_in(rest)


def slip_in(rest: str) -> str:
    """Name what a parser stopped at, if it is a common slip. The text may hold a secret."""
    for start, advice in _SLIPS.items():
        if rest.startswith(start):
            return f" {advice}"
    if rest[:1].isascii() or rest[0].isalnum():
        return ""
    name = unicodedata.name(rest[0], "unnamed").lower()
    return f" There is a U+{ord(rest[0]):04X} ({name}) there. Type the plain character instead."
