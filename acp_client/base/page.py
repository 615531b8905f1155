"""What our HTML pages share. None runs a script or loads anything, whatever its text holds."""

import html

from .text import printable

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""


def head(title: str, style: str) -> str:
    return f"{_HEAD}<title>{html.escape(printable(title))}</title><style>{style}</style>"
