"""A job on the official Python SDK, as its README uses it."""

import asyncio
import json
import sys
from typing import Any

from acp import PROTOCOL_VERSION, Client, spawn_agent_process
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock

from .tally import Stopwatch, Tally


class Consumer(Client):
    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        self.tallies[session_id].see(update)

    async def request_permission(self, options: Any, **_: Any) -> RequestPermissionResponse:
        chosen = next(option for option in options if option.kind == "allow_once")
        return RequestPermissionResponse(
            outcome=AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )


async def main(job: dict[str, Any]) -> None:
    consumer = Consumer()
    async with spawn_agent_process(consumer, *job["agent"]) as (connection, _):

        async def converse(session_id: str) -> None:
            for _ in range(job["turns"]):
                prompt = [TextContentBlock(text="Go on")]
                await connection.prompt(session_id=session_id, prompt=prompt)

        await connection.initialize(protocol_version=PROTOCOL_VERSION)
        for _ in range(job["sessions"]):
            session = await connection.new_session(cwd=job["cwd"], mcp_servers=[])
            consumer.tallies[session.session_id] = Tally()
        watch = Stopwatch()
        await asyncio.gather(*map(converse, consumer.tallies))
        watch.stop()
        watch.report(consumer.tallies.values())


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
