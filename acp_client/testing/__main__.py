"""`python -m acp_client.testing [SCRIPT [LOG]]`: a scripted agent on stdin and stdout."""

import sys
from pathlib import Path

from ..base.text import excerpt
from .hosting import run_on_stdio
from .script.script import Script
from .scripted.peer import Peer
from .scripted.server import Server
from .scripted.store import Log, Store, folder_of_siblings

_USAGE = """usage: python -m acp_client.testing [SCRIPT [LOG]]

Be an ACP agent on stdin and stdout. SCRIPT is a file from ScriptedAgent.save(); without one, every
prompt gets a line of text. What the client sends is added to LOG."""


def main(args: list[str]) -> int:
    if len(args) > 2 or any(arg.startswith("-") for arg in args):
        print(_USAGE, file=sys.stderr)
        return 0 if args in (["-h"], ["--help"]) else 2
    try:
        script = Script.load(Path(args[0])) if args else Script()
    except (OSError, ValueError, TypeError, AttributeError) as error:
        print(excerpt(f"{args[0]} is not a usable script: {error}", 1000), file=sys.stderr)
        return 2
    store = Store(script.sessions or folder_of_siblings())
    log = Log(Path(args[1]) if args[1:] else None)
    try:
        return run_on_stdio(
            lambda wire: Server(Peer(wire, script, store, is_process=True), log).run(),
        )
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
