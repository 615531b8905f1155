"""A job on the official Python SDK, as its README uses it."""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncIterator
from typing import Any

import acp
from acp import schema

from .tally import Stopwatch, Tally

_ROOMY = {"limit": 50 * 2**20}  # as it gives agents; with asyncio's 64 KiB, long lines are slower


class Consumer:
    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}
        self.idle = asyncio.Event()

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if update.session_update == "state_update" and update.state == "idle":
            self.idle.set()
        self.tallies[session_id].see(update)

    async def request_permission(self, options: Any, **_: Any) -> Any:
        chosen = next(option for option in options if option.kind == "allow_once")
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)


@contextlib.asynccontextmanager
async def connect_v1(consumer: Any, agent: str | list[str]) -> AsyncIterator[Any]:
    async with contextlib.AsyncExitStack() as stack:
        if isinstance(agent, list):
            spawning = acp.spawn_agent_process(consumer, *agent, transport_kwargs=_ROOMY)
            connection, _ = await stack.enter_async_context(spawning)
        else:
            connection = acp.connect_to_agent(consumer, await reach(agent))
            stack.push_async_callback(connection.close)
        await connection.initialize(protocol_version=acp.PROTOCOL_VERSION)
        yield connection, schema.TextContentBlock


async def reach(url: str) -> Any:
    if url.startswith("ws"):
        from acp.ws.client import create_websocket_stream

        return await create_websocket_stream(url)
    from acp.http.client import create_http_stream

    return create_http_stream(url)


@contextlib.asynccontextmanager
async def connect_v2(consumer: Consumer, agent: list[str]) -> AsyncIterator[Any]:
    from acp.experimental import v2

    async with acp.spawn_stdio_transport(*agent) as (reader, writer, _):
        connection = v2.connect_to_agent(consumer, writer, reader)
        info = v2.schema.Implementation(name="benchmark", version="1")
        await connection.initialize(protocol_version=v2.PROTOCOL_VERSION, info=info)
        yield connection, v2.schema.TextContentBlock
        await connection.close()


async def main(job: dict[str, Any]) -> None:
    consumer, is_v2 = Consumer(), job["version"] == 2
    connect = connect_v2 if is_v2 else connect_v1
    async with connect(consumer, job["agent"]) as (connection, text_block):

        async def converse(session_id: str) -> None:
            for _ in range(job["turns"]):
                await connection.prompt(session_id=session_id, prompt=[text_block(text="Go on")])
                if is_v2:
                    await consumer.idle.wait()
                    consumer.idle.clear()

        for _ in range(job["sessions"]):
            session = await connection.new_session(cwd=job["cwd"], mcp_servers=[])
            consumer.tallies[session.session_id] = Tally()
        watch = Stopwatch()
        await asyncio.gather(*map(converse, consumer.tallies))
        watch.stop()
        watch.report(consumer.tallies.values())


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
