"""A job of one session on `acp_client.aio`."""

import asyncio
import sys
from typing import Any

import orjson

from acp_client.aio import open_client

from .tally import Stopwatch, Tally


async def main(job: dict[str, Any]) -> None:
    async with open_client(job["agent"], cwd=job["cwd"]) as client:
        session, tally = await client.new_session(), Tally()
        watch = Stopwatch()
        for _ in range(job["turns"]):
            async with session.stream("Go on") as turn:
                async for update in turn:
                    tally.see(update)
        watch.stop()
        watch.report([tally])


if __name__ == "__main__":
    asyncio.run(main(orjson.loads(sys.argv[1])))
