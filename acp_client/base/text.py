"""Text for people, safe to show: no terminal controls, no secrets, no endless lines."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

MASK = "***"

_UNSAFE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor movement
    r"|\x1b\][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"  # titles, links and the clipboard
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|passphrase|credential|authoriz|cookie|(?:^|[_-])(?:auth|pat)$", re.I
)
_WORD = re.compile(r"[A-Za-z0-9]+")
_PIECE = re.compile(r"\\*(?:[A-Za-z0-9]+|[^\\])|\\+")
_LONGEST_NAME = 200
_SHORTEST_SECRET = 8  # bytes: masking every "1" or "true" would destroy the text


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


def last_lines(log: str) -> str:
    """Return the end of a printable log, indented, to follow a colon."""
    return "".join(f"\n  {line}" for line in log.strip()[-2000:].splitlines()[-20:])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return that question, or nothing if none of `known` is close."""
    import difflib

    close = difflib.get_close_matches(word[:100].lower(), list(known), 1)
    return f"Did you mean {close[0]}?" if close else ""


def is_secret_name(name: str) -> bool:
    """Say whether a variable, header or field of this name is likely to hold a credential."""
    return _SECRET_NAME.search(name) is not None


def secrets_in(variables: Mapping[str, str], argv: Sequence[str] = ()) -> set[str]:
    """Return the values, and the parts of a command, that are likely to be credentials."""
    found = {value for name, value in variables.items() if is_secret_name(name)}

    def note(secret: str) -> str:
        found.update(with_bare_token(secret))
        return MASK

    shown_words(argv, note)
    return found


def with_bare_token(secret: str) -> tuple[str, str]:
    """An agent may echo the token of "Bearer TOKEN" by itself."""
    return secret, secret.strip().removeprefix("Bearer ").removeprefix("Basic ")


def shown_url(url: str, hide: Callable[[str], str] = lambda _: MASK) -> str:
    """Mask the parts of a URL that may carry a credential."""
    url = re.sub(r"(?<=//)[^/]*(?=@)", lambda found: hide(found[0]), url, count=1)
    return re.sub(r"(?<=\?).*", lambda found: hide(found[0]), url, count=1)


def shown_words(argv: Sequence[str], hide: Callable[[str], str] = lambda _: MASK) -> list[str]:
    """Mask URLs' credentials, and what follows the likes of `--key`, `KEY=` or `Authorization:`."""

    def shown(before: str, word: str) -> str:
        if before.startswith("-") and "=" not in before and is_secret_name(before):
            return hide(word)
        head, scheme, rest = word.partition("://")
        for sign in re.finditer("[=:]", head[:_LONGEST_NAME]):
            if is_secret_name(head[: sign.start()]):
                return head[: sign.end()] + hide(word[sign.end() :])
        return head + shown_url(scheme + rest, hide)

    return list(map(shown, ("", *argv), argv))


def mask(text: str, secrets: Iterable[str]) -> str:
    """Replace each of `secrets`, as it is or as JSON, `repr` or a URL spells it.

    Each line of a secret is one too, since logs break text into lines. Nothing is remembered.
    """
    may_be_escaped = "\\" in text or "%" in text or "\ufffd" in text
    found = []
    for secret in secrets:
        for part in (secret,) if secret.isprintable() else (secret, *secret.splitlines()):
            part = part.strip()
            # Every spelling keeps the letters and digits, and looking for those is quick.
            words = sorted(_WORD.findall(part), key=len, reverse=True) if may_be_escaped else [part]
            if all(word in text for word in words):
                found.append(part)
    for secret in sorted(found, key=len, reverse=True):
        if len(secret.encode(errors="replace")) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
            if may_be_escaped and secret.strip("\\"):
                text = re.sub("".join(map(_spellings, _PIECE.findall(secret))), MASK, text)
    return text


def _spellings(piece: str) -> str:
    """Return a pattern for a word, or for one other character and the backslashes before it."""
    bare = piece.lstrip("\\")
    # Three levels of quoting turn one backslash into eight.
    slashes = rf"(?:\\|%5[Cc]){{0,{8 * (len(piece) - len(bare) + 1)}}}+"
    if not bare or _WORD.match(bare):
        return bare if bare == piece else slashes + bare
    data = bare.encode(errors="surrogateescape" if "\udc80" <= bare <= "\udcff" else "replace")
    escapes = {json.dumps(bare)[1:-1], ascii(bare)[1:-1], rf"\u{ord(bare):04x}", repr(data)[2:-1]}
    forms = [each[1:].replace("\\", r"\\{1,8}+") for each in escapes if each[1:2].isalpha()]
    forms.append("".join(f"%{byte:02x}" for byte in data))
    replaced = "" if bare.isascii() else "|\ufffd"
    return rf"{slashes}(?:{re.escape(bare)}|(?i:{'|'.join(sorted(forms))}){replaced})"
