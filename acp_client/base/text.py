"""Makes untrusted text safe to show: no terminal controls, no secrets, no endless lines."""

import re
from collections.abc import Iterable, Mapping

MASK = "***"

_UNSAFE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor movement
    r"|\x1b\][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"  # titles, links and the clipboard
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|passphrase|credential|authoriz|cookie|(?:^|[_-])(?:auth|pat)$", re.I
)
_SHORTEST_SECRET = 8  # masking every "1" or "true" would destroy the text


def printable(text: str) -> str:
    """Remove whatever a terminal would act on rather than show. Newlines and tabs stay."""
    if text.replace("\n", "").isprintable():  # far quicker than searching it
        return text
    return _UNSAFE.sub("", text)


def as_text(value: object) -> str:
    """Like `str`, for a JSON value that may be nested deeper than Python can print."""
    try:
        return str(value)
    except RecursionError:
        return "(nested too deeply to show)"


def excerpt(text: str, length: int = 200) -> str:
    """Return the start of `text` as one printable line."""
    line = " ".join(printable(text[: length * 4]).split())
    return line if len(line) <= length and len(text) <= length * 4 else line[:length] + "..."


def is_secret_name(name: str) -> bool:
    """Say whether a variable, header or field of this name is likely to hold a credential."""
    return _SECRET_NAME.search(name) is not None


def secrets_in(variables: Mapping[str, str]) -> set[str]:
    """Return the values that are likely to be credentials."""
    return {value for name, value in variables.items() if is_secret_name(name)}


def mask(text: str, secrets: Iterable[str]) -> str:
    """Replace each of `secrets` wherever it appears."""
    if found := [s for s in secrets if len(s) >= _SHORTEST_SECRET and s in text]:
        for secret in sorted(found, key=len, reverse=True):
            text = text.replace(secret, MASK)
    return text
