"""Runs git so that nothing in a workspace, or in the environment, can make it run anything else."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping

from ..base.paths import find_program

UNCONFIGURED = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}

_SETTINGS = ["core.fsmonitor=", f"core.hooksPath={os.devnull}", "core.longpaths=true"]
# A partial clone fetches what it lacks, through a command that its config may name.
_VARIABLES = {"GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}


class GitFailed(OSError):
    """git ended with an error."""


class Git:
    def __init__(self, cwd: str, seconds: float, variables: Mapping[str, str] = {}) -> None:
        program = find_program("git")
        if program is None:
            raise FileNotFoundError("This needs git, which is not on PATH. Install it.")
        self._command = [program, *(word for each in _SETTINGS for word in ("-c", each))]
        self._cwd = cwd
        self._seconds = seconds
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
        self._environment = {**inherited, **_VARIABLES, **variables}

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW
        return subprocess.Popen(
            [*self._command, *arguments],
            cwd=self._cwd,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            creationflags=flags,
            start_new_session=True,  # Ctrl-C cancels the turn, whose changes are still wanted
        )

    def finish(
        self,
        process: "subprocess.Popen[bytes]",
        lines: Iterable[str] = (),
        *,
        highest_status: int = 0,
    ) -> str:
        data = os.fsencode("".join(f"{line}\0" for line in lines))
        try:
            output, errors = process.communicate(data, self._seconds)
        except subprocess.TimeoutExpired:
            raise TimeoutError(
                f"{self._cwd!r} is too large or too slow to track: git had not read it after "
                f"{self._seconds:g} s (Limits.handler_seconds). Use a smaller folder."
            ) from None
        finally:
            stop(process)
        if not 0 <= process.returncode <= highest_status:
            raise GitFailed(f"git failed in {self._cwd!r}: {os.fsdecode(errors).strip()[-500:]!r}")
        return output.decode(sys.getfilesystemencoding(), "surrogateescape")

    def run(self, *arguments: str, lines: Iterable[str] = ()) -> str:
        return self.finish(self.start(*arguments), lines)

    def ask(self, *arguments: str) -> str:
        """For a question that may have no answer, as outside a repository."""
        try:
            return self.run(*arguments).removesuffix("\n")
        except GitFailed:
            return ""


def stop(process: "subprocess.Popen[bytes]") -> None:
    with process:
        process.kill()


def names(output: str) -> list[str]:
    return output.split("\0")[:-1]
