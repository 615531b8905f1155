"""A TCP service that answers each line with a line of JSON, from a pool of agents.

    python examples/asyncio_service.py 8765 opencode acp

Each connection is one conversation, which outlives a crash of its agent. The service has no
authentication, so it listens on loopback only and lets the agent do nothing but read.
"""

import asyncio
import json
import sys
from contextlib import closing, suppress
from functools import partial

from acp_client import AcpError, aio, allow_reads


async def converse(
    pool: aio.Pool, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    session = None
    try:
        with closing(writer), suppress(ConnectionError):
            async for line in reader:
                try:
                    session = session or await pool.new_session()
                    result = await session.prompt(line.decode(errors="replace").strip())
                    reply = {"text": result.text, "stop_reason": result.stop_reason}
                except AcpError as error:
                    reply = {"text": error.partial.text, "error": str(error)}
                writer.write(json.dumps(reply).encode() + b"\n")
                await writer.drain()
    finally:
        if session is not None:
            await session.close()


async def main(port: int, agent: list[str]) -> None:
    async with aio.open_pool(agent, size=4, timeout_ms=120_000, permissions=allow_reads) as pool:
        server = await asyncio.start_server(partial(converse, pool), "127.0.0.1", port)
        print("Listening on port", server.sockets[0].getsockname()[1], flush=True)
        with closing(server):
            await asyncio.Future()  # until Ctrl-C


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("usage: asyncio_service.py PORT AGENT [ARGUMENT ...]")
    with suppress(KeyboardInterrupt):
        asyncio.run(main(int(sys.argv[1]), sys.argv[2:]))
