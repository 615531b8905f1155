"""A job on `acp_client`, through trio."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import orjson
import trio

from acp_client import allow_all, open_client

from .tally import Stopwatch, Tally

if TYPE_CHECKING:
    from acp_client import Client, Session

Job = dict[str, Any]


async def converse(session: Session, turns: int, tally: Tally) -> None:
    see = tally.see
    for _ in range(turns):
        async with session.stream("Go on") as turn:
            async for update in turn:
                see(update)


async def stream(client: Client, job: Job, watch: Stopwatch) -> list[Tally]:
    async with trio.open_nursery() as unanswered:
        for _ in range(job.get("pending", 1) - 1):
            unanswered.start_soon(client.request, "_benchmark/never_answered", {})
        sessions = {await client.new_session(): Tally() for _ in range(job["sessions"])}
        if not job.get("time_opening"):
            watch.start()
        async with trio.open_nursery() as nursery:
            for session, tally in sessions.items():
                nursery.start_soon(converse, session, job["turns"], tally)
        watch.stop()
        unanswered.cancel_scope.cancel()
    return list(sessions.values())


async def load(client: Client, job: Job, watch: Stopwatch) -> list[Tally]:
    session = await client.load_session("session-00000")
    watch.stop()
    return [Tally(["".join(message.text for message in session.state.messages)])]


async def search(client: Client, job: Job, watch: Stopwatch) -> list[Tally]:
    session = await client.new_session()
    watch.start()
    if job["task"] == "glob":
        paths = (await session.glob(job["pattern"])).matches
    else:
        paths = [match.path for match in (await session.grep(job["pattern"])).matches]
    watch.stop()
    return [Tally(sorted(path.name for path in paths))]


async def main(job: Job) -> None:
    task = {"stream": stream, "load": load, "glob": search, "grep": search}[job["task"]]
    options = {"cwd": job["cwd"], "protocol_version": job["version"], **job.get("options", {})}
    async with open_client(job["agent"], permissions=allow_all, **options) as client:
        watch = Stopwatch()
        watch.report(await task(client, job, watch))


if __name__ == "__main__":
    trio.run(main, orjson.loads(sys.argv[1]))
