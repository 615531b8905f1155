"""Says why a command could not be started, without showing its arguments or variables."""

import errno
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ..base.paths import StrPath
from ..base.text import excerpt
from .command import find_on_windows, first_line, places

_RUNNERS = {".py": '"python"', ".ps1": '"powershell", "-File"', ".js": '"node"', ".sh": '"bash"'}
_MADE_FOR_ANOTHER_MACHINE = 216


def quoted(path: StrPath) -> str:
    """Return a path as a message shows it. `repr` would double Windows's backslashes."""
    return f"'{excerpt(os.fspath(path), 1000)}'"


def explain_failure(
    error: Exception, program: str, cwd: str | None, environment: Mapping[str, str]
) -> str:
    """Say why `program` did not start. The system gives one error number for several causes."""
    code = getattr(error, "errno", None)
    shown = program
    found = next(filter(os.path.exists, places(program, cwd, environment)), None)
    if sys.platform == "win32":
        found = find_on_windows(program, cwd, environment) or found
        if getattr(error, "winerror", None) == _MADE_FOR_ANOTHER_MACHINE:
            code = errno.ENOEXEC
    if cwd is not None and not os.path.isdir(cwd):
        problem = "is not a folder" if os.path.exists(cwd) else "does not exist"
        reason = f"its working directory {quoted(cwd)} {problem}. Create it, or change cwd"
    elif cwd is not None and not os.access(cwd, os.X_OK):
        reason = f"its working directory {quoted(cwd)} may not be entered. Change its mode, or cwd"
    elif code not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENOEXEC):
        reason = getattr(error, "strerror", None) or str(error)
    elif found is None:
        if os.path.dirname(program):
            reason = "there is no such file"
            if not os.path.isabs(program):
                reason += f" in {quoted(os.path.abspath(cwd or ''))}"
        else:
            path = os.pathsep.join(os.get_exec_path(environment))
            reason = f"it was not found on the PATH ({path}). Install it, or give its full path"
        if len(words := program.split()) > 1:
            shown = f"{words[0]} ..."
            reason += ". If that is a whole command line, make each argument an item of the list"
    elif os.path.isdir(found):
        reason = f"{quoted(found)} is a folder. Name the program itself"
    elif os.name == "nt":
        reason = f"{quoted(found)} {_windows_problem(found, code)}"
    elif code == errno.ENOEXEC:
        reason = f"{quoted(found)} is not a program for this system. A script needs a #! line"
    elif not os.access(found, os.X_OK):
        reason = f"{quoted(found)} is not executable. Run chmod +x on it, or name its interpreter"
    else:
        reason = f"the interpreter of {quoted(found)} {_interpreter_problem(found)}"
    return f"Could not start {quoted(shown)}: {excerpt(reason, 8000)}."


def _windows_problem(program: Path, code: int | None) -> str:
    suffix = program.suffix.lower()
    if suffix not in (".exe", ".com", ".bat", ".cmd"):
        runner = _RUNNERS.get(suffix)
        advice = f", as in [{runner}, ...]" if runner else ""
        return f"is not a program that Windows can start. Name its interpreter first{advice}"
    if code == errno.EACCES:
        return "may not be run. Check its permissions, and whether security software blocks it"
    if code == errno.ENOEXEC:
        return "is damaged, or was built for another system. Install it again"
    return "leads to a program that is missing. Install it again, with Node.js if it came from npm"


def _interpreter_problem(program: Path) -> str:
    line = first_line(program)
    if not line.startswith(b"#!") or not line[2:].split():
        return "is missing. It may have been built for another system"
    if line.endswith(b"\r\n"):
        return "was not found, because its #! line ends in CRLF. Save it with LF line endings"
    return f"({os.fsdecode(line[2:].split()[0])}) cannot be run. Install it, or fix the #! line"
