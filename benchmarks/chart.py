"""Draws the rows that the peers ran too as an SVG bar chart. Each row has a scale of its own."""

from collections.abc import Sequence
from html import escape

from .measure import Result
from .report import NAMES, duration, speedups

_COLOURS = {"ours": "#0969da", "python": "#6e7781", "typescript": "#c2c9d1"}
_WIDTH, _MARGIN, _BARS_LEFT, _LONGEST_BAR = 860, 20, 300, 380
_BAR, _PITCH, _GAP, _LINE = 12, 15, 13, 18


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _bar(x: float, y: float, width: float, client: str) -> str:
    box = f'x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{_BAR}"'
    return f'<rect {box} rx="2" fill="{_COLOURS[client]}"/>'


def chart(results: Sequence[Result], caption: Sequence[str]) -> str:
    title = "Time taken: shorter is better"
    shapes = [_text(_MARGIN, 31, title, 'font-size="15" font-weight="600"')]
    for index, (client, name) in enumerate(NAMES.items()):
        x = _BARS_LEFT + 120 * index
        shapes += _bar(x, 20, _BAR, client), _text(x + 18, 31, name)
    y = 56
    for result in filter(speedups, results):
        medians, ratios = result.medians, speedups(result)
        slowest = max(sample.seconds for sample in medians.values())
        middle = y + len(medians) * _PITCH / 2 + 3
        shapes.append(_text(_BARS_LEFT - 12, middle, result.title, 'text-anchor="end"'))
        for client, sample in medians.items():
            width = _LONGEST_BAR * sample.seconds / slowest
            label = duration(sample.seconds)
            if client in ratios:
                label += f", {ratios[client]:.1f} times ours"
            shapes.append(_bar(_BARS_LEFT, y, width, client))
            shapes.append(_text(_BARS_LEFT + width + 6, y + 10, label, 'font-size="11"'))
            y += _PITCH
        y += _GAP
    for line in caption:
        y += _LINE
        shapes.append(_text(_MARGIN, y - _LINE / 2, line, 'font-size="11" fill="#59636e"'))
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
