"""What to run and in which environment.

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


def find_python() -> str | None:
    """Return the interpreter that we run on. In an editor, `sys.executable` may be the editor."""
    name = "python{}.{}".format(*sys.version_info)
    candidates = [os.path.join(top, "bin", name) for top in (sys.exec_prefix, sys.base_exec_prefix)]
    if os.path.basename(sys.executable or "").lower().startswith(("python", "pypy")):
        candidates.insert(0, sys.executable)
    runnable = (path for path in candidates if os.access(path, os.X_OK))
    return None if getattr(sys, "frozen", False) else next(runnable, None)


def windows_command_line(argv: Sequence[str]) -> str:
    """Quote `argv` for Windows, where cmd.exe wants its line in plain quotes, unescaped."""
    if list(argv[1:-1]) == _CMD_FLAGS and Path(argv[0]).stem.lower() == "cmd":
        return f'{subprocess.list2cmdline(argv[:-1])} "{argv[-1]}"'
    return subprocess.list2cmdline(argv)


def places(program: str, cwd: str | None, environment: Mapping[str, str]) -> list[Path]:
    """Return where the system would look for `program`, in order."""
    folders = [""] if os.path.dirname(program) else os.get_exec_path(environment)
    return [Path(cwd or "", folder, program) for folder in folders]


def check_runnable(program: str, cwd: str | None, environment: Mapping[str, str]) -> Path:
    """Find `program`, or raise what running it would. For when another program is to run it."""
    for place in places(program, cwd, environment):
        if os.path.isfile(place) and os.access(place, os.X_OK):
            interpreter = re.match(rb"#![ \t]*([^ \t\n]+)", first_line(place))
            if not interpreter or os.access(Path(cwd or "", os.fsdecode(interpreter[1])), os.X_OK):
                return place.absolute()
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


def find_on_windows(program: str, cwd: str | None, environment: Mapping[str, str]) -> Path | None:
    suffixes = environment.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
    endings = [""] if Path(program).suffix.lower() in suffixes else suffixes
    paths = (
        Path(f"{place}{end}") for place in places(program, cwd, environment) for end in endings
    )
    return next(filter(os.path.isfile, paths), None)


def resolve_for_windows(
    argv: Sequence[str], cwd: str | None, environment: Mapping[str, str]
) -> list[str]:
    """Find the program on the child's PATH, which Windows does not do, and see through shims.

    A batch file's arguments are parsed again by cmd.exe, where no quoting makes them safe. So the
    target of an npm shim is run directly, and other batch files get only harmless arguments.
    """
    found = find_on_windows(argv[0], cwd, environment)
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


def first_line(program: Path) -> bytes:
    try:
        with program.open("rb") as file:
            return file.readline(512)
    except OSError:
        return b""
