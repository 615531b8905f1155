"""A job on `acp_client`, through trio."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import orjson
import trio

from acp_client import allow_all, open_client

from .tally import Stopwatch, Tally

if TYPE_CHECKING:
    from acp_client import Session


async def converse(session: Session, turns: int, tally: Tally) -> None:
    see = tally.see
    for _ in range(turns):
        async with session.stream("Go on") as turn:
            async for update in turn:
                see(update)


async def main(job: dict[str, Any]) -> None:
    async with (
        open_client(
            job["agent"], permissions=allow_all, protocol_version=job["version"], **job["options"]
        ) as client,
        trio.open_nursery() as unanswered,
    ):
        for _ in range(job["pending"] - 1):
            unanswered.start_soon(client.request, "_benchmark/never_answered", {})
        sessions = {await client.new_session(job["cwd"]): Tally() for _ in range(job["sessions"])}
        watch = Stopwatch()
        async with trio.open_nursery() as nursery:
            for session, tally in sessions.items():
                nursery.start_soon(converse, session, job["turns"], tally)
        watch.stop()
        watch.report(sessions.values())
        unanswered.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main, orjson.loads(sys.argv[1]))
