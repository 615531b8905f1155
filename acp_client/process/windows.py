"""A started command on Windows, in a Job Object until it is closed."""

import sys

assert sys.platform == "win32"
# ruff: noqa: E402 - mypy must not read the next imports for another system

from ..base.limits import Limits
from ..base.threads import in_thread
from ..errors import AgentNotStarted
from .job_object import CREATE_SUSPENDED, JobObject
from .request import Request
from .spawn import spawn


class WindowsCommand(JobObject):
    """Starts the command, blocking, or raises `AgentNotStarted`."""

    def __init__(self, request: Request, marker: str, limits: Limits) -> None:
        self.popen = spawn(request, CREATE_SUSPENDED)
        try:
            super().__init__(self.popen)
        except OSError as error:
            self.popen.kill()
            self.popen.communicate()
            raise AgentNotStarted(
                f"Could not put the command in a Job Object, without which it could not be"
                f" stopped: {error}"
            ) from None

    def returncode(self) -> int | None:
        return self.popen.poll()

    async def wait(self) -> None:
        await in_thread(self.popen.wait)

    def release_pipes(self) -> None:
        """Do nothing: nobody else holds them."""
