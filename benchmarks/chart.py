"""Draws the rows that have a goal against the peers as an SVG bar chart, each to its own scale."""

from collections.abc import Sequence
from html import escape

from .measure import Result
from .report import NAMES, duration

_COLOURS = dict(zip(NAMES, ["#0a3069", "#0969da", "#54aeff", "#6e7781", "#c2c9d1"], strict=True))
_WIDTH, _MARGIN, _PANEL, _LABELS, _LONGEST_BAR = 860, 20, 280, 92, 120
_BAR, _PITCH, _GAP, _LINE, _COLUMNS = 11, 14, 22, 18, 3
_SMALL = 'font-size="11"'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _bar(x: float, y: float, width: float, client: str) -> str:
    box = f'x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{_BAR}"'
    return f'<rect {box} rx="2" fill="{_COLOURS[client]}"/>'


def chart(results: Sequence[Result], caption: Sequence[str]) -> str:
    title = "Time taken: shorter is better"
    shapes = [_text(_MARGIN, 31, title, 'font-size="15" font-weight="600"')]
    shown = [result for result in results if result.row.goals.get("trio")]
    y = 40
    for index, result in enumerate(shown):
        x = _MARGIN + _PANEL * (index % _COLUMNS)
        y = 40 + _GAP + (index // _COLUMNS) * (_LINE + len(NAMES) * _PITCH + _GAP)
        shapes.append(_text(x, y, result.title, 'font-size="12" font-weight="600"'))
        slowest = max(sample.seconds for sample in result.medians.values())
        y += _LINE // 2
        for client, sample in result.medians.items():
            width = _LONGEST_BAR * sample.seconds / slowest
            shapes.append(_text(x, y + 10, NAMES[client], _SMALL))
            shapes.append(_bar(x + _LABELS, y, width, client))
            shapes.append(_text(x + _LABELS + width + 6, y + 10, duration(sample.seconds), _SMALL))
            y += _PITCH
    y += _GAP
    for line in caption:
        y += _LINE
        shapes.append(_text(_MARGIN, y - _LINE / 2, line, f'{_SMALL} fill="#59636e"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + _GAP}" '
            f'width="{_WIDTH}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
