"""A job on `acp_client`, through the interface that the first argument names."""

import contextlib
import sys
from functools import partial
from typing import Any

import orjson

import acp_client

from ..interfaces import INTERFACES, done, entered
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
        if rules := job.get("rules"):
            options["permissions"] = acp_client.load_rules(rules)
        if sandbox := job.get("sandbox"):
            options["sandbox"] = acp_client.Sandbox(**sandbox)
        return options

    async def open_sessions(self, client: Any) -> list[Any]:
        options = self.job.get("session", {})
        if self.job.get("tools"):
            from .subject import look_up

            options["tools"] = [look_up]
        sessions = [await done(client.new_session(**options)) for _ in range(self.job["sessions"])]
        if not self.job.get("time_opening"):
            self.watch.start()
        return sessions

    async def main(self) -> None:
        task = getattr(self, self.job["task"])
        opening = self.way.module.open_client(self.job["agent"], **self.options())
        async with entered(opening) as client:
            self.watch.start()
            self.watch.report(await task(client))

    async def stream(self, client: Any) -> list[Tally]:
        return await self.converse(await self.open_sessions(client))

    async def converse(self, sessions: list[Any]) -> list[Tally]:
        tallies = [Tally() for _ in sessions]
        await self.way.together(
            partial(self.way.read, partial(session.stream, "Go on"), self.job["turns"], tally.see)
            for session, tally in zip(sessions, tallies, strict=True)
        )
        self.watch.stop()
        return tallies

    async def restart(self, client: Any) -> list[Tally]:
        sessions = await self.open_sessions(client)
        await done(client.restart())
        return await self.converse(sessions)

    async def events(self, client: Any) -> list[Tally]:
        from acp_client.state.events import EntryAdded, TextAdded

        [session], texts = await self.open_sessions(client), []

        def see(event: Any) -> None:
            if type(event) is TextAdded:
                texts.append(event.text)
            elif type(event) is EntryAdded and getattr(event.entry, "role", None) == "agent":
                texts.append(event.entry.text)

        async def prompt() -> None:
            await done(session.prompt("Go on"))
            await done(session.forget())

        async with entered(session.events()) as events:
            opened = partial(contextlib.nullcontext, events)
            await self.way.together([partial(self.way.read, opened, 1, see), prompt])
        self.watch.stop()
        return [Tally(["".join(texts)])]

    async def tracked(self, client: Any) -> list[Tally]:
        [session], names = await self.open_sessions(client), []
        for _ in range(self.job["turns"]):
            result = await done(session.prompt("Go on"))
            names += sorted(change.path.name for change in result.changes)
        self.watch.stop()
        return [Tally(names)]

    async def typed(self, client: Any) -> list[Tally]:
        from .subject import Verdict

        [session], reasons = await self.open_sessions(client), []
        for _ in range(self.job["turns"]):
            reasons += (await done(session.prompt("Go on", output=Verdict))).output.reasons
        self.watch.stop()
        return [Tally(reasons)]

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
        [session] = await self.open_sessions(client)
        found = await done(getattr(session, self.job["method"])(self.job["pattern"]))
        self.watch.stop()
        return [Tally(sorted(getattr(match, "path", match).name for match in found.matches))]


if __name__ == "__main__":
    job = Job(sys.argv[1], orjson.loads(sys.argv[2]))
    job.way.run(job.main)
