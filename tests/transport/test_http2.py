"""Streamable HTTP through hypercorn, as a gateway that speaks nothing but HTTP/2."""

import logging
import socket
from contextlib import asynccontextmanager

import httpx
import pytest
import trio
import trustme

from acp_client import allow_all, open_client
from acp_client.base.threads import poll
from acp_client.testing import AskPermission, Say, ScriptedAgent
from acp_client.transport.remote import HttpTransport
from fixtures.relay import background
from fixtures.remote_server import remote_server

hypercorn = pytest.importorskip("hypercorn.trio")


def gateway_to(url, versions):
    async def forward(scope, receive, send):
        if scope["type"] == "lifespan":
            while True:
                await send({"type": (await receive())["type"] + ".complete"})
        versions.add(scope["http_version"])
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        body = b"".join(part.get("body", b"") for part in parts)
        request = httpx.Request(scope["method"], url, headers=scope["headers"], content=body)

        async def watch(reading):
            await receive()
            reading.cancel()

        async with httpx.AsyncHTTPTransport(verify=False) as pool, background() as tasks:
            response = await pool.handle_async_request(request)
            tasks.start_soon(watch, tasks.cancel_scope)
            headers = [pair for pair in response.headers.raw if pair[0] != b"Transfer-Encoding"]
            await send(
                {"type": "http.response.start", "status": response.status_code, "headers": headers}
            )
            async for chunk in response.stream:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})

    return forward


@pytest.fixture
def connected(tmp_path, monkeypatch):
    authority, config = trustme.CA(), hypercorn.Config()
    config.certfile = config.keyfile = str(tmp_path / "server.pem")
    config.alpn_protocols, config.keep_alive_max_requests, config.errorlog = ["h2"], 100, None
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(config.certfile)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    @asynccontextmanager
    async def connected(agent, headers=None):
        versions, listener = set(), socket.create_server(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/acp"
        config.bind = [f"fd://{listener.detach()}"]
        async with remote_server(agent.serve, "http") as server, background() as tasks:
            await tasks.start(hypercorn.serve, gateway_to(server.url, versions), config)
            near = HttpTransport(url, headers=headers)
            async with open_client(near, permissions=allow_all) as client:
                yield server, client
        assert versions == {"2"}

    return connected


async def test_large_turns_run_at_once_and_a_closed_session_frees_its_stream(connected):
    async def converse(text):
        session = await client.new_session(cwd=".")
        assert (await session.prompt(text)).text == text
        await session.close()

    agent = ScriptedAgent([AskPermission(allowed=[Say("{{prompt}}")])])
    async with connected(agent) as (server, client):
        async with trio.open_nursery() as nursery:
            for letter in "abé":
                nursery.start_soon(converse, letter * 300_000)
        await poll(lambda: not server.streams)


async def test_no_message_is_lost_to_a_limit_on_requests_for_each_connection(connected):
    async with connected(ScriptedAgent([Say("hi")])) as (_, client):
        session = await client.new_session(cwd=".")
        for _ in range(105):
            assert (await session.prompt("go")).text == "hi"


async def test_headers_stay_out_of_the_log(connected, caplog):
    caplog.set_level(logging.DEBUG, logger="hpack")
    async with connected(ScriptedAgent(), {"X-Key": "the-api-token"}):
        pass
    shown = [line for line in caplog.messages if "the-api-token" in line]
    assert {line.split()[0] for line in shown} == {"Decoded"}  # which is the server's side
