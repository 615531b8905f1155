"""Draws command.svg: a chat with a scripted agent, as tmux shows it.

python docs/draw_command.py
"""

import html
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from acp_client.testing import CallTool, RunTerminal, Say, ScriptedAgent

OLD = "def total(prices, discount):\n    return sum(prices) - discount\n"
NEW = "def total(prices, discount):\n    return max(0, sum(prices) - discount)\n"
WRITE = RunTerminal(sys.executable, ["-c", f"open('cart.py', 'w').write({NEW!r})"])
STEPS = [
    CallTool("Read cart.py", kind="read"),
    CallTool("Edit cart.py", [WRITE], kind="edit", ask=True),
    Say("A discount can no longer take the total below zero."),
]
COMMAND = "acp-client chat --agent scripted --terminals"
# What to wait for, and what to type then.
DIALOGUE = [
    ("/help", "Totals can be negative. Fix it."),
    ("to refuse:", "y"),
    ("Changed:", "/diff"),
    ("+    return", "/undo"),
    ("Undone:", None),
]
CELL, ROW, MARGIN = 7.9, 17, 14


def capture(home: Path) -> str:
    def tmux(*words: str) -> str:
        command = ["tmux", "-S", str(home / "tmux"), "-f", "/dev/null", *words]
        return subprocess.check_output(command, text=True, cwd=home / "shop", env=env)

    (home / "shop").mkdir()
    (home / "shop" / "cart.py").write_text(OLD)
    agent = ScriptedAgent(STEPS, name="scripted")
    (home / "config.toml").write_text(f"[agents.scripted]\ncommand = {json.dumps(agent.argv())}\n")
    env = {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "ACP_CLIENT_CONFIG": str(home / "config.toml"),
    }
    tmux("new-session", "-d", "-x", "200", "-y", "50", *COMMAND.split())
    try:
        for expected, typed in DIALOGUE:
            deadline = time.monotonic() + 30
            while expected not in (screen := tmux("capture-pane", "-pe")):
                if time.monotonic() > deadline:
                    sys.exit(f"{expected!r} never came:\n{screen}")
                time.sleep(0.2)
            time.sleep(0.5)  # what is typed before a question is dropped
            if typed:
                tmux("send-keys", typed, "Enter")
    finally:
        tmux("kill-server")
    return f"$ {COMMAND}\n" + screen.replace(str(home), "~")


def draw(screen: str) -> str:
    console, text = Console(), Text.from_ansi(screen)
    text.rstrip()
    lines, rows = text.split("\n"), []
    for number, line in enumerate(lines, 1):
        spans = ""
        for piece, style, _ in line.render(console):
            looks, piece = "", piece.replace(" ", "\xa0")  # SVG would run spaces together
            if style and style.color:
                looks += f' fill="{style.color.get_truecolor(MONOKAI).hex}"'
            if style:
                looks += ' font-weight="bold"' * bool(style.bold) + ' opacity=".6"' * bool(
                    style.dim
                )
            spans += f"<tspan{looks}>{html.escape(piece)}</tspan>" if looks else html.escape(piece)
        rows.append(f'<text x="{MARGIN}" y="{MARGIN + number * ROW - 4}">{spans}</text>\n')
    width = round(max(line.cell_len for line in lines) * CELL) + 2 * MARGIN
    height = len(lines) * ROW + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" fill="#e6e6e6"'
        ' font-family="Menlo,Consolas,monospace" font-size="13">\n'
        f'<rect width="100%" height="100%" rx="8" fill="#1c1e22"/>\n{"".join(rows)}</svg>\n'
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        picture = draw(capture(Path(scratch).resolve()))
    Path(__file__).with_name("command.svg").write_text(picture, "utf-8")
