"""Starts a command in a sandbox on Linux.

bubblewrap stays outside as the command's parent, so nothing that the agent can choose may reach it:
not the variables, which may hold LD_PRELOAD, and not which `bwrap` is run. It is not told to die
with its parent, since to the kernel that is the thread which started it.
"""

import json
import os
import re
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

assert sys.platform == "linux"
# ruff: noqa: E402 - mypy must not read the next imports for another system

from ..base.text import excerpt, printable
from .listing import MARKER
from .lookout import Lookout
from .request import Request
from .sandbox import Access, Sandbox, nearest

_TMP = Path(os.path.realpath("/tmp"))
_MOST_PLACES = 2000  # bubblewrap takes 9000 arguments, and its time grows with their square
_RETRIES = 20
_NAME_SERVICES = re.compile(r"/(nscd|sss|systemd/(resolve|userdb))/")
_FATAL = ("INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "SEGV", "PIPE", "TERM")
_SIGNAL_OF_CODE = {128 + n: -n for n in (signal.Signals[f"SIG{name}"].value for name in _FATAL)}


def exit_status(code: int) -> int:
    """Undo bubblewrap's report of a signal as 128 plus its number. git's 129 is no SIGHUP."""
    return _SIGNAL_OF_CODE.get(code, code)


def start(request: Request, sandbox: Sandbox) -> subprocess.Popen[bytes]:
    """Return once the sandbox stands, or raise `ValueError` with the reason why it cannot."""
    program, lookout = _find_bwrap(sandbox), Lookout(sandbox)

    def look() -> list[str]:
        return list(_options(request, sandbox, sandbox.layout(lookout.watch)))

    try:
        options = look()
        for retries in count():
            try:
                process, first_pid = _run(request, program, options)
                break
            except ValueError:
                # A file or socket that goes away before it is covered makes bubblewrap fail.
                tried, options = options, look()
                if options == tried or retries == _RETRIES:
                    raise
    except BaseException:
        lookout.close()
        raise
    lookout.guard(first_pid)
    return process


def _run(request: Request, program: str, options: list[str]) -> tuple[subprocess.Popen[bytes], int]:
    """Return bubblewrap's process, and the pid of the first one inside."""
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as file, tempfile.TemporaryFile() as info:
        # In a file, since any user can read a command line and the variables hold secrets.
        file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
        file.seek(0)
        ours.send(b"\0")
        passed = {
            "--args": file.fileno(),
            "--block-fd": theirs.fileno(),
            "--info-fd": info.fileno(),
        }
        process = request.popen(
            [
                program,
                *(str(word) for pair in passed.items() for word in pair),
                "--",
                *request.argv,
            ],
            env={MARKER: request.environment[MARKER]},
            pass_fds=list(passed.values()),
        )
        theirs.close()
        # It reads our byte when all is set up. If it ends with that unread, the socket is reset.
        with suppress(ConnectionResetError):
            ours.recv(1)
            info.seek(0)
            return process, json.load(info)["child-pid"]
    output, errors = process.communicate()
    said = excerpt(printable((errors or output).decode(errors="replace")).strip(), 1000)
    if re.search("namespace|uid map|Operation not permitted", said):
        said += ". bubblewrap needs user namespaces, which a container or AppArmor may forbid"
    raise ValueError(said)


def _find_bwrap(sandbox: Sandbox) -> str:
    for folder in (*os.defpath.split(":"), *os.get_exec_path()):
        path = os.path.abspath(os.path.join(folder, "bwrap"))
        if os.access(path, os.X_OK) and not any(map(sandbox.can_write, (path, folder or "."))):
            return path
    raise ValueError(
        "bubblewrap (bwrap) was not found outside the writable folders. Install it, as with"
        " `apt install bubblewrap` or `dnf install bubblewrap`"
    )


def _options(request: Request, sandbox: Sandbox, layout: dict[Path, Access]) -> Iterator[str]:
    places = {path: access for path, access in layout.items() if path.exists()}
    if len(places) > _MOST_PLACES:
        raise ValueError(
            f"hide matches {len(places)} places, and the most is {_MOST_PLACES}."
            " Name the folders that hold them"
        )
    yield from ("--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
    if os.geteuid() == 0:
        # To work on other users' files as root does, and to start a sandbox of its own. Neither
        # opens a read-only mount.
        yield from ("--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_SETFCAP")
    if not sandbox.network:
        yield "--unshare-net"
    yield from ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")

    cwd, variables = str(request.cwd), dict(request.environment)
    if "TMPDIR" in variables and not sandbox.can_write(variables["TMPDIR"]):
        variables["TMPDIR"] = "/tmp"
    shown = []
    if nearest(places, _TMP) is not Access.WRITE:
        hidden = places.pop(_TMP, None) is Access.HIDDEN or not sandbox.can_read(_TMP)
        yield from ("--tmpfs", str(_TMP))
        named = [cwd, *request.argv, *variables.values(), *map(str, (*sandbox.folders, *places))]
        shown = [] if hidden else _entries_of_tmp([*named, sys.prefix, __file__])
        for entry in shown:
            # A mounted link would be a second way to its target, past whatever hides that.
            if os.path.islink(entry):
                yield from ("--symlink", os.readlink(entry), entry)
            else:
                yield from ("--ro-bind-try", entry, entry)

    emptied = []
    for path, access in (places | dict.fromkeys(_sockets(places, shown), Access.HIDDEN)).items():
        if access is not Access.HIDDEN:
            yield from ("--bind" if access is Access.WRITE else "--ro-bind", str(path), str(path))
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
            emptied.append(path)
        else:
            # The mount allows no devices, so opening this one is refused.
            yield from ("--ro-bind", "/dev/null", str(path))
    for path in emptied:
        yield from ("--remount-ro", str(path))
    yield from ("--chdir", cwd)
    for name, value in variables.items():
        yield from ("--setenv", name, value)


def _entries_of_tmp(texts: list[str]) -> list[str]:
    """Return what the private /tmp must still show: each entry that holds a path in `texts`."""
    words = {word for text in texts for word in (text, *re.split("[:=]", text))}
    paths = {form for word in words if word[:1] == "/" for form in (word, os.path.realpath(word))}
    names = {found[1] for path in paths if (found := re.match(f"{_TMP}/+([^/]+)", path))}
    entries = (f"{_TMP}/{name}" for name in sorted(names - {".", ".."}))
    return [entry for entry in entries if os.path.isdir(entry) or os.path.isfile(entry)]


def _sockets(places: dict[Path, Access], shown: list[str]) -> Iterator[Path]:
    """Find the services, such as Docker, D-Bus and tmux, which would act outside the sandbox.

    A read-only mount does not keep anyone from connecting to a socket.
    """
    names = {"/run/docker.sock", "/var/run/docker.sock"}  # not listed if lent to a container
    with suppress(OSError):
        listing = os.fsdecode(Path("/proc/net/unix").read_bytes())
        names.update(re.findall(r"(?m)^(?:\S+ +){3}00010000 (?: *\S+ ){3}(/.*)$", listing))
    for path in sorted({Path(os.path.realpath(name)) for name in names}):
        with suppress(OSError):
            if (
                stat.S_ISSOCK(path.stat().st_mode)
                and nearest(places, path) is Access.READ
                and not path.is_relative_to("/dev")
                and (not path.is_relative_to(_TMP) or any(map(path.is_relative_to, shown)))
                and not _NAME_SERVICES.search(str(path))
            ):
                yield path
