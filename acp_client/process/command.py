"""What to run and in which environment, and why it could not be run.

Arguments and the values of variables may be secret, so no message here shows them.
"""

import errno
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..base.paths import StrPath, find_program
from ..base.text import excerpt

# Without these a program cannot find other programs, its own files or, on Windows, the network.
_ESSENTIAL = re.compile(
    "PATH|PATHEXT|COMSPEC|SYSTEMROOT|SYSTEMDRIVE|WINDIR|TEMP|TMP|USERPROFILE|APPDATA|LOCALAPPDATA"
    if sys.platform == "win32"
    else "PATH|HOME|TMPDIR|LANG|LC_ALL|LC_CTYPE"
)
_SHIM_TARGET = re.compile(r'"%~?dp0%?\\([^"%]+)"\s+%\*')
_RUNNERS = {".py": '"python"', ".ps1": '"powershell", "-File"', ".js": '"node"', ".sh": '"bash"'}
_MADE_FOR_ANOTHER_MACHINE = 216
_CMD_FLAGS = ["/d", "/s", "/c"]
_CMD_SYNTAX = re.compile(r'["%!^&|<>()\r\n]')


def checked_text(value: object, name: str) -> str:
    """Return a string or a path as a string that the system will accept."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a string or a path, not {type(text).__name__}.")
    if "\0" in text:
        raise ValueError(f"{name} contains a NUL character, which no process can be given.")
    return text


def checked_argv(argv: Sequence[StrPath]) -> list[str]:
    """Return `argv` as strings, or say what is wrong with it."""
    example = 'such as ["opencode", "acp"]'
    if isinstance(argv, str | bytes) or not isinstance(argv, Sequence):
        raise TypeError(f"The command must be a list, {example}, not {type(argv).__name__}.")
    words = [checked_text(word, f"Item {i} of the command") for i, word in enumerate(argv)]
    if not words or not words[0]:
        raise ValueError(f"The command is empty. Give a program and its arguments, {example}.")
    return words


def essential_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _ESSENTIAL.fullmatch(name)}


def environment_for(
    env: Mapping[str, str] | None, *, base: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Check `env`, and lay it over `base` or else over our own environment."""
    result = dict(os.environ if base is None else base)
    if env is not None and not isinstance(env, Mapping):
        raise TypeError(f"env must map names to strings, and cannot be a {type(env).__name__}.")
    for name, value in (env or {}).items():
        if not checked_text(name, "A name in env") or "=" in name:
            shown = excerpt(name.partition("=")[0])
            raise ValueError(f"A name in env cannot be empty or contain '=' (see {shown!r}).")
        key = name.upper() if sys.platform == "win32" else name
        result[key] = checked_text(value, f"env[{name!r}]")
    return result


def shell_argv(line: str) -> list[str]:
    """Return the command that runs a line of shell. Agents write theirs for bash."""
    if sys.platform == "win32":
        return [os.environ.get("COMSPEC", "cmd.exe"), *_CMD_FLAGS, line]
    return [find_program("bash") or "/bin/sh", "-c", line]


def windows_command_line(argv: Sequence[str]) -> str:
    """Quote `argv` for Windows, where cmd.exe wants its line in plain quotes, unescaped."""
    if list(argv[1:-1]) == _CMD_FLAGS and Path(argv[0]).stem.lower() == "cmd":
        return f'{subprocess.list2cmdline(argv[:-1])} "{argv[-1]}"'
    return subprocess.list2cmdline(argv)


def _places(program: str, cwd: str | None, environment: Mapping[str, str]) -> list[Path]:
    folders = [""] if os.path.dirname(program) else os.get_exec_path(environment)
    return [Path(cwd or "", folder, program) for folder in folders]


def check_runnable(program: str, cwd: str | None, environment: Mapping[str, str]) -> Path:
    """Find `program`, or raise what running it would. For when another program is to run it."""
    for place in _places(program, cwd, environment):
        if os.path.isfile(place) and os.access(place, os.X_OK):
            interpreter = re.match(rb"#![ \t]*([^ \t\n]+)", _first_line(place))
            if not interpreter or os.access(Path(cwd or "", os.fsdecode(interpreter[1])), os.X_OK):
                return place.absolute()
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


def _find_on_windows(program: str, cwd: str | None, environment: Mapping[str, str]) -> Path | None:
    suffixes = environment.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
    endings = [""] if Path(program).suffix.lower() in suffixes else suffixes
    paths = (
        Path(f"{place}{end}") for place in _places(program, cwd, environment) for end in endings
    )
    return next(filter(os.path.isfile, paths), None)


def resolve_for_windows(
    argv: Sequence[str], cwd: str | None, environment: Mapping[str, str]
) -> list[str]:
    """Find the program on the child's PATH, which Windows does not do, and see through shims.

    A batch file's arguments are parsed again by cmd.exe, where no quoting makes them safe. So the
    target of an npm shim is run directly, and other batch files get only harmless arguments.
    """
    found = _find_on_windows(argv[0], cwd, environment)
    if found is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    program = found.absolute()
    if program.suffix.lower() not in (".cmd", ".bat"):
        return [str(program), *argv[1:]]

    script = program.read_text("utf-8-sig", "replace")
    if shim := _SHIM_TARGET.search(script):
        target = program.parent.joinpath(*shim[1].split("\\"))
        if target.suffix.lower() == ".exe":
            return [str(target), *argv[1:]]
        if "node.exe" in script:
            beside = program.with_name("node.exe")
            node = str(beside) if beside.is_file() else beside.name
            return resolve_for_windows([node, str(target), *argv[1:]], cwd, environment)
    if any(map(_CMD_SYNTAX.search, argv[1:])):
        raise ValueError(
            "it is a batch file, and an argument has a character that cmd.exe would act on."
            " Run the program behind the batch file directly"
        )
    return [str(program), *argv[1:]]


def quoted(path: StrPath) -> str:
    """Return a path as a message shows it. `repr` would double Windows's backslashes."""
    return f"'{excerpt(os.fspath(path), 1000)}'"


def explain_failure(
    error: Exception, program: str, cwd: str | None, environment: Mapping[str, str]
) -> str:
    """Say why `program` did not start. The system gives one error number for several causes."""
    code = getattr(error, "errno", None)
    shown = program
    found = next(filter(os.path.exists, _places(program, cwd, environment)), None)
    if sys.platform == "win32":
        found = _find_on_windows(program, cwd, environment) or found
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


def _first_line(program: Path) -> bytes:
    try:
        with program.open("rb") as file:
            return file.readline(512)
    except OSError:
        return b""


def _interpreter_problem(program: Path) -> str:
    line = _first_line(program)
    if not line.startswith(b"#!") or not line[2:].split():
        return "is missing. It may have been built for another system"
    if line.endswith(b"\r\n"):
        return "was not found, because its #! line ends in CRLF. Save it with LF line endings"
    return f"({os.fsdecode(line[2:].split()[0])}) cannot be run. Install it, or fix the #! line"
