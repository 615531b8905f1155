"""Starts a command in a sandbox on macOS. `sandbox-exec` becomes the command, with no parent left.

Of the rules for one operation, the last that matches decides.
Paths go in as parameters, and so stay text.
"""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .request import Request
from .sandbox import Access, Sandbox

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """(version 1)
(allow default)
(deny file-write* appleevent-send lsopen job-creation signal)
(allow signal (target same-sandbox))
(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|dtracehelper|ttys[0-9]+|fd/[0-9]+)$"))
(deny network-outbound (remote unix-socket))"""
_ONLINE = (
    '(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))'
)
_OFFLINE = '(deny network-outbound) (deny network-bind network-inbound (local ip "*:*"))'
_RULES = {
    Access.WRITE: "(allow file-read-data file-write* (subpath {0}))"
    " (allow network-outbound (remote unix-socket (subpath {0})))"
    " (deny file-write-unlink (literal {0}))",
    Access.READ: "(deny file-write* (subpath {0}))",
    Access.HIDDEN: "(deny file-read-data file-write* (subpath {0}))",
}


def command_line(sandbox: Sandbox, argv: Sequence[str], scratch: Path) -> list[str]:
    """Return the command that runs `argv` confined, with `scratch` writable too."""
    places = [(scratch, Access.WRITE), *sandbox.layout().items()]
    rules = [_RULES[access].format(f'(param "P{i}")') for i, (_, access) in enumerate(places)]
    network = _ONLINE if sandbox.network else _OFFLINE
    parameters = [f"-DP{i}={path}" for i, (path, _) in enumerate(places)]
    return [_PROGRAM, "-p", "\n".join([_BASE, network, *rules]), *parameters, "--", *argv]


def scratch_folder() -> Path:
    """The temporary folder is the user's own here, and the system clears it."""
    return Path(os.path.realpath(tempfile.gettempdir()), "acp-client-sandbox")


def start(request: Request, sandbox: Sandbox) -> subprocess.Popen[bytes]:
    """Start the command, or raise `ValueError` with the reason why it cannot be confined."""
    scratch = scratch_folder()
    scratch.mkdir(0o700, exist_ok=True)
    command = command_line(sandbox, [], scratch)
    trial = subprocess.run([*command, "/usr/bin/true"], capture_output=True, errors="replace")
    if trial.returncode:
        raise ValueError(f"{trial.stderr.strip()}. On macOS, one sandbox cannot start another")
    variables = {**request.environment, "TMPDIR": str(scratch)}
    return request.popen([*command, *request.argv], env=variables)
