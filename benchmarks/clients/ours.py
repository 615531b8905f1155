"""A job on `acp_client`, through the interface that the first argument names."""

import contextlib
import sys
from functools import partial
from typing import Any

import orjson

import acp_client

from .interfaces import INTERFACES, done, entered
from .tally import Stopwatch, Tally


def allow_once(request: Any) -> Any:
    return next(option for option in request.options if option.kind == "allow_once")


async def allow_once_later(request: Any) -> Any:
    return next(option for option in request.options if option.kind == "allow_once")


class Job:
    """Each task is a method, which stops the watch and returns what it saw."""

    def __init__(self, interface: str, job: dict[str, Any]) -> None:
        self.way, self.job = INTERFACES[interface](), job
        self.watch = Stopwatch()

    def options(self) -> dict[str, Any]:
        job = self.job
        options = {"cwd": job["cwd"], "protocol_version": job["version"], **job.get("options", {})}
        if handler := job.get("handler"):
            options["permissions"] = allow_once_later if handler == "async" else allow_once
        return options

    async def main(self) -> None:
        task = getattr(self, self.job["task"])
        opening = self.way.module.open_client(self.job["agent"], **self.options())
        async with entered(opening) as client:
            self.watch.start()
            self.watch.report(await task(client))

    async def stream(self, client: Any) -> list[Tally]:
        job = self.job
        sessions = {await done(client.new_session()): Tally() for _ in range(job["sessions"])}
        if not job.get("time_opening"):
            self.watch.start()
        await self.way.together(
            partial(self.way.read, partial(session.stream, "Go on"), job["turns"], tally.see)
            for session, tally in sessions.items()
        )
        self.watch.stop()
        return list(sessions.values())

    async def stream_beside_requests(self, client: Any) -> list[Tally]:
        tallies = []

        async def unanswered() -> None:
            with contextlib.suppress(acp_client.ConnectionClosed):
                await done(client.request("_benchmark/never_answered", {}))

        async def stream() -> None:
            tallies.extend(await self.stream(client))
            await done(client.aclose())

        await self.way.together([*[unanswered] * (self.job["pending"] - 1), stream])
        return tallies

    async def load(self, client: Any) -> list[Tally]:
        session = await done(client.load_session("session-00000"))
        self.watch.stop()
        return [Tally(["".join(message.text for message in session.state.messages)])]

    async def search(self, client: Any) -> list[Tally]:
        session = await done(client.new_session())
        self.watch.start()
        found = await done(getattr(session, self.job["method"])(self.job["pattern"]))
        self.watch.stop()
        return [Tally(sorted(getattr(match, "path", match).name for match in found.matches))]


if __name__ == "__main__":
    job = Job(sys.argv[1], orjson.loads(sys.argv[2]))
    job.way.run(job.main)
